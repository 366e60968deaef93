"""Read the timestamps and the group IDs by which the training rows are split."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import StoredDataset
from streamlearn.dataset.reader import BatchEncoder, LabelledBatch
from streamlearn.dataset.spool import Spool
from streamlearn.dataset.time_period import TimestampSample, merge_periods
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.schema import Schema
from streamlearn.training.planner import TrainingPlan

MAX_SAMPLE_SIZE = 100_000
MAX_SPARSE_SAMPLE_SIZE = 1024  # so that few batches of a long stream have a sampled row


class EncodedRows(NamedTuple):
    features: Any
    timestamps: Array | None


class UnparsedTimestampSample(TimestampSample):
    """Samples timestamps from TextBatches in bulk. Parsing per batch would slow a stream by 8%."""

    def __init__(self, schema: Schema, min_row_count: int) -> None:
        super().__init__(MAX_SPARSE_SAMPLE_SIZE, min_row_count)
        self._schema = schema
        self._names = [schema.time_axis.column.name] if schema.time_axis else []

    def _copy_rows(self, batch: TextBatch, indices: Array) -> TextBatch:
        return batch.take(indices).copy_columns(self._names)

    def _parse(self, batches: list[TextBatch]) -> Array:
        # Each input may have its own date format.
        batches_by_input = itertools.groupby(batches, lambda cells: id(cells.input))
        timestamps = [
            read_timestamps(self._schema, TextBatch.concat(list(group), self._names))
            for _, group in batches_by_input
        ]
        return super()._parse(timestamps)


class SplitKeys:
    """Encodes rows with the timestamps and group IDs that `plan` needs, and tracks their period.

    The input has at least `min_row_count` rows.
    """

    def __init__(
        self, schema: Schema, encoder: BatchEncoder, plan: TrainingPlan, min_row_count: int
    ) -> None:
        self._schema, self._encoder, holdout = schema, encoder, plan.holdout
        self.column_names = [schema.time_axis.column.name] if schema.time_axis else []
        # A holdout of the latest rows must not count towards the period.
        has_later_holdout = bool(holdout and holdout.kind != "random")
        self._reads_timestamps = bool(schema.time_axis) and bool(
            plan.scenarios or has_later_holdout
        )
        self._group_reader = None
        self.reads_groups = schema.grouping is not None and bool(
            plan.scenarios or not plan.is_multi_epoch or (holdout and holdout.samples_groups)
        )
        if self.reads_groups:
            from streamlearn.dataset.group_ids import GroupIdReader

            self._group_reader = GroupIdReader(schema)
            self.column_names += self._group_reader.column_names
        self.sample = TimestampSample(MAX_SAMPLE_SIZE, min_row_count)
        if not self._reads_timestamps:
            self.sample = UnparsedTimestampSample(schema, min_row_count)
        self._extra_period = schema.time_axis.period if schema.time_axis else None

    def encode(self, cells: TextBatch) -> EncodedRows:
        """Encode `cells`. This method is thread-safe."""
        timestamps = read_timestamps(self._schema, cells) if self._reads_timestamps else None
        return EncodedRows(self._encoder.encode(cells), timestamps)

    def create_batch(self, labelled_batch: LabelledBatch) -> Batch:
        """Return the labelled rows of a batch from `encode`. Calls must be in input order."""
        (features, timestamps), cells = labelled_batch.result, labelled_batch.cells
        group_ids = None
        if reader := self._group_reader:
            # A holdout file need not have a column that is not a feature.
            has_columns = all(map(cells.has_column, reader.column_names))
            group_ids = reader.read(cells) if has_columns else features.compute_fingerprints()
        return labelled_batch._replace(result=features).to_batch(timestamps, group_ids)

    def add_cells(self, cells: TextBatch) -> None:
        """Sample the timestamps of the next input rows, unless `encode` reads all of them."""
        time_axis = self._schema.time_axis
        if time_axis and not self._reads_timestamps and cells.has_column(time_axis.column.name):
            self.sample.add(cells)

    def add_training_rows(self, batch: Batch) -> None:
        if batch.timestamps is not None:
            self.sample.add(batch.timestamps)

    def extend_period(self, dataset: StoredDataset) -> None:
        """Extend the period to the held-out rows in `dataset`."""
        sample = TimestampSample(MAX_SAMPLE_SIZE)
        for batch in dataset.iter_unshuffled() if self._reads_timestamps else ():
            assert batch.timestamps is not None
            sample.add(batch.timestamps)
        self._extra_period = merge_periods(self._extra_period, sample.estimate_period())

    def get_schema(self) -> Schema:
        """Return the schema, with the time range of the rows read so far."""
        if not (time_axis := self._schema.time_axis):
            return self._schema
        period = merge_periods(self._extra_period, self.sample.estimate_period())
        if period != time_axis.period:
            self._schema = replace(self._schema, time_axis=replace(time_axis, period=period))
        return self._schema

    def date_rows_by_group(self, training: Spool, validation: Spool) -> None:
        """Set each stored row's timestamp to its group's first, so that no group spans two blocks.

        If the groups start together, as in a panel, the rows keep their own timestamps.
        """
        start_times = GroupStartTimes(
            itertools.chain(training.iter_unshuffled(), validation.iter_unshuffled())
        )
        if not start_times.has_blocks(training):
            return
        training.append_transform(start_times.apply)
        validation.append_transform(start_times.apply)


def read_timestamps(schema: Schema, cells: TextBatch) -> Array:
    """Return the float64 timestamp of each row of `cells`, or -inf (sorted first) if missing."""
    assert schema.time_axis
    column = schema.time_axis.column
    if not cells.has_column(column.name):
        return np.full(len(cells), -np.inf)
    timestamps = column.read_floats(cells, schema.preprocessing.na)
    return np.where(np.isfinite(timestamps), timestamps, -np.inf)


class GroupStartTimes:
    """Each group's earliest timestamp. Memory is O(group count), so the input must be bounded."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        group_ids, timestamps = [np.empty(0, np.uint64)], [np.empty(0)]
        for batch in batches:
            assert batch.group_ids is not None and batch.timestamps is not None
            known_timestamps = np.where(np.isinf(batch.timestamps), np.nan, batch.timestamps)
            unique_ids, start_times = _compute_minimums(batch.group_ids, known_timestamps)
            group_ids.append(unique_ids)
            timestamps.append(start_times)
        self.group_ids, start_times = _compute_minimums(
            np.concatenate(group_ids), np.concatenate(timestamps)
        )
        self.timestamps = np.where(np.isnan(start_times), -np.inf, start_times)

    def has_blocks(self, dataset: StoredDataset) -> bool:
        """Return whether the start times of the groups in `dataset` can be split into blocks."""
        from streamlearn.schema import time_evidence

        sample = TimestampSample(MAX_SAMPLE_SIZE)
        for batch in dataset.iter_unshuffled():
            sample.add(self.apply(batch).timestamps)
        return time_evidence.has_blocks(sample.get_timestamps())

    def apply(self, batch: Batch) -> Batch:
        """Return `batch` with each row's timestamp replaced by its group's earliest timestamp."""
        assert batch.group_ids is not None
        indices = np.searchsorted(self.group_ids, batch.group_ids)
        return replace(batch, timestamps=self.timestamps[indices])


def _compute_minimums(keys: Array, values: Array) -> tuple[Array, Array]:
    """Return the sorted distinct `keys`, and the minimum of `values` for each, ignoring NaN."""
    order = np.lexsort((values, keys))
    unique_keys, first_indices = np.unique(keys[order], return_index=True)
    return unique_keys, values[order[first_indices]]
