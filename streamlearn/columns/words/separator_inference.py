"""Distinguish lists and free text from categorical text.

Splitting is useful if the words repeat across rows and the complete values do not.
"""

import numpy as np
import pyarrow as pa

from streamlearn.columns.sample import ColumnSample
from streamlearn.columns.text.text import match_regex
from streamlearn.columns.words.normalization import UNSPACED_SCRIPT_PATTERN
from streamlearn.columns.words.words import PUNCTUATION, split_words
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array

MAX_SAMPLE_TEXT_COUNT = 1000
MAX_CATEGORY_COUNT = 30  # a column with no more distinct values than this is categorical


def infer_separator(sample: ColumnSample) -> str | None:
    """Return the `separator` for `split_words`, or None if the cells should not be split."""
    if not match_regex(sample.probe_texts, rf"[ |;,\[{{]|{UNSPACED_SCRIPT_PATTERN}").any():
        return None
    texts, counts = sample.value_counts
    has_high_cardinality = len(texts) > MAX_CATEGORY_COUNT and 5 * len(texts) > counts.sum()
    texts = texts[:MAX_SAMPLE_TEXT_COUNT]
    batch = TextBatch.from_texts([sample.name], [texts], np.arange(len(texts)), sample.batch.input)

    def count_words(separator: str) -> tuple[int, Array]:
        """Return the total number of words, and the frequency of each distinct word."""
        words = split_words(batch, sample.name, (), separator).to_texts()
        return len(words), words.value_counts().field("counts").to_numpy()

    if match_regex(texts, r"^\[.*\]$|^\{[^:]*\}$").mean() > 0.9 and len(texts) > 2:
        return ","
    for separator in "|;," if len(texts) > MAX_CATEGORY_COUNT else "|;":  # names have commas too
        is_frequent = match_regex(texts, rf"\{separator}").mean() > 0.3
        if is_frequent and len(count_words(separator)[1]) < 0.8 * len(texts):
            return separator
    if has_high_cardinality and match_regex(texts, rf" |{UNSPACED_SCRIPT_PATTERN}").mean() > 0.5:
        word_count, frequencies = count_words(PUNCTUATION)
        if word_count >= 2.5 * len(texts) and frequencies[frequencies > 1].sum() > 0.3 * word_count:
            return PUNCTUATION
    if has_high_cardinality and _is_short_list_column(texts):
        return " "
    return None


def _is_short_list_column(texts: pa.Array) -> bool:
    """Whether `texts` are space-separated lists.

    In lists, unlike in personal names, the same items occur in both the first and last position.
    """
    lists = [items for text in texts.to_pylist() if len(items := text.split()) > 1]
    first_items, last_items = {items[0] for items in lists}, {items[-1] for items in lists}
    has_overlap = len(first_items & last_items) > 0.25 * len(first_items | last_items)
    return len(lists) > 0.3 * len(texts) and has_overlap
