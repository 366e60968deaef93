"""The definition of row groups: rows of the same entity, such as a customer or patient."""

from dataclasses import dataclass
from typing import Annotated

from streamlearn.file_key import FileKey

MAX_DESCRIBED_NAME_COUNT = 4


@dataclass(frozen=True)
class Grouping:
    """Rows are grouped by `column_name` if set, else by `key_names`, else into runs."""

    # The column that identifies a group, which may be ignored. None if the input has none.
    column_name: Annotated[str | None, FileKey("column")]
    # The features whose values together identify a row's group when it is scored, if any do.
    key_names: Annotated[tuple[str, ...], FileKey("key")] = ()
    # Whether the rows of a group have similar labels.
    shares_label: Annotated[bool, FileKey("shares_label")] = False
    # The features that delimit runs of adjacent rows. Without `run_scales`, a run ends where any
    # of them changes.
    run_names: Annotated[tuple[str, ...], FileKey("run_columns")] = ()
    # With a scale for each of `run_names`, a run ends where a row's scaled distance from the
    # preceding rows exceeds `run_threshold`.
    run_scales: Annotated[tuple[float, ...], FileKey("run_scales")] = ()
    run_threshold: Annotated[float, FileKey("run_threshold")] = 0.0

    def __post_init__(self) -> None:
        if not self.input_names:
            raise ValueError("its grouping has no columns")
        scales = self.run_scales
        if scales and (len(scales) != len(self.run_names) or min(scales) <= 0):
            raise ValueError("its grouping needs one positive scale for each run column")

    @property
    def input_names(self) -> tuple[str, ...]:
        """The columns from which the group IDs of training rows are computed."""
        return (self.column_name,) if self.column_name else self.key_names or self.run_names

    @property
    def description(self) -> str:
        """A description of the grouping key, for the summary."""
        if self.run_scales:
            return "adjacent similar rows"
        names = list(self.input_names)
        if len(names) > MAX_DESCRIBED_NAME_COUNT:
            shown_count = MAX_DESCRIBED_NAME_COUNT - 1
            names[shown_count:] = [f"{len(names) - shown_count} more columns"]
        return " + ".join(names)
