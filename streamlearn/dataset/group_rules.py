"""Rules that classify a partition's groups as entities that may be unseen at prediction time."""

from collections.abc import Sequence

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.dataset.group_evidence import Partition

MIN_GROUP_COUNT = 15
MIN_COVERAGE = 0.3
WEAK_CORRELATION, SHARED_CORRELATION, STRONG_CORRELATION = 0.4, 0.5, 0.9
MIN_KEYLESS_CORRELATION = 0.7
SIMILAR_FEATURES, REPEATED_FEATURES = 0.2, 0.4  # values of `Partition.feature_similarity`
MIN_LABEL_PURITY, MIN_MERGED_LABEL_PURITY = 0.95, 0.8
MAX_SIZE_RATIO = 20  # of a group's rows to the number of groups, unless the label is constant
MAX_BOUNDARY_RATIO = 0.5  # of the label correlation between neighbouring groups to that within
LATEST_ROW_FRACTION = 0.2
MIN_NEW_ROW_FRACTION = 0.3  # of the latest rows, in groups that no earlier row has
MIN_ORDERED_FRACTION = 0.8


def has_constant_label(partition: Partition, allows_merged_groups: bool = False) -> bool:
    """Whether the label purity of `partition` is at least MIN_LABEL_PURITY.

    `allows_merged_groups` uses MIN_MERGED_LABEL_PURITY, to tolerate undetected group boundaries.
    """
    return partition.label_purity >= (
        MIN_MERGED_LABEL_PURITY if allows_merged_groups else MIN_LABEL_PURITY
    )


def resembles_neighbours(partition: Partition) -> bool:
    """Whether neighbouring groups of `partition` have correlated (smooth or sorted) labels."""
    return partition.boundary_correlation > MAX_BOUNDARY_RATIO * partition.label_correlation


def is_entity(partition: Partition, is_text: bool = False) -> bool:
    """Whether the groups of `partition` are entities whose labels a model could memorise.

    `is_text` is true if a text column defines the groups.
    """
    group_count, size = partition.effective_count, partition.typical_size
    if (
        min(group_count, len(partition.sizes)) < MIN_GROUP_COUNT
        or partition.coverage < MIN_COVERAGE
        or (correlation := partition.label_correlation) < WEAK_CORRELATION
    ):
        return False
    # Groups that resemble their neighbours are intervals of a smooth function or a time series.
    # The exception is an input that is sorted, or numbered, by label.
    if resembles_neighbours(partition) and not (
        has_constant_label(partition)
        and (is_text or partition.feature_similarity >= SIMILAR_FEATURES)
    ):
        return False
    if size > group_count:  # as in an ordinary category, so every other sign is required
        return (
            correlation >= STRONG_CORRELATION
            and partition.feature_similarity >= SIMILAR_FEATURES
            and (
                (partition.is_adjacent and size <= MAX_SIZE_RATIO * group_count)
                or has_constant_label(partition)
            )
        )
    min_correlation = SHARED_CORRELATION if partition.is_adjacent else STRONG_CORRELATION
    return correlation >= min_correlation or partition.feature_similarity >= REPEATED_FEATURES


def justifies_missing_key(partition: Partition) -> bool:
    """Whether `partition`'s statistics justify training for unseen groups only.

    The statistics are label correlation and feature similarity.
    """
    min_similarity = REPEATED_FEATURES if resembles_neighbours(partition) else SIMILAR_FEATURES
    return (
        partition.label_correlation >= MIN_KEYLESS_CORRELATION
        and partition.feature_similarity >= min_similarity
        and (partition.is_adjacent or has_constant_label(partition))
    )


def is_time_series(partition: Partition, time_column: Column, na: Sequence[str]) -> bool:
    """Whether a time-based split on `time_column` is preferable to a split by `partition`.

    This is true for panel data, whose later rows belong to known groups. It is also true for
    chronologically consecutive groups, such as days, which a time-based split keeps intact.
    """
    cells = partition.sample.read_cells(time_column.name)
    times = time_column.read_floats(cells, na)[partition.rows]
    if np.isnan(times).all():
        return False
    first_times = np.fmin.reduceat(times, partition.starts)
    if not time_column.is_time and np.array_equal(
        first_times, times[partition.starts + partition.sizes - 1]
    ):
        return False  # a serial number of the entities
    cutoff = np.nanquantile(times, 1 - LATEST_ROW_FRACTION)
    is_new = np.repeat(first_times >= cutoff, partition.sizes)
    if is_new[times >= cutoff].mean() < MIN_NEW_ROW_FRACTION:
        return True
    input_order = np.argsort(np.minimum.reduceat(partition.rows, partition.starts))
    steps = np.diff(first_times[input_order])
    return bool(max(np.mean(steps >= 0), np.mean(steps <= 0)) >= MIN_ORDERED_FRACTION)
