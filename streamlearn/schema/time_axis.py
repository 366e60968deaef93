"""The definition of the timestamp column."""

from dataclasses import dataclass
from typing import Annotated

from streamlearn.columns.column import Column
from streamlearn.file_key import FileKey


@dataclass(frozen=True)
class TimeAxis:
    """The timestamp `column`, parsed by `read_floats`. It is a feature unless set by --time."""

    column: Annotated[Column, FileKey("column")]
    # The training period, rounded outwards. It is None until all rows have been read.
    period: Annotated[tuple[float, float] | None, FileKey("period")] = None
