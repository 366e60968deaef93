"""The inference sample: the first rows of the input, from which the schema is inferred."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.io.source import LazyBatch, map_batches
from streamlearn.io.streams import ReadInterruptedError
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.names import ColumnNames
from streamlearn.runtime.arithmetic import Array

INFERENCE_SAMPLE_CELL_COUNT = 5_000_000
ONE_BATCH = 0  # as `max_row_count`: the first non-empty batch, so a live pipe does not block
INFERENCE_SAMPLE_BYTES = 80 << 20  # of text in those cells


@dataclass
class InferenceSample:
    names: ColumnNames  # all columns of the first input
    batches: list[TextBatch]  # valid rows only
    is_complete: bool  # the input ends within the sample
    buffered_batches: deque[TextBatch]
    remaining_batches: Iterator[LazyBatch]

    @property
    def row_count(self) -> int:
        return sum(map(len, self.batches))

    def sample_columns(self, names: Sequence[str], max_row_count: int) -> TextBatch:
        """Return the columns `names` of a uniform sample of up to `max_row_count` rows."""
        return sample_rows(self.batches, names, max_row_count)

    def read_floats(self, column: Column, na: Sequence[str]) -> Array:
        """Return `column.read_floats` of all rows. Each input keeps its own date format."""
        return np.concatenate([column.read_floats(batch, na) for batch in self.batches])

    def transform_buffer(self, transform: Callable[[TextBatch], TextBatch]) -> None:
        """Apply `transform`, which keeps every row, to the batches read before any `replay()`."""
        self.buffered_batches = deque(map(transform, self.buffered_batches))
        self.batches = [
            _select_valid_rows(buffered_batch).take(slice(len(batch)))
            for batch, buffered_batch in zip(self.batches, self.buffered_batches, strict=True)
        ]

    def replay(self) -> Iterator[LazyBatch]:
        """Yield the whole input from its start, releasing the sample's memory."""
        self.batches = []
        while self.buffered_batches:
            yield LazyBatch.from_batch(self.buffered_batches.popleft())
        yield from self.remaining_batches


def sample_rows(
    batches: Sequence[TextBatch], names: Sequence[str], max_row_count: int
) -> TextBatch:
    """Return the columns `names` of a uniform sample of the rows, in their original order."""
    starts = np.cumsum([0, *map(len, batches)])
    if starts[-1] <= max_row_count:
        return TextBatch.concat([batch.truncate_cells() for batch in batches], names)
    row_indices = np.sort(np.random.default_rng(0).choice(starts[-1], max_row_count, replace=False))
    rows_by_batch = np.split(row_indices, np.searchsorted(row_indices, starts[1:-1]))
    sampled_batches = [
        batch.take(rows - start).truncate_cells()
        for batch, rows, start in zip(batches, rows_by_batch, starts, strict=False)
    ]
    return TextBatch.concat(sampled_batches, names)


def read_inference_sample(
    batches: Iterator[LazyBatch],
    list_used_columns: Callable[[TextBatch], Sequence[str]],
    max_row_count: int | None,
    thread_count: int | None,
) -> InferenceSample:
    """Read from `batches` up to the cell limit, the byte limit or `max_row_count`.

    `list_used_columns` receives the first batch, and returns the columns that count towards the
    limits. The result's `replay()` replaces `batches`.
    """
    first_batch = next(batches).parse()
    used_names = list_used_columns(first_batch)
    remaining_row_count = min(
        max(INFERENCE_SAMPLE_CELL_COUNT // max(len(used_names), 1), 1),
        max_row_count or INFERENCE_SAMPLE_CELL_COUNT,
    )
    total_bytes, is_finished = 0, False

    def iter_until_finished() -> Iterator[LazyBatch]:
        while not is_finished and (lazy_batch := next(batches, None)):
            yield lazy_batch

    def measure_batch(batch: TextBatch) -> tuple[TextBatch, TextBatch, int]:
        """Return `batch`, its projection to the used columns, and the text size in bytes."""
        projected_batch = (
            batch.copy_columns(used_names) if 2 * len(used_names) < len(batch.names) else batch
        )
        return batch, projected_batch, _select_valid_rows(projected_batch).count_text_bytes()

    parsed_batches = map_batches(
        measure_batch,
        iter_until_finished(),
        thread_count if first_batch.input.has_only_paths else 1,
    )
    # Batches that threads have prefetched when the sample ends precede the unread ones.
    prefetched_batches = (LazyBatch.from_batch(batch) for batch, _, _ in parsed_batches)
    sample = InferenceSample(
        first_batch.names, [], False, deque(), itertools.chain(prefetched_batches, batches)
    )
    try:
        for _, batch, text_bytes in itertools.chain([measure_batch(first_batch)], parsed_batches):
            sample.buffered_batches.append(batch)
            valid_rows = _select_valid_rows(batch)
            if (total_bytes := total_bytes + text_bytes) > INFERENCE_SAMPLE_BYTES:
                row_bytes = (valid_rows.ends - valid_rows.starts).sum(axis=1)
                is_excess = row_bytes[::-1].cumsum() < total_bytes - INFERENCE_SAMPLE_BYTES
                fitting_row_count = len(valid_rows) - 1 - int(is_excess.sum())
                min_row_count = 0 if sample.batches else 1
                remaining_row_count = min(
                    remaining_row_count, max(fitting_row_count, min_row_count)
                )
            sample.batches.append(valid_rows.take(slice(remaining_row_count)))
            remaining_row_count -= len(valid_rows)
            # With a row limit, do not block on a live pipe only to detect its end.
            if (
                remaining_row_count < 0
                or (remaining_row_count == 0 and max_row_count)
                or (max_row_count == ONE_BATCH and len(valid_rows))
            ):
                return sample
    except ReadInterruptedError:
        return sample
    finally:
        is_finished = True
    sample.is_complete = True
    return sample


def _select_valid_rows(batch: TextBatch) -> TextBatch:
    return batch.take(np.flatnonzero(batch.get_valid_row_mask())) if batch.skipped_lines else batch
