"""Encode cells as Vowpal Wabbit text. The text depends only on the value and the column type."""

from collections.abc import Sequence
from typing import NamedTuple

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.features import RowIndexer
from streamlearn.columns.lines import BytePool, VwField, escape_name, escape_texts
from streamlearn.errors import DataError
from streamlearn.io.arrow.formatting import format_as_text
from streamlearn.io.text.batch import PADDING_BYTES, TextBatch, get_string_buffers, get_string_bytes
from streamlearn.learners.vowpal_wabbit.kernels import write_lines
from streamlearn.learners.vowpal_wabbit.namespaces import assign_namespaces
from streamlearn.runtime.arithmetic import Array, lengths_to_offsets
from streamlearn.schema.schema import Schema


class Lines(NamedTuple):
    """Rows of text without labels. This engine uses them instead of hashed `Features`."""

    texts: pa.Array

    @classmethod
    def concat(cls, batches: Sequence["Lines"]) -> "Lines":
        return cls(pa.concat_arrays([batch.texts for batch in batches]))

    @property
    def row_count(self) -> int:
        return len(self.texts)

    def compute_row_bytes(self) -> Array:
        return np.diff(get_string_buffers(self.texts)[0])

    def compute_fingerprints(self) -> Array:
        texts = self.texts.to_numpy(zero_copy_only=False)
        return np.fromiter(map(mmh3.hash, texts), np.int64, self.row_count).view(np.uint64)

    def take(self, rows: RowIndexer) -> "Lines":
        return Lines(self.texts[rows] if isinstance(rows, slice) else self.texts.take(rows))

    def get_arrays_with_offsets(self, row_offsets: Array) -> list[tuple[Array, Array]]:
        offsets, data = get_string_buffers(self.texts)
        return [(np.diff(offsets), row_offsets), (data, offsets[row_offsets])]

    @classmethod
    def from_arrays(cls, arrays: Sequence[Array]) -> "Lines":
        lengths, data = arrays
        offsets = pa.py_buffer(lengths_to_offsets(lengths).astype(np.int32))
        return cls(pa.StringArray.from_buffers(len(lengths), offsets, pa.py_buffer(data)))

    def format_with_labels(
        self, labels: pa.Array, weights: Array | None = None, tags: pa.Array | None = None
    ) -> memoryview:
        """Return complete lines. Vowpal Wabbit does not train on a row whose label is empty."""
        parts = [labels]
        if weights is not None:
            importances = pc.binary_join_element_wise(format_as_text(pa.array(weights)), "", " ")
            parts.append(pc.if_else(pc.equal(labels, ""), "", importances))
        if tags is not None:
            parts += ["'", escape_texts(tags)]
        return get_string_bytes(pc.binary_join_element_wise(*parts, self.texts, ""))


class LineEncoder:
    def __init__(self, schema: Schema, raw_numbers: bool = False) -> None:
        self.column_encoders, self.raw_numbers = schema.layout.encoders, raw_numbers
        self.layout = assign_namespaces(schema)

    def encode(self, cells: TextBatch) -> Lines:
        pool, fields_by_column = BytePool(cells), []
        for column_encoder in self.column_encoders:
            fields_by_column += column_encoder.build_vw_fields(cells, pool, self.raw_numbers)
        empty_spans, fields = np.zeros(len(cells), np.int32), list[VwField]()
        for name, column_indices in self.layout.namespaces.items():
            fields.append(
                (f"{' ' if fields else ''}|{escape_name(name)}", empty_spans, empty_spans)
            )
            fields += [
                field for column_index in column_indices for field in fields_by_column[column_index]
            ]
        prefixes, starts, ends = zip(*fields, ("\n", empty_spans, empty_spans), strict=True)
        prefix_offsets, _ = pool.add_texts(pa.array([*prefixes, "\0" * PADDING_BYTES]))
        spans = np.stack(starts), np.stack(ends)
        size_bytes = (
            int((spans[1] - spans[0]).sum(dtype=np.int64))
            + len(cells) * int(prefix_offsets[-1] - prefix_offsets[0])
            + PADDING_BYTES
        )
        if size_bytes >= 2**31:
            raise DataError(
                f"{cells.format_location(0)}: the column names are too long to repeat in each row."
            )
        out, offsets = np.empty(size_bytes, np.uint8), np.empty(len(cells) + 1, np.int32)
        write_lines(np.concatenate(pool.chunks), prefix_offsets, *spans, out, offsets)
        return Lines(
            pa.StringArray.from_buffers(len(cells), pa.py_buffer(offsets), pa.py_buffer(out))
        )
