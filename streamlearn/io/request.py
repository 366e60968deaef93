"""The arguments and results that all data sources share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamlearn.io.column_union import ConstantColumns
from streamlearn.io.text.batch import InputContext, SourceType
from streamlearn.io.text.names import ColumnNames
from streamlearn.options import InputOptions
from streamlearn.runtime.progress import ReadMonitor

# Maps the columns that a partition stores to the constant columns to append to it.
ConstantResolver = Callable[[ColumnNames], ConstantColumns]


class Header(NamedTuple):
    names: ColumnNames
    source_types: dict[str, SourceType]  # by column name, where the partition declares one


@dataclass(frozen=True)
class ReadRequest:
    """The parameters of one read, which are the same for all its partitions."""

    options: InputOptions
    expected_columns: Sequence[str]  # the names that identify a header
    monitor: ReadMonitor
    skip_bad_rows: bool
    has_only_paths: bool = False
    requires_caller_thread: bool = False

    def create_context(self, name: str, location_unit: str = "line") -> InputContext:
        return InputContext(
            name,
            skip_bad_rows=self.skip_bad_rows,
            keeps_empty_rows=self.options.keeps_empty_rows,
            has_only_paths=self.has_only_paths,
            requires_caller_thread=self.requires_caller_thread,
            location_unit=location_unit,
        )
