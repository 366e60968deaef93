"""Split texts into words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.text.text import is_in, normalize_texts
from streamlearn.columns.words.normalization import normalize_free_text
from streamlearn.columns.words.normalization_kernel import normalize_free_text_column
from streamlearn.columns.words.split_kernel import find_words
from streamlearn.io.text.batch import InputContext, TextBatch, concat_with_padding
from streamlearn.io.text.names import ColumnNames
from streamlearn.runtime.arithmetic import Array, find_unique_sorted
from streamlearn.runtime.engine import are_kernels_enabled

MAX_SQUARED_NORM = 8  # each word has the value 1, until a cell's squared norm reaches this
WORD_COLUMN_NAMES = ColumnNames(["word"])
PUNCTUATION = ""  # the `separator` of free text: split at spaces and punctuation


class WordSpans(NamedTuple):
    """The concatenated words of several texts. A missing text has one empty word."""

    batch: TextBatch  # one column, with a row for each word
    counts: Array  # the number of words in each text

    def to_texts(self) -> pa.Array:
        return self.batch.stack_columns(0)


def split_words(batch: TextBatch, name: str, na: Sequence[str], separator: str = " ") -> WordSpans:
    """Split the column `name`. `separator` is " ", PUNCTUATION, or the delimiter of a list."""
    if are_kernels_enabled() and separator in (" ", PUNCTUATION):
        prepare_spans = _trim_spans if separator == " " else normalize_free_text_column
        data, text_starts, text_ends = prepare_spans(batch, name)
        if na:
            text_ends = np.where(
                is_in(normalize_texts(batch.get_column(name)), na), text_starts, text_ends
            )
        return _create_word_spans(data, *find_words(data, text_starts, text_ends), batch.input)
    texts = pc.utf8_trim_whitespace(batch.get_column(name))
    if na:
        texts = pc.if_else(is_in(normalize_texts(texts), na), "", texts)
    if separator == PUNCTUATION:
        texts = normalize_free_text(texts)
    elif separator != " ":
        return _split_list_items(texts, separator, batch.input)
    offsets, data = concat_with_padding(pc.binary_join_element_wise(texts, "", " "))
    return _create_word_spans(data, *_find_space_terminated_words(offsets, data), batch.input)


def _create_word_spans(
    data: Array, starts: Array, ends: Array, counts: Array, input_context: InputContext
) -> WordSpans:
    line_numbers = np.broadcast_to(0, len(starts))
    return WordSpans(
        TextBatch(
            WORD_COLUMN_NAMES, data, starts[:, None], ends[:, None], line_numbers, input_context
        ),
        counts,
    )


def _trim_spans(batch: TextBatch, name: str) -> tuple[Array, Array, Array]:
    """Return the batch's bytes, and the trimmed start and end of each cell of the column `name`."""
    batch, column_index = batch.select_columns(batch.get_column_indices([name])[0])
    text_starts = batch.starts[:, column_index].copy()
    text_ends = batch.ends[:, column_index].copy()
    end_bytes = batch.data[[text_starts, text_ends - 1]].view(np.int8)  # non-ASCII is negative
    if len(untrimmed_rows := np.flatnonzero(end_bytes.min(axis=0) <= ord(" "))):
        texts = pc.utf8_ltrim_whitespace(
            batch.gather_spans(text_starts[untrimmed_rows], text_ends[untrimmed_rows])
        )
        text_starts[untrimmed_rows] = text_ends[untrimmed_rows] - pc.binary_length(texts).to_numpy()
        text_ends[untrimmed_rows] = (
            text_starts[untrimmed_rows]
            + pc.binary_length(pc.utf8_rtrim_whitespace(texts)).to_numpy()
        )
    return batch.data, text_starts, text_ends


def _split_list_items(texts: pa.Array, separator: str, input_context: InputContext) -> WordSpans:
    """Split the list-valued `texts`, such as `a|b` and `['a', 'b']`, at `separator`."""
    lists = pc.split_pattern(pc.utf8_trim(texts, f"[]{{}} {separator}"), separator)
    offsets, data = concat_with_padding(pc.utf8_trim(lists.flatten(), " \"'"))
    return _create_word_spans(
        data, offsets[:-1], offsets[1:], np.diff(lists.offsets.to_numpy()), input_context
    )


def _find_space_terminated_words(offsets: Array, data: Array) -> tuple[Array, Array, Array]:
    """Return word starts, ends and per-text counts for space-terminated texts in `data`.

    This is the reference implementation of `find_words`.
    """
    ends = np.flatnonzero(data[: offsets[-1]] <= ord(" ")).astype(np.int32)
    starts = np.append(np.int32(0), ends + 1)[:-1]
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(np.searchsorted(ends, offsets)))
    is_word = (starts < ends) | (np.diff(offsets)[rows] == 1)
    return starts[is_word], ends[is_word], np.bincount(rows[is_word], minlength=len(offsets) - 1)


def sort_distinct_words(counts: Array, codes: Array) -> tuple[Array, Array]:
    """Return each text's number of distinct `codes`, and those codes, sorted within each text."""
    halves = np.empty((len(codes), 2), np.uint32)
    halves[:, 0], halves[:, 1] = codes, np.repeat(np.arange(len(counts), dtype=np.uint32), counts)
    pairs = find_unique_sorted(halves.view(np.int64))
    counts = np.diff(np.searchsorted(pairs, np.arange(len(counts) + 1) << 32))
    return counts.astype(np.int32), pairs.astype(np.uint32)


def compute_word_values(counts: Array) -> Array:
    """Return the float32 value of each word of a text, for texts with `counts` distinct words."""
    return np.sqrt(MAX_SQUARED_NORM / np.maximum(counts, MAX_SQUARED_NORM)).astype(np.float32)
