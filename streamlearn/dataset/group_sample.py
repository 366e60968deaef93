"""The rows and columns of the inference sample on which groups are detected."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property

import numpy as np

from streamlearn.columns.number.numbers import read_numbers
from streamlearn.dataset.group_ids import ColumnKeyReader, combine_keys, decode_numbers
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.association import compute_ranks
from streamlearn.schema.inference_sample import InferenceSample
from streamlearn.schema.schema import Schema
from streamlearn.tasks.task import Task

MAX_FEATURE_COUNT, MAX_IGNORED_COUNT = 96, 16
BLOCK_COUNT = 8  # blocks of consecutive rows, so that a sorted input shows several labels
MIN_NUMBER_FRACTION = 0.95  # of an ignored column's values, for it to count as numeric


def select_column_names(sample: InferenceSample, schema: Schema) -> list[str]:
    """Return up to MAX_FEATURE_COUNT feature names, then ignored column names in `sample`."""
    features = schema.columns
    if len(features) > MAX_FEATURE_COUNT:
        # Text sorts first in a schema, and is the likeliest type of an entity column.
        discrete = [column for column in features if not column.is_ordered or column.is_integer]
        names = {column.name for column in discrete[: MAX_FEATURE_COUNT // 2]}
        step = len(features) // (MAX_FEATURE_COUNT - len(names)) + 1
        names.update(column.name for column in features[::step])
        features = tuple(column for column in features if column.name in names)
    ignored_names = sorted(
        name
        for name, reason in schema.exclusion_reasons.items()
        if reason in ("ignored", "not in --only")
        and all(batch.has_column(name) for batch in sample.batches)
    )
    return [column.name for column in features] + ignored_names[:MAX_IGNORED_COUNT]


def _select_blocks(sample: InferenceSample, max_row_count: int) -> list[TextBatch]:
    """Return evenly spaced blocks of consecutive rows, with at most `max_row_count` in all."""
    if sample.row_count <= max_row_count:
        return sample.batches
    block_size = max_row_count // BLOCK_COUNT
    block_starts = np.linspace(0, sample.row_count - block_size, BLOCK_COUNT).astype(int)
    blocks, batch_start = [], 0
    for batch in sample.batches:
        for start in (block_starts - batch_start).tolist():
            if -block_size < start < len(batch):
                blocks.append(batch.take(slice(max(start, 0), start + block_size)))
        batch_start += len(batch)
    return blocks


class GroupSample:
    """Labelled rows in input order, without duplicates, which `validation.duplicates` handles.

    Attributes:
        keys: uint64 (column_count, row_count), the exact values of the columns `names`.
        is_missing: A mask of the same shape.
        is_feature: For each column, false if it is ignored.
        labels: Class indices, or ranks in (0, 1) for regression.
        fraction: The fraction of the inference sample's rows that were read.
    """

    def __init__(
        self,
        sample: InferenceSample,
        schema: Schema,
        task: Task,
        names: Sequence[str],
        max_row_count: int,
    ) -> None:
        self.names, self._na = list(names), schema.preprocessing.na
        self._blocks = _select_blocks(sample, max_row_count)
        self._cells = TextBatch.concat(self._blocks, [*names, task.name])
        self.fraction = len(self._cells) / sample.row_count
        reader = ColumnKeyReader(schema, names)
        self.columns = reader.columns
        self.is_feature = np.isin(names, schema.names)
        keys, is_missing = reader.read(self._cells)

        label_encoder = deepcopy(task).label_encoder  # encoding records the classes
        labels = label_encoder.encode(self._cells)
        rows = np.flatnonzero(label_encoder.is_labelled(labels))
        first_indices = np.unique(combine_keys(keys[self.is_feature])[rows], return_index=True)[1]
        self._rows = rows[np.sort(first_indices)]
        self.keys = keys.take(self._rows, axis=1)
        self.is_missing = is_missing.take(self._rows, axis=1)
        self.has_classes = labels.dtype.kind != "f"
        self.labels = labels[self._rows] if self.has_classes else compute_ranks(labels[self._rows])

    def __len__(self) -> int:
        return len(self._rows)

    def read_cells(self, name: str) -> TextBatch:
        """Return the column `name` of the inference sample, for these rows."""
        return TextBatch.concat(self._blocks, [name]).take(self._rows)

    def read_numbers(self, index: int) -> Array | None:
        """Return the column `index` as float64 with NaN for missing, or None if it is text."""
        if self.is_feature[index]:
            return decode_numbers(self.keys[index]) if self.is_ordered[index] else None
        values = read_numbers(self.read_cells(self.names[index]), [self.names[index]], self._na)
        is_number = ~np.isnan(values.values[:, 0])
        is_numeric = is_number.sum() >= MIN_NUMBER_FRACTION * (~self.is_missing[index]).sum()
        return values.values[:, 0] if is_numeric else None

    @cached_property
    def is_ordered(self) -> Array:
        return np.array([column.is_ordered for column in self.columns])

    @cached_property
    def permutation(self) -> Array:
        """A fixed random order of the rows."""
        return np.random.default_rng(0).permutation(len(self))

    @cached_property
    def distinct_counts(self) -> Array:
        sorted_keys = np.sort(self.keys, axis=1)
        return 1 + np.count_nonzero(sorted_keys[:, 1:] != sorted_keys[:, :-1], axis=1)

    @cached_property
    def changes(self) -> Array:
        """Whether each cell differs from the previous row, shape (column_count, row_count - 1)."""
        return self.keys[:, 1:] != self.keys[:, :-1]

    @cached_property
    def chance_change_rates(self) -> Array:
        """For each column, the probability that two random rows differ."""
        shuffled_keys = self.keys.take(self.permutation, axis=1)
        return np.count_nonzero(shuffled_keys != self.keys, axis=1) / len(self)

    @cached_property
    def relative_change_rates(self) -> Array:
        """Each column's change rate over its chance rate: 1 / n if constant in runs of n rows."""
        change_rates = np.count_nonzero(self.changes, axis=1) / (len(self) - 1)
        is_varying = self.chance_change_rates > 0
        return np.divide(
            change_rates, self.chance_change_rates, np.ones(len(self.names)), where=is_varying
        )
