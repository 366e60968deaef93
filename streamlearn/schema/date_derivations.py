"""The saved definitions of the columns that are derived from dates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from streamlearn.columns.column import Column
from streamlearn.errors import quote
from streamlearn.file_key import FileKey

# The operations. Their inputs are: year, month and optionally day; two dates; and one date.
ASSEMBLE, DIFFERENCE, ISO_WEEK = "assemble", "difference", "iso_week"
INPUT_COUNTS = {ASSEMBLE: (2, 3), DIFFERENCE: (2,), ISO_WEEK: (1,)}


@dataclass(frozen=True)
class DateDerivation:
    name: Annotated[str, FileKey("name")]
    operation: Annotated[str, FileKey("operation")]
    input_names: Annotated[tuple[str, ...], FileKey("inputs")]


def check_date_derivations(
    derivations: Sequence[DateDerivation], sources: Sequence[Column]
) -> None:
    """Raise ValueError if one of the loaded `derivations` cannot be computed from `sources`."""
    source_names = {source.name for source in sources}
    date_names = {source.name for source in sources if source.is_time}
    for derivation in derivations:
        valid_names = source_names if derivation.operation == ASSEMBLE else date_names
        valid_counts = INPUT_COUNTS.get(derivation.operation, ())
        names = derivation.input_names
        if len(names) not in valid_counts or not valid_names.issuperset(names):
            raise ValueError(
                f"its derived column {quote(derivation.name)} has the invalid operation "
                f"{quote(derivation.operation)} or the invalid inputs {names!r:.80}"
            )
        if derivation.operation == ASSEMBLE:
            date_names.add(derivation.name)
