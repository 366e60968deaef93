"""A uniform sample of a stream's rows, of bounded size, that depends only on the row indices."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, hash_to_uniform
from streamlearn.schema.inference_sample import InferenceSample
from streamlearn.schema.schema import Schema

DIAGNOSTIC_SAMPLE_CELL_COUNT = 1_000_000
CELLS_PER_WORD = 12  # a long text counts as only eight words, however many it has
MAX_SAMPLE_BYTES = 32 << 20
PRIORITY_BATCH_SIZE = 4096  # blocks whose priorities are computed in one call


class ReservoirSample:
    """Keeps the `block_count` blocks of consecutive rows with the lowest random priorities.

    Most batches contain no such block, and are skipped. The input has at least
    `min_input_row_count` rows. If `is_row_count_exact`, single rows are sampled instead of blocks.
    """

    def __init__(
        self,
        column_names: Sequence[str],
        target_row_count: int,
        min_input_row_count: int,
        is_row_count_exact: bool,
        block_count: int = 96,
    ) -> None:
        self.column_names = column_names
        self.input_row_count = 0
        self.sampling_rate = (
            target_row_count / max(min_input_row_count, 1) if is_row_count_exact else None
        )
        self.block_row_count = max(target_row_count // block_count, 1)
        self.max_block_count = min(target_row_count, block_count)
        # By block index, in row order. A block that spans several batches has several fragments.
        self._blocks: dict[int, list[tuple[TextBatch, Array]]] = {}
        self._heap: list[tuple[float, int]] = []  # negated priority and index of each stored block
        self._candidates: deque[tuple[int, float]] = deque()  # index and priority of unread blocks
        self._size_bytes = self._hashed_block_count = 0
        # The first `min_input_row_count` rows bound the threshold before any block is stored.
        min_block_count = 0 if is_row_count_exact else min_input_row_count // self.block_row_count
        priorities = np.sort(_compute_priorities(np.arange(min_block_count)))
        is_full = min_block_count >= self.max_block_count
        self._initial_threshold = float(priorities[self.max_block_count - 1]) if is_full else 1.0

    def add(self, cells: TextBatch, labels: Array) -> None:
        """Sample from the next rows, `cells`. `labels` has shape (len(cells),), any dtype."""
        first_row = self.input_row_count
        self.input_row_count += len(cells)
        if self.sampling_rate is not None:
            priorities = _compute_priorities(np.arange(first_row, self.input_row_count))
            indices = np.flatnonzero(priorities < self.sampling_rate)
            self._blocks[len(self._blocks)] = [(self._copy_rows(cells, indices), labels[indices])]
            return
        if not len(cells):
            return
        self._enqueue_candidates()
        if not (blocks := list(self._iter_candidate_blocks(first_row, len(cells)))):
            return
        # One copy for all blocks, as the copy of a few rows is nearly all overhead.
        indices = np.concatenate([block_rows for _, _, block_rows in blocks])
        cells, labels, offset = self._copy_rows(cells, indices), labels[indices], 0
        for block_index, priority, block_rows in blocks:
            rows = slice(offset, offset + len(block_rows))
            offset = rows.stop
            if priority <= self._get_threshold():
                self._store_block(block_index, priority, cells.take(rows), labels[rows])

    def relabel(self, map_labels: Callable[[Array], Array]) -> None:
        for fragments in self._blocks.values():
            fragments[:] = [(cells, map_labels(labels)) for cells, labels in fragments]

    def select_rows(self, predicate: Callable[[Array], Array]) -> tuple[TextBatch, Array] | None:
        """Return the rows whose labels pass `predicate`, and those labels, or None if none does.

        Rows are in input order. Those of an input whose number or date formats differ from the
        first input's are excluded.
        """
        fragments = [fragment for fragments in self._blocks.values() for fragment in fragments]
        first_formats = fragments[0][0].input.detected_formats if fragments else {}
        batches, label_arrays = [], []
        for cells, labels in fragments:
            formats = cells.input.detected_formats.items()
            if all(first_formats.get(key, value) == value for key, value in formats):
                mask = predicate(labels)
                batches.append(cells.take(mask))
                label_arrays.append(labels[mask])
        if not any(map(len, label_arrays)):
            return None
        return TextBatch.concat(batches, self.column_names), np.concatenate(label_arrays)

    def _copy_rows(self, cells: TextBatch, indices: Array) -> TextBatch:
        return cells.take(indices).truncate_cells().copy_columns(self.column_names)

    def _enqueue_candidates(self) -> None:
        """Queue the blocks below the threshold, at least up to the last row that was added."""
        while self._hashed_block_count * self.block_row_count < self.input_row_count:
            indices = self._hashed_block_count + np.arange(PRIORITY_BATCH_SIZE)
            priorities = _compute_priorities(indices)
            mask = priorities <= self._get_threshold()
            self._candidates += zip(indices[mask].tolist(), priorities[mask].tolist(), strict=True)
            self._hashed_block_count += PRIORITY_BATCH_SIZE

    def _iter_candidate_blocks(
        self, first_row: int, row_count: int
    ) -> Iterator[tuple[int, float, Array]]:
        """Yield the index, the priority and the row indices of each candidate in one batch."""
        while self._candidates:
            block_index, priority = self._candidates[0]
            start = block_index * self.block_row_count - first_row
            stop = start + self.block_row_count
            if start >= row_count:
                return
            if priority <= self._get_threshold():
                yield block_index, priority, np.arange(max(start, 0), min(stop, row_count))
            if stop > row_count:  # the block continues in the next batch
                return
            self._candidates.popleft()

    def _get_threshold(self) -> float:
        """Return the highest priority with which a block can still enter the sample."""
        is_full = len(self._heap) >= self.max_block_count
        return -self._heap[0][0] if is_full else self._initial_threshold

    def _store_block(
        self, block_index: int, priority: float, cells: TextBatch, labels: Array
    ) -> None:
        if block_index not in self._blocks:
            heapq.heappush(self._heap, (-priority, block_index))
        self._blocks.setdefault(block_index, []).append((cells, labels))
        self._size_bytes += _estimate_bytes(cells)
        if self._size_bytes > MAX_SAMPLE_BYTES:  # the cells are long texts
            self.max_block_count = max(len(self._heap) - 1, 1)
        while len(self._heap) > self.max_block_count:
            evicted_fragments = self._blocks.pop(heapq.heappop(self._heap)[1])
            self._size_bytes -= sum(_estimate_bytes(cells) for cells, _ in evicted_fragments)


def _compute_priorities(indices: Array) -> Array:
    return hash_to_uniform(indices, seed=1)


def _estimate_bytes(cells: TextBatch) -> int:
    return cells.count_text_bytes() + 2 * cells.starts.nbytes


def create_diagnostic_sample(schema: Schema, inference_sample: InferenceSample) -> ReservoirSample:
    """Return an empty sample of the training rows, for calibration and diagnostics."""
    word_count = sum(column.word_squared_norm for column in schema.columns)
    cells_per_row = len(schema.columns) + CELLS_PER_WORD * word_count
    row_count = max(int(DIAGNOSTIC_SAMPLE_CELL_COUNT / cells_per_row), 100)
    return ReservoirSample(
        [*schema.names, *filter(None, [schema.weight])],
        target_row_count=row_count if inference_sample.is_complete else row_count // 2,
        min_input_row_count=inference_sample.row_count,
        is_row_count_exact=inference_sample.is_complete,
    )
