"""The registry of source types, and the creation of a DataSource for each input."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias, cast

from streamlearn.errors import UsageError
from streamlearn.io.arrow.tables import ArrowStream, Row
from streamlearn.io.sources.base import DataSource
from streamlearn.io.sources.files import FileSource
from streamlearn.io.sources.rows import RowSource
from streamlearn.io.sources.stream import StreamSource
from streamlearn.io.sources.table import TableSource
from streamlearn.io.streams import FileInput

InputLike: TypeAlias = FileInput | ArrowStream | Iterable[Row] | DataSource
SourceLike: TypeAlias = InputLike | Sequence[InputLike]

# The first class whose `can_read` accepts an input reads it.
SOURCE_TYPES: tuple[type[DataSource], ...] = (FileSource, TableSource, StreamSource, RowSource)


def list_inputs(source: SourceLike) -> list[InputLike]:
    """Return the items of a list or tuple of inputs. A list of dicts is a single input."""
    if isinstance(source, list | tuple) and not (source and isinstance(source[0], Mapping)):
        if not source:
            raise UsageError("the list of inputs is empty.")
        return list(source)
    return [cast(InputLike, source)]


def create_source(value: InputLike) -> DataSource:
    if isinstance(value, DataSource):
        return value
    source_type = next(source_type for source_type in SOURCE_TYPES if source_type.can_read(value))
    return cast(Callable[[InputLike], DataSource], source_type)(value)
