"""Read batches, and encode their labels and weights. Training and scoring both use this."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.errors import UsageError
from streamlearn.io.source import LazyBatch, map_batches
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import FitOptions
from streamlearn.runtime.arithmetic import Array, hash_to_uniform
from streamlearn.schema.row_counts import ColumnTypeChecker, RowCounts
from streamlearn.schema.schema import Schema
from streamlearn.schema.weights import read_weights
from streamlearn.tasks.task import Task


class BatchEncoder(Protocol):
    def encode(self, cells: TextBatch) -> Any:
        """Return a value for `Batch.features`, with one row for each row of `cells`."""


class LabelledBatch(NamedTuple):
    """All rows of a batch, including those that are skipped or have no label.

    Each array has shape (len(cells),), or is empty if the reader has no task.
    """

    cells: TextBatch
    result: Any  # of the `transform` that was passed to `RowReader.read`
    labels: Array  # as the task encodes them
    weights: Array
    is_labelled: Array  # bool
    parsed_labels: Any = None  # from the task's parser: for regression, unscaled float64

    def to_batch(self, timestamps: Array | None = None, group_ids: Array | None = None) -> Batch:
        """Return the rows that have a label. `result` must be their encoded features."""
        weights = self.weights.astype(np.float32, copy=False)
        batch = Batch(self.result, self.labels, weights, timestamps=timestamps, group_ids=group_ids)
        return batch.filter(self.is_labelled)


@dataclass
class RowReader:
    task: Task | None
    thread_count: int | None
    weight_column: str | None = None
    weight_unit: float = 1.0  # weights are divided by it
    is_scoring: bool = False  # the labels do not change the task's state
    expected_schema: Schema | None = None  # of an earlier input; the columns must still match it
    negative_sampling_rate: float | None = None
    seed: int = 0
    row_counts: RowCounts = field(default_factory=RowCounts)

    @classmethod
    def create_for_training(cls, task: Task, schema: Schema, options: FitOptions) -> "RowReader":
        reader = cls(task, options.threads, schema.weight, schema.mean_weight)
        reader.negative_sampling_rate, reader.seed = options.keep_negatives, options.seed
        return reader

    def compute_weights(self, cells: TextBatch, labels: Array) -> Array:
        """Return the weights, shape (len(cells),), that `read` gives these rows."""
        weights = read_weights(cells, self.weight_column, self.weight_unit)
        return self._upweight_negatives(weights, labels)

    def _upweight_negatives(self, weights: Array, labels: Array) -> Array:
        """Return `weights` with negatives upweighted, so downsampling preserves calibration."""
        if not self.negative_sampling_rate:
            return weights
        return np.where(labels == 0, weights / np.float32(self.negative_sampling_rate), weights)

    def _downsample_negatives(self, batches: Iterator[LazyBatch]) -> Iterator[LazyBatch]:
        """Drop negative rows by a hash of their row index, before their features are encoded."""
        assert self.task
        row_count = 0
        for batch in RowReader(self.task, self.thread_count).read(batches, lambda cells: None):
            if not self.task.label_encoder.has_negative_class:
                raise UsageError("--keep-negatives needs a label of two classes.")
            row_indices = np.arange(row_count, row_count + len(batch.cells))
            row_count += len(batch.cells)
            is_sampled = hash_to_uniform(row_indices, self.seed + 2) < self.negative_sampling_rate
            indices = np.flatnonzero(is_sampled | (batch.labels != 0))
            yield LazyBatch.from_batch(batch.cells.take(indices))

    def read(
        self, batches: Iterator[LazyBatch], transform: Callable[[TextBatch], Any]
    ) -> Generator[LabelledBatch, None, None]:
        """Yield a LabelledBatch for each of `batches`, with the result of `transform`.

        `transform` runs on any thread. Labels are encoded on the calling thread, in row order.
        """
        task = self.task
        type_checker = self.expected_schema and ColumnTypeChecker(self.expected_schema)
        if self.negative_sampling_rate:
            batches = self._downsample_negatives(batches)

        def parse_on_worker(cells: TextBatch) -> tuple[TextBatch, Any, Any, Any]:
            if not task:
                return cells, transform(cells), None, None
            weights = read_weights(cells, self.weight_column, self.weight_unit)
            return cells, transform(cells), task.label_encoder.parse(cells), weights

        with closing(map_batches(parse_on_worker, batches, self.thread_count)) as results:
            for cells, result, parsed_labels, weights in results:
                if task:
                    labels = task.label_encoder.encode(cells, self.is_scoring, parsed_labels)
                    weights = self._upweight_negatives(weights, labels)
                    is_labelled = task.label_encoder.is_labelled(labels)
                    batch = LabelledBatch(
                        cells, result, labels, weights, is_labelled, parsed_labels
                    )
                else:
                    batch = LabelledBatch(cells, result, *np.empty((3, 0)))
                if type_checker:
                    type_checker.check_batch(cells)
                self.row_counts.add_batch(cells, batch.is_labelled if task else None)
                yield batch
