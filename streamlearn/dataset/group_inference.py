"""Infer the grouping of the rows from the inference sample.

A subsample is screened first, which is the only cost for an ungrouped input. Candidates are then
tested on a larger subsample, in descending order of explicitness.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from streamlearn.dataset import group_runs
from streamlearn.dataset.group_evidence import (
    Partition,
    RowPairs,
    correlate_labels,
    find_static_features,
    pair_equal_keys,
)
from streamlearn.dataset.group_ids import ColumnKeyReader, combine_keys
from streamlearn.dataset.group_rules import (
    MIN_GROUP_COUNT,
    SHARED_CORRELATION,
    has_constant_label,
    is_entity,
    is_time_series,
    justifies_missing_key,
    resembles_neighbours,
)
from streamlearn.dataset.group_sample import GroupSample, select_column_names
from streamlearn.errors import UsageError, quote, suggest_column
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import SplitOptions
from streamlearn.schema.grouping import Grouping
from streamlearn.schema.inference_sample import InferenceSample
from streamlearn.schema.schema import Schema
from streamlearn.schema.time_inference import infer_time_axis
from streamlearn.tasks.task import Task

SCREEN_CELL_COUNT, MIN_SCREEN_ROW_COUNT, MAX_SCREEN_ROW_COUNT = 80_000, 1000, 8000
TEST_CELL_COUNT, MAX_TEST_ROW_COUNT = 1_000_000, 100_000
MIN_SCREEN_CORRELATION = 0.33
MIN_NAMED_GROUP_COUNT = 5
MIN_MINORITY_ROW_COUNT = 20  # with fewer, the screen cannot rule out a shared label
MAX_CANDIDATE_COUNT = 8  # of each kind
MAX_COLLISION_RATE = 0.15  # a new group with a known key is scored by the wrong model
SEED_COLUMN_COUNT = 4
MIN_SEED_CORRELATION = 0.7
MIN_IMPLICIT_COVERAGE = 0.8  # of groups that no column names
MAX_SINGLE_ROW_RUN_FRACTION = 0.2
MIN_RUNS_PER_CLASS = 4

Candidate = tuple[Partition, Grouping]


def infer_grouping(
    sample: InferenceSample, schema: Schema, task: Task, options: SplitOptions
) -> Grouping | None:
    """Return the groups that validation must not split, or None if there are none.

    The rows of `sample` must be consecutive, and `task` must have encoded their labels.

    Raises:
        UsageError: If the column of --group is absent, is the label, or has too few values.
    """
    if options.group == "none" or not sample.row_count:
        return None
    names = select_column_names(sample, schema)
    test_row_count = min(TEST_CELL_COUNT // len(names), MAX_TEST_ROW_COUNT)
    if options.group_column is not None:
        name = _resolve_group_column(sample, schema, task, options.group_column)
        names = list(dict.fromkeys([name, *names]))
        return _create_named_grouping(GroupSample(sample, schema, task, names, test_row_count))

    screen_row_count = min(
        max(SCREEN_CELL_COUNT // len(names), MIN_SCREEN_ROW_COUNT), MAX_SCREEN_ROW_COUNT
    )
    rows = GroupSample(sample, schema, task, names, screen_row_count)
    if rows.fraction < 1:
        if not _may_have_groups(rows):
            return None
        rows = GroupSample(sample, schema, task, names, test_row_count)
    if len(rows) < 2 * MIN_GROUP_COUNT:
        return None
    for partition, grouping in _iter_candidates(rows):
        if not (grouping.key_names or justifies_missing_key(partition)):
            continue
        if not has_constant_label(partition):
            time_options = replace(options, time=options.time_column or "auto")
            axis = infer_time_axis(sample, schema, task.name, time_options)
            if axis and is_time_series(partition, axis.column, schema.preprocessing.na):
                return None
        return replace(grouping, shares_label=partition.label_correlation >= SHARED_CORRELATION)
    return None


def _resolve_group_column(sample: InferenceSample, schema: Schema, task: Task, name: str) -> str:
    """Validate `name`, the value of --group, and return its spelling in the header."""
    first_batch = sample.batches[0]
    if not first_batch.has_column(name):
        raise UsageError(
            f"--group: {first_batch.input.name} has no column {quote(name)}. "
            f"{suggest_column(name, sample.names)}"
        )
    name = first_batch.names[first_batch.get_column_indices([name])[0]]
    if name == task.name:
        raise UsageError(
            f"--group {quote(name)} is the label, so no validation label would occur in training."
            "\nName the column that identifies an entity, such as a customer."
        )
    if sample.is_complete:  # the start of a sorted input may have few of its groups
        keys, is_missing = ColumnKeyReader(schema, [name]).read(
            TextBatch.concat(sample.batches, [name])
        )
        if (group_count := len(np.unique(keys[~is_missing]))) < MIN_NAMED_GROUP_COUNT:
            raise UsageError(
                f"--group {quote(name)}: validation on new groups needs at least "
                f"{MIN_NAMED_GROUP_COUNT} distinct values, but the column has {group_count}.\n"
                "Name a column with more values, or pass --group none."
            )
    return name


def _create_named_grouping(rows: GroupSample) -> Grouping:
    """Return the grouping by the first column of `rows`."""
    if len(rows) < 2:
        return Grouping(rows.names[0], (rows.names[0],) if rows.is_feature[0] else ())
    partition = _partition_by_column(rows, 0)
    shares_label = partition.label_correlation >= SHARED_CORRELATION
    return Grouping(rows.names[0], _find_key_names(partition, 0), shares_label)


def _may_have_groups(rows: GroupSample) -> bool:
    if len(rows) < 2 * MIN_GROUP_COUNT:
        return False
    if _may_have_runs(rows) and (
        group_runs.find_run_columns(rows).any() or len(group_runs.find_smooth_columns(rows)[0])
    ):
        return True
    for index in _screen_entity_columns(rows, may_have_runs=False):
        partition = _partition_by_column(rows, index)
        if len(partition.sizes) > 1 and (
            not resembles_neighbours(partition) or has_constant_label(partition)
        ):
            return True
    return bool(_find_seed_pairs(rows))


def _may_have_runs(rows: GroupSample) -> bool:
    """Whether adjacent `rows` have correlated labels, or too few minority labels to test."""
    minority_count = len(rows) - np.unique(rows.labels, return_counts=True)[1].max()
    adjacent_pairs = RowPairs(np.arange(len(rows) - 1), np.arange(1, len(rows)))
    is_rare = minority_count < MIN_MINORITY_ROW_COUNT
    return is_rare or correlate_labels(rows, adjacent_pairs) >= MIN_SCREEN_CORRELATION


def _iter_candidates(rows: GroupSample) -> Iterator[Candidate]:
    may_have_runs = _may_have_runs(rows)
    yield from _list_entity_columns(rows, may_have_runs)
    if may_have_runs:
        yield from _iter_static_runs(rows)
    yield from _iter_scattered_static_groups(rows)
    if may_have_runs:
        yield from _iter_similar_runs(rows)


def _screen_entity_columns(rows: GroupSample, may_have_runs: bool) -> list[int]:
    """Return the indices of the text and integer columns that are candidate entity IDs.

    Rows with equal values must have correlated labels or, if `may_have_runs`, form runs.
    """
    scores = {}
    for index, column in enumerate(rows.columns):
        if (
            column.is_time
            or (column.is_ordered and not column.is_integer)
            or not MIN_GROUP_COUNT <= rows.distinct_counts[index] < len(rows)
        ):
            continue
        pairs = pair_equal_keys(rows, rows.keys[index], rows.is_missing[index])
        correlation = correlate_labels(rows, pairs)
        if correlation >= MIN_SCREEN_CORRELATION or (
            may_have_runs and group_runs.find_run_columns(rows)[index]
        ):
            scores[index] = correlation
    return sorted(scores, key=lambda index: -scores[index])[:MAX_CANDIDATE_COUNT]


def _partition_by_column(rows: GroupSample, index: int) -> Partition:
    is_missing, numbers = rows.is_missing[index], rows.read_numbers(index)
    present_keys = rows.keys[index][~is_missing]
    run_count = 1 + np.count_nonzero(present_keys[1:] != present_keys[:-1])
    is_adjacent = (1 - MAX_COLLISION_RATE / 3) * run_count <= len(np.unique(present_keys))
    # Numbers are ordered by value, so that a smooth effect shows in the neighbouring groups.
    keys = rows.keys[index] if numbers is None or np.isnan(numbers[~is_missing]).any() else numbers
    return Partition(rows, keys, is_missing, [index], bool(is_adjacent))


def _list_entity_columns(rows: GroupSample, may_have_runs: bool) -> list[Candidate]:
    ranked_candidates = []
    for index in _screen_entity_columns(rows, may_have_runs):
        numbers = rows.read_numbers(index)
        if numbers is not None and (np.floor(numbers) < numbers).any():
            continue
        partition = _partition_by_column(rows, index)
        # A value that recurs in separate runs, such as an age, is an attribute of the entity.
        is_attribute = not partition.is_adjacent and group_runs.find_run_columns(rows)[index]
        if is_entity(partition, is_text=numbers is None) and (
            not is_attribute or has_constant_label(partition)
        ):
            grouping = Grouping(rows.names[index], _find_key_names(partition, index))
            rank = -round(partition.label_correlation, 1), numbers is not None, len(partition.sizes)
            ranked_candidates.append((rank, (partition, grouping)))
    return [candidate for _, candidate in sorted(ranked_candidates, key=lambda pair: pair[0])]


def _find_key_names(partition: Partition, entity_index: int) -> tuple[str, ...]:
    rows = partition.sample
    if rows.is_feature[entity_index]:
        return (rows.names[entity_index],)
    if not len(partition.inner_pairs.left):
        return ()
    indices = find_static_features(rows, partition.inner_pairs, min_agreement=0.999)
    is_key = (
        partition.compute_collision_rate(combine_keys(rows.keys[indices])) <= MAX_COLLISION_RATE
    )
    return tuple(rows.names[index] for index in indices) if is_key else ()


def _iter_static_runs(rows: GroupSample) -> Iterator[Candidate]:
    """Yield candidate groupings into runs of adjacent `rows` with constant feature columns."""
    for indices in itertools.islice(group_runs.iter_static_column_sets(rows), MAX_CANDIDATE_COUNT):
        partition = Partition.from_run_starts(rows, np.logical_or.reduce(rows.changes[indices]), [])
        if partition.coverage >= MIN_IMPLICIT_COVERAGE and is_entity(partition):
            names = tuple(rows.names[index] for index in indices)
            collision_rate = partition.compute_collision_rate(combine_keys(rows.keys[indices]))
            if collision_rate <= MAX_COLLISION_RATE:
                yield partition, Grouping(None, names)
            elif not resembles_neighbours(partition):  # else the runs of a secondary sort key
                yield partition, Grouping(None, run_names=names)


def _find_seed_pairs(rows: GroupSample) -> list[RowPairs]:
    """Return the sets of label-correlated row pairs equal in two high-cardinality features."""
    counts = rows.distinct_counts * rows.is_feature
    indices = np.flatnonzero((counts >= MIN_GROUP_COUNT) & (counts < len(rows)))
    indices = indices[np.argsort(-counts[indices], kind="stable")[:SEED_COLUMN_COUNT]]
    seeds = (
        pair_equal_keys(
            rows, combine_keys(rows.keys[seed]), np.logical_or.reduce(rows.is_missing[seed])
        )
        for seed in map(list, itertools.combinations(indices, 2))
    )
    return [pairs for pairs in seeds if correlate_labels(rows, pairs) >= MIN_SEED_CORRELATION]


def _iter_scattered_static_groups(rows: GroupSample) -> Iterator[Candidate]:
    """Yield candidate groupings of `rows`, in any order, by label and 3+ constant columns."""
    for pairs in _find_seed_pairs(rows):
        # Two entities can agree in both seed columns by chance, hence the lower agreement.
        indices = find_static_features(rows, pairs, min_agreement=MIN_SEED_CORRELATION)
        if len(indices) < 3:
            continue
        keys, is_missing = (
            combine_keys(rows.keys[indices]),
            np.logical_and.reduce(rows.is_missing[indices]),
        )
        partition = Partition(rows, keys, is_missing, [], is_adjacent=False)
        if (
            partition.coverage >= MIN_IMPLICIT_COVERAGE * rows.fraction
            and is_entity(partition)
            and has_constant_label(partition)
        ):
            yield partition, Grouping(None, tuple(rows.names[index] for index in indices))


def _iter_similar_runs(rows: GroupSample) -> Iterator[Candidate]:
    """Yield candidate groupings into constant-label runs, split at feature discontinuities."""
    if (jumps := group_runs.find_jumps(rows)) is None:
        return
    partition = Partition.from_run_starts(rows, jumps.is_run_start, [])
    class_count = len(np.unique(rows.labels)) if rows.has_classes else 1
    if (
        np.mean(partition.sizes == 1) <= MAX_SINGLE_ROW_RUN_FRACTION
        and len(partition.sizes) >= MIN_RUNS_PER_CLASS * class_count
        and is_entity(partition)
        and has_constant_label(partition, allows_merged_groups=True)
    ):
        grouping = Grouping(
            None,
            run_names=tuple(rows.names[index] for index in jumps.column_indices),
            run_scales=tuple(jumps.scales.tolist()),
            run_threshold=jumps.threshold,
        )
        yield partition, grouping
