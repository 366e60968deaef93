"""Append columns to a batch for joins and expressions, without copying existing columns."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamlearn.io.text.batch import Indices, TextBatch
from streamlearn.io.text.lazy_batch import DeferredTextBatch
from streamlearn.io.text.names import ColumnNames, intern_names
from streamlearn.runtime.arithmetic import Array

MAX_EAGER_CELL_COUNT = 1000  # up to this, copying is faster than a ConcatenatedBatch
MIN_COMPACTION_BYTES = 100_000  # a smaller buffer is faster to copy in full


class BatchPair(NamedTuple):
    """The columns `left_indices` of `left`, followed by all the columns of `right`."""

    left: TextBatch
    left_indices: Array
    right: TextBatch

    def locate_columns(self, column_indices: Any) -> tuple[TextBatch, Any] | None:
        """Return the batch that has all of `column_indices` and their indices in it, or None."""
        index_list = np.ravel(column_indices).tolist()
        if max(index_list, default=0) < len(self.left_indices):
            return self.left, self.left_indices[column_indices]
        return (
            (self.right, column_indices - len(self.left_indices))
            if min(index_list) >= len(self.left_indices)
            else None
        )

    def materialize(self) -> tuple[Array, Array, Array]:
        left, right = _compact_batch(self.left), _compact_batch(self.right)
        left_indices = (
            slice(None) if len(self.left_indices) == len(left.names) else self.left_indices
        )
        starts = np.concatenate(
            [left.starts[:, left_indices], right.starts + len(left.data)], axis=1
        )
        ends = np.concatenate([left.ends[:, left_indices], right.ends + len(left.data)], axis=1)
        return np.concatenate([left.data, right.data]), starts, ends


def concat_columns(batch: TextBatch, added_batch: TextBatch, decimal_mark: str) -> TextBatch:
    """Return `batch` with the columns of `added_batch`, which replace those of the same name.

    `decimal_mark` applies to the columns of `added_batch` that have none.
    """
    names, left_indices = _merge_column_names(batch.names, added_batch.names)

    def drop_replaced(values_by_name: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in values_by_name.items()
            if not added_batch.has_column(name)
        }

    added_marks = dict.fromkeys(added_batch.names, decimal_mark) | added_batch.decimal_marks
    changes: dict[str, Any] = {
        "names": names,
        "decimal_marks": batch.decimal_marks | added_marks,
        "source_types": drop_replaced(batch.source_types) | added_batch.source_types,
        "typed_number_lines": drop_replaced(batch.typed_number_lines),
    }
    pair = BatchPair(batch, left_indices, added_batch)
    if len(batch) * len(names) > MAX_EAGER_CELL_COUNT:
        return ConcatenatedBatch.from_template(batch, pair, **changes)
    data, starts, ends = pair.materialize()
    return replace(batch, data=data, starts=starts, ends=ends, **changes)


@lru_cache(maxsize=16)
def _merge_column_names(names: ColumnNames, added_names: ColumnNames) -> tuple[ColumnNames, Array]:
    left_indices = np.setdiff1d(
        np.arange(len(names), dtype=np.int32), names.get_indices(added_names)
    )
    return intern_names((*(names[index] for index in left_indices), *added_names)), left_indices


def _compact_batch(batch: TextBatch) -> TextBatch:
    """Copy the cells of `batch` if they use under half of its buffer, as after `take`."""
    is_sparse = (
        len(batch.data) > MIN_COMPACTION_BYTES and len(batch.data) > 2 * batch.count_text_bytes()
    )
    return batch.copy_columns(batch.names) if is_sparse else batch


class ConcatenatedBatch(DeferredTextBatch[BatchPair]):
    def _materialize(self, pair: BatchPair) -> tuple[Array, Array, Array]:
        return pair.materialize()

    def _take_backing_rows(self, pair: BatchPair, rows: Array | slice) -> BatchPair:
        return BatchPair(pair.left.take(rows), pair.left_indices, pair.right.take(rows))

    def count_text_bytes(self) -> int:
        if (pair := self.backing) is None or len(pair.left_indices) < len(pair.left.names):
            return super().count_text_bytes()
        return pair.left.count_text_bytes() + pair.right.count_text_bytes()

    def group_columns_by_buffer(self, column_indices: Array) -> list[Array]:
        if (pair := self.backing) is None:
            return super().group_columns_by_buffer(column_indices)
        is_left = column_indices < len(pair.left_indices)
        left_positions, right_positions = np.flatnonzero(is_left), np.flatnonzero(~is_left)
        left_groups = pair.left.group_columns_by_buffer(
            pair.left_indices[column_indices[left_positions]]
        )
        return [
            group
            for group in (
                *(left_positions[left_group] for left_group in left_groups),
                right_positions,
            )
            if len(group)
        ]

    def select_columns(self, column_indices: Indices) -> tuple[TextBatch, Indices]:
        location = self.backing and self.backing.locate_columns(column_indices)
        return location[0].select_columns(location[1]) if location else (self, column_indices)

    def get_typed_numbers(self, column_indices: Array) -> Array | None:
        location = self.backing and self.backing.locate_columns(column_indices)
        return location[0].get_typed_numbers(location[1]) if location else None

    def get_typed_seconds(self, name: str) -> Array | None:
        location = self.backing and self.backing.locate_columns(self.get_column_indices([name]))
        return location[0].get_typed_seconds(name) if location else None
