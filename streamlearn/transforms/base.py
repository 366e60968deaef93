"""The interface of the transformers that map input columns to model columns."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamlearn.io.source import LazyBatch
from streamlearn.io.text.batch import TextBatch
from streamlearn.schema.inference_sample import InferenceSample, read_inference_sample
from streamlearn.schema.schema import Preprocessing, Schema


class FitContext(NamedTuple):
    """The pipeline state that is passed to `Transformer.fit`."""

    schema: Schema | None  # of the model to reproduce; None while a new schema is inferred
    preprocessing: Preprocessing  # the model's, or else what the earlier transformers saved
    input_names: Sequence[str]  # the columns that the outputs need, before any derivation
    max_sample_row_count: int | None
    thread_count: int | None

    def read_sample(self, batches: Iterator[LazyBatch]) -> InferenceSample:
        """Read the first rows, with all columns. The result's `replay()` replaces `batches`."""
        return read_inference_sample(
            batches, lambda batch: batch.names, self.max_sample_row_count, self.thread_count
        )


class Transformer(ABC):
    """One step of a pipeline, which adds columns to a batch, drops rows or validates it."""

    def fit(self, batches: Iterator[LazyBatch], context: FitContext) -> Iterator[LazyBatch]:
        """Prepare `transform`, once, from the start of the pipeline's first source.

        `batches` are the output of the earlier transformers. Return the same batches, including
        those that were consumed. With `context.schema`, saved state overrides inferred state.
        """
        return batches

    @abstractmethod
    def transform(self, batch: TextBatch) -> TextBatch:
        """Return the transformed `batch`. Threads call this concurrently, in any order."""

    def save_state(self, preprocessing: Preprocessing) -> Preprocessing:
        """Return `preprocessing` updated with the fitted state, for the model file."""
        return preprocessing


def peek_batch(batches: Iterator[LazyBatch]) -> tuple[TextBatch, Iterator[LazyBatch]]:
    """Return the first of `batches`, parsed, and an iterator over all of `batches`."""
    first_batch = next(batches).parse()
    return first_batch, itertools.chain([LazyBatch.from_batch(first_batch)], batches)
