"""Distinguish columns whose names differ only in letter case."""

from collections.abc import Iterator
from dataclasses import replace

from streamlearn.errors import DataError, quote
from streamlearn.io.source import LazyBatch
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.names import fold_name, get_name_key
from streamlearn.schema.schema import Preprocessing
from streamlearn.transforms.base import FitContext, Transformer, peek_batch


class LetterCaseValidator(Transformer):
    """Rejects a batch in which a column `b` would be read in place of an absent column `B`."""

    def __init__(self) -> None:
        self._case_sensitive_names: tuple[str, ...] = ()  # folded
        self._exact_names: list[str] = []

    def fit(self, batches: Iterator[LazyBatch], context: FitContext) -> Iterator[LazyBatch]:
        if context.schema:
            names = context.input_names
            self._case_sensitive_names = context.preprocessing.case_sensitive_names
        else:
            first_batch, batches = peek_batch(batches)
            names = first_batch.names
            self._case_sensitive_names = tuple(sorted(first_batch.names.case_sensitive_names))
        self._exact_names = [
            name for name in names if fold_name(name) in self._case_sensitive_names
        ]
        return batches

    def transform(self, batch: TextBatch) -> TextBatch:
        for name in self._exact_names:
            index = batch.names.get_index(name)
            if index >= 0 and self._get_key(batch.names[index]) != self._get_key(name):
                raise DataError(
                    f"{batch.input.name}: there is no column {quote(name)}, only "
                    f"{quote(batch.names[index])}.\nLetter case counts in this name, because the "
                    "training data has it in several cases. Add or rename the column."
                )
        return batch

    def save_state(self, preprocessing: Preprocessing) -> Preprocessing:
        return replace(preprocessing, case_sensitive_names=self._case_sensitive_names)

    def _get_key(self, name: str) -> str:
        return get_name_key(name, self._case_sensitive_names)
