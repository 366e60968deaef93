"""The schema: how each column is read. Models store it, so scoring matches training."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from streamlearn.columns.column import Column
from streamlearn.columns.registry import get_sort_order
from streamlearn.errors import quote
from streamlearn.file_key import FileKey
from streamlearn.io.text.names import MAX_COLUMNS, get_name_key
from streamlearn.schema.date_derivations import DateDerivation, check_date_derivations
from streamlearn.schema.grouping import Grouping
from streamlearn.schema.layout import FeatureLayout
from streamlearn.schema.time_axis import TimeAxis

# The results of --where and --holdout-where, under names that no header can have.
FILTER_COLUMN, HOLDOUT_COLUMN = "\2wanted", "\2held out"
LIST_STATISTICS = ("length", "mean", "min", "max", "first", "last")


@dataclass(frozen=True)
class Derivation:
    """A derived column or a condition, as a SQL expression over one row."""

    name: Annotated[str, FileKey("name")]
    sql: Annotated[str, FileKey("sql")]
    input_names: Annotated[tuple[str, ...], FileKey("uses")]


@dataclass(frozen=True)
class Join:
    left_key: Annotated[str, FileKey("key")]
    right_key: Annotated[str, FileKey("their_key")]
    file_name: Annotated[str, FileKey("file")]  # without its directory, for messages only
    # Maps a name in the joined table to its name in the batch.
    columns: Annotated[dict[str, str], FileKey("columns")]


@dataclass(frozen=True)
class FloatList:
    """A column of float lists, which becomes a number column for each element or statistic."""

    name: Annotated[str, FileKey("name")]
    length: Annotated[int | None, FileKey("length")]  # None if the lists differ in length

    @cached_property
    def output_names(self) -> list[str]:
        suffixes = LIST_STATISTICS if self.length is None else range(self.length)
        return [f"{self.name}[{suffix}]" for suffix in suffixes]


@dataclass(frozen=True)
class Preprocessing:
    """The saved state of the transformers that turn an input's columns into the model's."""

    joins: Annotated[tuple[Join, ...], FileKey("joins")] = ()
    derivations: Annotated[tuple[Derivation, ...], FileKey("derivations")] = ()
    # The types of the input columns that expressions read.
    sources: Annotated[tuple[Column, ...], FileKey("sources")] = ()
    na: Annotated[tuple[str, ...], FileKey("na")] = ()
    # The training decimal mark: the fallback for an input in which none is detected.
    decimal_mark: Annotated[str, FileKey("decimal_mark")] = ""
    # Folded. Training had each of these names in several letter cases, as distinct columns.
    case_sensitive_names: Annotated[tuple[str, ...], FileKey("case_sensitive_names")] = ()
    # Expanded after the derivations.
    float_lists: Annotated[tuple[FloatList, ...], FileKey("float_lists")] = ()
    # Computed last, in order.
    date_derivations: Annotated[tuple[DateDerivation, ...], FileKey("date_derivations")] = ()
    # The types of the columns that `date_derivations` read, other than their own outputs.
    date_sources: Annotated[tuple[Column, ...], FileKey("date_sources")] = ()
    # These three are true only for a model that was first saved in format 1 or 2.
    # Typed values are formatted as text by the legacy rules of `io.arrow.formatting`.
    uses_legacy_text: Annotated[bool, FileKey("uses_legacy_text")] = False
    # Expressions get whole seconds and no leading zeros.
    uses_legacy_sql_values: Annotated[bool, FileKey("uses_legacy_sql_values")] = False
    allows_hash_function: Annotated[bool, FileKey("allows_hash_function")] = False

    def get_key(self, name: str) -> str:
        return get_name_key(name, self.case_sensitive_names)

    def get_float_lists(self, names: list[str]) -> list[FloatList]:
        """Return the float lists that have an output among `names`."""
        name_set = set(names)
        return [
            float_list
            for float_list in self.float_lists
            if not name_set.isdisjoint(float_list.output_names)
        ]

    def resolve_date_derivations(self, names: list[str]) -> tuple[list[DateDerivation], list[str]]:
        """Return the date derivations, in order, and the other columns that `names` depend on."""
        derivations = []
        for derivation in reversed(self.date_derivations):
            key = self.get_key(derivation.name)
            other_names = [name for name in names if self.get_key(name) != key]
            if len(other_names) < len(names):
                derivations.append(derivation)
                names = [*other_names, *derivation.input_names]
        return derivations[::-1], names

    def resolve_dependencies(self, names: list[str]) -> tuple[list[Derivation], list[str]]:
        """Return the derivations, in order, and the input columns that `names` depend on."""
        names = self.resolve_date_derivations(names)[1]
        for float_list in self.get_float_lists(names):
            output_names = set(float_list.output_names)
            names = [float_list.name if name in output_names else name for name in names]
        required_names, derivations = {self.get_key(name): name for name in names}, []
        for derivation in reversed(self.derivations):
            if required_names.pop(self.get_key(derivation.name), None) is not None:
                derivations.append(derivation)
                required_names |= {self.get_key(name): name for name in derivation.input_names}
        return derivations[::-1], list(required_names.values())


@dataclass(frozen=True)
class Schema:
    columns: Annotated[tuple[Column, ...], FileKey("columns")]
    preprocessing: Annotated[Preprocessing, FileKey("preparation")] = Preprocessing()
    # Indices into `columns`.
    crosses: Annotated[tuple[tuple[int, ...], ...], FileKey("crosses")] = ()
    # Indices into `columns`, for each key of the counts model.
    keys: Annotated[tuple[tuple[int, ...], ...], FileKey("keys")] = ()
    namespaces: Annotated[tuple[tuple[str, tuple[int, ...]], ...], FileKey("namespaces")] = ()
    weight: Annotated[str | None, FileKey("weight")] = None
    mean_weight: Annotated[float, FileKey("mean_weight")] = 1.0
    # Maps each excluded column's name to the reason.
    exclusion_reasons: Annotated[dict[str, str], FileKey("left_out")] = field(default_factory=dict)
    likely_identifiers: Annotated[tuple[str, ...], FileKey("likely_identifiers")] = ()
    time_axis: Annotated[TimeAxis | None, FileKey("time")] = None
    grouping: Annotated[Grouping | None, FileKey("group")] = None

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def layout(self) -> FeatureLayout:
        return FeatureLayout.from_columns(self.columns, self.preprocessing.na)

    @property
    def field_values(self) -> list[float]:
        """The feature value of each field of the layout."""
        return [column.feature_value for column in self.columns[: self.layout.field_count]]

    @property
    def features_per_row(self) -> float:
        cross_count = sum(
            math.prod(self.columns[index].word_squared_norm or 1 for index in cross)
            for cross in self.crosses
        )
        return 1 + sum(column.effective_feature_count for column in self.columns) + cross_count

    def validate(self) -> None:
        """Raise ValueError if a loaded schema is inconsistent: kernels do not check bounds."""
        if not self.columns:
            raise ValueError("its schema has no columns")
        for column in self.columns:
            if not column.is_valid:
                raise ValueError(f"its schema has invalid parameters for {quote(column.name)}")
        sort_orders = list(map(get_sort_order, self.columns))
        if sort_orders != sorted(sort_orders):
            raise ValueError("its schema's columns are not sorted by type")
        for indices in (*self.crosses, *self.keys, *(members for _, members in self.namespaces)):
            if not (indices and 0 <= min(indices) <= max(indices) < len(self.columns)):
                raise ValueError(
                    f"its schema has the column indices {indices!r:.60}; expected one or more, "
                    f"from 0 to {len(self.columns) - 1}"
                )
        for cross in self.crosses:
            if len(cross) not in (2, 3):
                raise ValueError(f"its schema has a cross of {len(cross)} columns; expected 2 or 3")
        check_date_derivations(self.preprocessing.date_derivations, self.preprocessing.date_sources)
        for float_list in self.preprocessing.float_lists:
            if float_list.length is not None and not 0 < float_list.length <= MAX_COLUMNS:
                raise ValueError(
                    f"its list column {quote(float_list.name)} has length {float_list.length}; "
                    f"expected 1 to {MAX_COLUMNS:,}"
                )
