"""`LazyBatch`, an unparsed batch that any thread can parse, and `map_batches`."""

import itertools
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from streamlearn.io.column_union import ConstantColumns, append_to_text_batch, split_text_batch
from streamlearn.io.text.batch import InputContext, TextBatch
from streamlearn.runtime.threads import parallel_map_ordered

Result = TypeVar("Result")


class LazyBatch(NamedTuple):
    parse: Callable[[], TextBatch]
    input: InputContext
    is_first_batch: bool  # of its partition

    @classmethod
    def from_batch(cls, batch: TextBatch) -> "LazyBatch":
        return cls(lambda: batch, batch.input, batch.is_first_batch)

    @classmethod
    def from_parser(
        cls, parse: Callable[[], TextBatch], context: InputContext, is_first_batch: bool
    ) -> "LazyBatch":
        """Return a LazyBatch that calls `parse` and sets `is_first_batch` on the result."""

        def parse_and_mark() -> TextBatch:
            batch = parse()
            batch.is_first_batch = is_first_batch
            return batch

        return cls(parse_and_mark, context, is_first_batch)

    def map(self, transform: Callable[[TextBatch], TextBatch]) -> "LazyBatch":
        return self._replace(parse=lambda: transform(self.parse()))


def map_batches(
    function: Callable[[TextBatch], Result], batches: Iterator[LazyBatch], thread_count: int | None
) -> Generator[Result, None, None]:
    """Parse `batches` and apply `function` on threads, and yield the results in order.

    A partition's first batch is a barrier, because it sets the context's `detected_formats`.
    """
    if first_batch := next(batches, None):
        yield from parallel_map_ordered(
            lambda batch: function(batch.parse()),
            itertools.chain([first_batch], batches),
            1 if first_batch.input.requires_caller_thread else thread_count,
            is_barrier=lambda batch: batch.is_first_batch,
        )


def append_constants(
    batch: LazyBatch, column_count: int, constants: ConstantColumns
) -> Iterator[LazyBatch]:
    """Yield `batch` with `constants` appended, in slices if they outnumber `column_count`."""
    if not constants:
        yield batch
        return
    append = partial(append_to_text_batch, constants=constants)
    if len(constants) <= column_count:
        yield batch.map(append)
    else:
        for sliced_batch in split_text_batch(batch.parse(), len(constants)):
            yield LazyBatch.from_batch(sliced_batch).map(append)
