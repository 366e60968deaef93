"""Expand a column of float lists, such as embeddings, into number columns."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.number.column import NumberColumn
from streamlearn.errors import DataError, quote
from streamlearn.io.arrow.typed_batch import create_typed_batch
from streamlearn.io.source import LazyBatch
from streamlearn.io.text.batch import SourceType, TextBatch
from streamlearn.io.text.column_concat import concat_columns
from streamlearn.io.text.names import MAX_COLUMNS
from streamlearn.options import ColumnOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.column_types import get_declared_columns
from streamlearn.schema.infer import ColumnRoles
from streamlearn.schema.schema import LIST_STATISTICS, FloatList, Preprocessing
from streamlearn.transforms.base import FitContext, Transformer

FLOAT_PATTERN = r"^(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|nan)$"


class FloatListExpander(Transformer):
    """Adds a number column for each element or statistic of the list columns `names`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._float_lists: list[FloatList] = []

    @property
    def output_names(self) -> list[str]:
        return [name for float_list in self._float_lists for name in float_list.output_names]

    def fit(self, batches: Iterator[LazyBatch], context: FitContext) -> Iterator[LazyBatch]:
        if context.schema:
            saved_lists = context.preprocessing.float_lists
            self._float_lists = [
                float_list for float_list in saved_lists if float_list.name in self.names
            ]
            return batches
        sample = context.read_sample(batches)
        self._float_lists = [_infer_float_list(sample.batches, name) for name in self.names]
        return sample.replay()

    def transform(self, batch: TextBatch) -> TextBatch:
        names = self.output_names
        columns = [
            pa.array(column)
            for float_list in self._float_lists
            for column in _expand_column(batch, float_list)
        ]
        table = pa.record_batch(columns, names)
        return concat_columns(
            batch, create_typed_batch(names, table, batch.line_numbers, batch.input), "."
        )

    def save_state(self, preprocessing: Preprocessing) -> Preprocessing:
        return replace(preprocessing, float_lists=tuple(self._float_lists))


def find_float_list_features(
    batch: TextBatch, roles: ColumnRoles, options: ColumnOptions
) -> list[str]:
    """Return the features that are float lists, unless an option makes them text or a key."""
    names = [
        name for name in roles.features if batch.source_types.get(name) is SourceType.FLOAT_LIST
    ]
    if not names or roles.keys:
        return []
    declared_columns = get_declared_columns(options, roles.names)
    return [
        name
        for name in names
        if name not in declared_columns or isinstance(declared_columns[name], NumberColumn)
    ]


def _infer_float_list(batches: Sequence[TextBatch], name: str) -> FloatList:
    lengths: set[int] = set()
    for batch in batches:
        lengths.update(
            pc.list_value_length(_split_cells(batch, name)).drop_null().unique().tolist()
        )
    is_fixed_length = len(lengths) == 1 and max(lengths) <= MAX_COLUMNS
    float_list = FloatList(name, max(lengths) if is_fixed_length else None)
    for output_name in filter(batches[0].has_column, float_list.output_names):
        raise DataError(
            f"{batches[0].input.name}: the list column {quote(name)} needs the name "
            f"{quote(output_name)}, which another column has.\nRename one of them."
        )
    return float_list


def _split_cells(batch: TextBatch, name: str) -> pa.Array:
    """Split each cell of the column `name` into a list, or null. Brackets are optional."""
    texts = batch.get_column(name)
    if (is_bracketed := pc.starts_with(texts, "[")).true_count:
        elements = pc.replace_substring_regex(pc.utf8_trim(texts, "[] \n"), r"[,\s]+", " ")
        texts = pc.if_else(is_bracketed, elements, texts)
    return pc.split_pattern(pc.if_else(pc.equal(texts, ""), None, texts), " ")


def _expand_column(batch: TextBatch, float_list: FloatList) -> Array:
    """Return `float_list`'s outputs for `batch`: (output_count, row_count), NaN if missing."""
    lists, name = _split_cells(batch, float_list.name), quote(float_list.name)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    row_indices = np.repeat(np.arange(len(batch)), lengths)
    values, is_invalid = _parse_elements(lists.flatten())
    batch.reject_rows(
        row_indices[is_invalid],
        lambda row: (
            f"column {name} holds lists of numbers, but has "
            f"{quote(batch.get_column(float_list.name)[row].as_py())}"
        ),
    )
    if (length := float_list.length) is None:
        return _compute_statistics(values, lengths)
    batch.reject_rows(
        np.flatnonzero((lengths != length) & (lengths > 0)),
        lambda row: f"column {name} holds lists of {length} numbers, but has {lengths[row]}",
    )
    columns, has_length = np.full((length, len(batch)), np.nan), lengths == length
    columns[:, has_length] = values[has_length[row_indices]].reshape(-1, length).T
    return columns


def _parse_elements(texts: pa.Array) -> tuple[Array, Array]:
    """Return `texts` as floats, with NaN for an empty text, and a mask of the invalid texts."""
    texts = pc.if_else(pc.equal(texts, ""), "nan", texts)
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.float64()).to_numpy(), np.zeros(len(texts), bool)
    is_valid = pc.match_substring_regex(texts, FLOAT_PATTERN)
    values = pc.if_else(is_valid, texts, "nan").cast(pa.float64()).to_numpy()
    return values, ~is_valid.to_numpy(zero_copy_only=False)


def _compute_statistics(values: Array, lengths: Array) -> Array:
    """Return LIST_STATISTICS for each list; `values` concatenates lists of these `lengths`."""
    columns, has_elements = np.full((len(LIST_STATISTICS), len(lengths)), np.nan), lengths > 0
    if len(values):
        ends, is_present = np.cumsum(lengths)[has_elements], ~np.isnan(values)
        starts = ends - lengths[has_elements]
        with np.errstate(all="ignore"):  # a list may have only missing elements
            sums = np.add.reduceat(np.where(is_present, values, 0), starts)
            means = sums / np.add.reduceat(is_present, starts, dtype=np.int64)
        minima, maxima = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        statistics = ends - starts, means, minima, maxima, values[starts], values[ends - 1]
        columns[:, has_elements] = statistics
    return columns
