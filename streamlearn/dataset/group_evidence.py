"""Statistics of within-group label correlation and feature similarity.

The label correlation of row pairs is 1 minus the ratio of their mean label distance to that of
random pairs. For random pairs within groups, this is the intraclass correlation: the fraction of
label variance that a model can memorise under a random split, and that does not generalise to
unseen groups.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamlearn.dataset.group_ids import decode_numbers
from streamlearn.dataset.group_sample import GroupSample
from streamlearn.runtime.arithmetic import Array, mix64

MIN_Z_SCORE = 3.0
MAX_FEATURE_PAIR_COUNT = 1000
MIN_STATIC_AGREEMENT = 0.95


class RowPairs(NamedTuple):
    left: Array
    right: Array

    @classmethod
    def from_order(cls, rows: Array, is_selected: Array) -> "RowPairs":
        """Pair `rows[i]` with `rows[i + 1]` where `is_selected[i]`."""
        return cls(rows[:-1][is_selected], rows[1:][is_selected])

    def resample(self, count: int) -> "RowPairs":
        """Return `count` evenly spaced pairs, repeating pairs if `count` exceeds the total."""
        indices = np.arange(count) * len(self.left) // count
        return RowPairs(self.left[indices], self.right[indices])


def pair_equal_keys(sample: GroupSample, keys: Array, is_missing: Array) -> RowPairs:
    """Return random pairs of rows with equal `keys`: n - 1 pairs for a key that has n rows."""
    # A plain sort, with the position in the low bits, is several times faster than `argsort`.
    bit_count = np.uint64(len(sample).bit_length())
    rows = sample.permutation[~is_missing[sample.permutation]]
    hashes = mix64(keys[rows]) << bit_count
    packed = np.sort(hashes | np.arange(len(rows), dtype=np.uint64))
    hashes = packed >> bit_count
    positions = (packed - (hashes << bit_count)).astype(np.intp)
    return RowPairs.from_order(rows[positions], hashes[1:] == hashes[:-1])


def _compute_label_distance(sample: GroupSample, pairs: RowPairs) -> float:
    left, right = sample.labels[pairs.left], sample.labels[pairs.right]
    return float(np.mean(left != right if sample.has_classes else np.square(left - right)))


def _compute_chance_distance(sample: GroupSample, rows: Array) -> float:
    labels = sample.labels[rows]
    if sample.has_classes:
        return float(1 - np.square(np.bincount(labels) / len(labels)).sum())
    return float(2 * labels.var())


def correlate_labels(sample: GroupSample, pairs: RowPairs) -> float:
    """Return the label correlation of `pairs`, or 0 if it is not significantly positive.

    The baseline uses only the paired rows, so a column that is non-missing for one class only
    scores 0.
    """
    if not len(pairs.left):
        return 0.0
    chance_distance = _compute_chance_distance(sample, np.concatenate(pairs))
    if chance_distance < 1e-12:
        return 0.0
    correlation = 1 - _compute_label_distance(sample, pairs) / chance_distance
    effective_count = len(pairs.left) * chance_distance * (1 if sample.has_classes else 3)
    return correlation if correlation * math.sqrt(effective_count) >= MIN_Z_SCORE else 0.0


def find_static_features(
    sample: GroupSample, pairs: RowPairs, min_agreement: float = MIN_STATIC_AGREEMENT
) -> Array:
    """Return the indices of the features that are equal in `pairs`, beyond chance agreement."""
    pairs = pairs.resample(min(len(pairs.left), MAX_FEATURE_PAIR_COUNT))
    change_rates = (sample.keys[:, pairs.left] != sample.keys[:, pairs.right]).mean(axis=1)
    is_static = change_rates < (1 - min_agreement) * sample.chance_change_rates
    return np.flatnonzero(is_static & sample.is_feature)


class Partition:
    """A candidate assignment of the rows of `sample` to groups, and its statistics.

    Args:
        keys: Equal for the rows of a group, of shape (row_count,).
        is_missing: The rows that have no group.
        source_indices: The columns that define the groups, which are no evidence of similarity.
        is_adjacent: Whether each group's rows are consecutive.

    The neighbours of a group are those that precede and follow it: in the input if `is_adjacent`,
    and otherwise in the order of `keys`.
    """

    def __init__(
        self,
        sample: GroupSample,
        keys: Array,
        is_missing: Array,
        source_indices: list[int],
        is_adjacent: bool,
    ) -> None:
        self.sample, self.source_indices, self.is_adjacent = sample, source_indices, is_adjacent
        shuffled_rows = sample.permutation[~is_missing[sample.permutation]]
        if is_adjacent:
            self.rows = np.flatnonzero(~is_missing)
        else:
            self.rows = shuffled_rows[np.argsort(keys[shuffled_rows], kind="stable")]
        is_boundary = keys[self.rows[1:]] != keys[self.rows[:-1]]
        self.inner_pairs = RowPairs.from_order(self.rows, ~is_boundary)
        self.boundary_pairs = RowPairs.from_order(self.rows, is_boundary)
        self.starts = np.flatnonzero(np.append(True, is_boundary))  # indices in `rows`
        self.sizes = np.diff(self.starts, append=len(self.rows))

    @classmethod
    def from_run_starts(
        cls, sample: GroupSample, is_run_start: Array, source_indices: list[int]
    ) -> "Partition":
        """Create a partition into runs. `is_run_start`, shape (row_count - 1,), omits row 0."""
        run_numbers = np.append(0, np.cumsum(is_run_start))
        return cls(sample, run_numbers, np.zeros(len(sample), bool), source_indices, True)

    @property
    def typical_size(self) -> float:
        """The size of a random row's group, estimated for the whole inference sample."""
        size = float(self.sizes @ self.sizes) / max(len(self.rows), 1)
        return size if self.is_adjacent else 1 + (size - 1) / self.sample.fraction

    @property
    def effective_count(self) -> float:
        """The estimated number of groups of `typical_size` in the inference sample."""
        return len(self.rows) / self.sample.fraction / max(self.typical_size, 1)

    @property
    def coverage(self) -> float:
        """The fraction of the rows that share their group with another row."""
        return float(self.sizes[self.sizes > 1].sum()) / len(self.sample)

    @cached_property
    def label_correlation(self) -> float:
        """The label correlation within groups.

        If `is_adjacent`, consecutive rows are paired, so a single label change per group still
        gives a high value.
        """
        return correlate_labels(self.sample, self.inner_pairs)

    @cached_property
    def boundary_correlation(self) -> float:
        """The label correlation of neighbouring groups: high if the label is smooth or sorted."""
        chance_distance = _compute_chance_distance(self.sample, self.rows)
        return 1 - _compute_label_distance(self.sample, self.boundary_pairs) / chance_distance

    @cached_property
    def label_purity(self) -> float:
        """The chance-corrected rate at which random rows of one group have exactly equal labels."""
        sample, group_numbers = self.sample, np.zeros(len(self.sample), np.uint64)
        group_numbers[self.rows] = np.repeat(np.arange(1, len(self.sizes) + 1), self.sizes)
        left, right = pair_equal_keys(sample, group_numbers, is_missing=group_numbers == 0)
        if not len(left):
            return 0.0
        counts = np.unique(sample.labels[left], return_counts=True)[1]
        chance_rate = 1 - np.square(counts / len(left)).sum()
        mismatch_rate = np.mean(sample.labels[left] != sample.labels[right])
        return float(1 - mismatch_rate / chance_rate) if chance_rate > 0 else 0.0

    @cached_property
    def feature_similarity(self) -> float:
        """How much closer the features are within groups than between neighbouring groups.

        This is Goodman and Kruskal's gamma over all cells: 0 for no difference, about 0.2 for an
        intraclass correlation of 0.5, 0.6 for one of 0.9, and 1 for static columns.
        """
        sample = self.sample
        is_compared = sample.is_feature.copy()
        is_compared[self.source_indices] = False
        is_ordered = sample.is_ordered[is_compared, None]

        def compute_distances(pairs: RowPairs) -> Array:
            left, right = (
                sample.keys[:, rows][is_compared] for rows in pairs.resample(MAX_FEATURE_PAIR_COUNT)
            )
            with np.errstate(invalid="ignore", over="ignore"):
                differences = np.abs(decode_numbers(left) - decode_numbers(right))
                return np.where(is_ordered, differences, left != right)

        inner, boundary = map(compute_distances, (self.inner_pairs, self.boundary_pairs))
        closer_count, farther_count = (inner < boundary).sum(), (inner > boundary).sum()
        return float((closer_count - farther_count) / max(closer_count + farther_count, 1))

    def compute_collision_rate(self, keys: Array) -> float:
        """Estimate the fraction of groups whose value in `keys` collides with another group's."""
        counts = np.unique(keys[self.rows[self.starts]], return_counts=True)[1]
        unique_fraction = np.count_nonzero(counts == 1) / len(self.starts)
        seen_fraction = self.sample.fraction if self.is_adjacent else 1.0
        return float(1 - unique_fraction ** (1 / seen_fraction))
