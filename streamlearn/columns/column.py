"""The interfaces of a column type, which is a subclass of `Column` and its `ColumnEncoder`.

A cell is "unparsed" if it is not missing and its column type cannot parse it, such as `ask` among
numbers. Throughout this package, `na` is the values of the `--na` option.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import mmh3
import numpy as np
import pyarrow as pa

from streamlearn.columns.features import Features
from streamlearn.columns.lines import BytePool, VwField
from streamlearn.columns.murmur import hash_with_seeds
from streamlearn.columns.sample import ColumnSample
from streamlearn.columns.text import text
from streamlearn.file_key import FileKey
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.names import fold_name, normalize_name
from streamlearn.runtime.arithmetic import Array

ColumnType = TypeVar("ColumnType", bound="Column")
_CLASS_BY_KIND: dict[str, type["Column"]] = {}


@dataclass(frozen=True, kw_only=True)
class Column(ABC):
    """The fitted parameters of one input column. Its fields are saved in the model file."""

    name: Annotated[str, FileKey("name")]
    kind: Annotated[str, FileKey("kind")] = ""  # identifies the subclass in the model file
    # Another column's name differs only in letter case.
    has_case_sensitive_name: Annotated[bool, FileKey("has_case_sensitive_name")] = False
    # The mean squared norm of a cell's word values, or 0 if cells are not split into words.
    word_squared_norm: Annotated[float, FileKey("words")] = 0.0
    # Statistics of the training data, with which scoring detects a change of column type. First,
    # the keys of `text.CHARACTER_CLASS_PATTERNS` that every value matched.
    character_classes: Annotated[tuple[str, ...], FileKey("traits")] = ()
    # The fraction of the non-missing cells that were unparsed.
    unparsed_fraction: Annotated[float, FileKey("word_share")] = 0.0
    unparsed_count: Annotated[int, FileKey("word_count")] = 0
    # The low 16 bits of each repeated unparsed value's hash. Empty if there were more than
    # MAX_KNOWN_UNPARSED_COUNT distinct ones.
    known_unparsed_hashes: Annotated[tuple[int, ...], FileKey("known_words")] = ()
    # The number of unparsed values that occurred once, whose hashes are not saved.
    singleton_unparsed_count: Annotated[int, FileKey("single_row_word_count")] = 0

    display_name: ClassVar[str]  # as in "Read as numbers"
    option_name: ClassVar[str | None] = None  # the option that declares this column type
    encoder_class: ClassVar[type["ColumnEncoder"]]
    sort_order: ClassVar[int]  # of the column types in a schema; words must be last
    is_ordered: ClassVar[bool] = False  # whether `read_floats` returns the cells' values
    is_time: ClassVar[bool] = False
    # The index in `feature_names` of a feature that adds information to the primary one.
    secondary_feature_index: ClassVar[int | None] = None

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _CLASS_BY_KIND[cls.kind] = cls

    @staticmethod
    def get_subclass(record: dict[str, Any]) -> type["Column"]:
        """Return the column type that the "kind" key of the model file's `record` names."""
        return _CLASS_BY_KIND[record["kind"]]

    @classmethod
    def parse_option_value(
        cls, option_value: str, column_names: Sequence[str]
    ) -> tuple[str, dict[str, Any]]:
        """Split a value of the option `option_name` into column names and the fields to set."""
        return option_value, {}

    @classmethod
    @abstractmethod
    def infer_from_sample(cls, sample: ColumnSample) -> Self | None:
        """Return a fitted column if `sample` has this column type, otherwise None."""

    def fit(self, sample: ColumnSample) -> Self:
        """Return a copy fitted to `sample`, for a column whose type an option declared."""
        return self

    @cached_property
    def seed(self) -> int:
        name = normalize_name(self.name) if self.has_case_sensitive_name else fold_name(self.name)
        return mmh3.hash(name, signed=False)

    @property
    def has_many_unparsed_values(self) -> bool:
        """Whether the distinct unparsed training values exceeded the limit on saved hashes."""
        return (
            self.unparsed_count > self.singleton_unparsed_count and not self.known_unparsed_hashes
        )

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the hashed features.

        The first is the primary feature, which has a fixed value and is used in crosses. The others
        are valued features, with a value for each row.
        """
        return ("token",)

    @property
    def numeric_feature_names(self) -> tuple[str, ...]:
        """The names of the numeric features that trees split on."""
        return ()

    @property
    def feature_value(self) -> float:
        """The fixed value of the primary feature."""
        return 1.0

    @property
    def effective_feature_count(self) -> float:
        """The effective number of unit-valued features in the column's encoding."""
        return 1.0

    @property
    def is_category(self) -> bool:
        """Whether the column is categorical: one primary feature for each repeating value."""
        return False

    @property
    def is_plain(self) -> bool:
        """Whether inference with `ColumnSample.is_plain` (expressions) parses the same values."""
        return True

    @property
    def is_valid(self) -> bool:
        """Whether the fields, as loaded from a model file, are consistent."""
        return True

    @property
    def is_integer(self) -> bool:
        return False

    def can_be_identifier(self, row_count: int) -> bool:
        """Whether the column is a row identifier if no value repeats in `row_count` rows."""
        return False

    def estimate_slot_count(self, distinct_count: int) -> int:
        """Estimate the number of distinct hashes that `distinct_count` values produce."""
        return distinct_count

    def to_single_token_column(self) -> "Column":
        """Return a column that encodes each cell as one value, without splitting it."""
        return self

    def drop_scale(self) -> Self:
        """Return the column with any fitted bin edges removed."""
        return self

    def read_floats(self, batch: TextBatch, na: Sequence[str]) -> Array:
        """Parse the column in `batch` as float64 (row_count,); NaN if missing or unparsed."""
        return np.full(len(batch), np.nan)

    def compute_numeric_feature(self, values: Array) -> Array:
        """Return an ordered column's first numeric feature, for `values` from `read_floats`."""
        return values

    def read_distinct_texts(self, batch: TextBatch, na: Sequence[str]) -> tuple[pa.Array, Array]:
        """Return the distinct texts in `batch` ("" for missing) and each row's code."""
        texts, codes = text.normalize_distinct(batch.get_column(self.name))
        return text.replace_na_with_empty(texts, na), codes

    def format_value(self, value: float) -> float | str:
        """Format `value`, an element of the `read_floats` result, for a report."""
        return float(value)

    def to_sql_array(self, batch: TextBatch, na: Sequence[str]) -> pa.Array:
        """Return the column as a typed array for SQL expressions, with null for missing."""
        return text.replace_na_with_null(text.normalize_texts(batch.get_column(self.name)), na)

    def format_feature_name(
        self, feature_name: str, value: float, redact: Callable[[str], str]
    ) -> str:
        """Return the display name of `feature_name` for `value`, a `read_floats` element.

        `redact` replaces a text that may be personal data.
        """
        return f"{self.name}={redact(str(value))}"

    def map_hashes_to_words(self, batch: TextBatch, na: Sequence[str]) -> dict[int, str]:
        """Return a mapping from feature hash to word for this column in `batch`."""
        return {}


class FeatureOffsets(NamedTuple):
    """The column indices in `Features` at which one encoder's output starts."""

    primary_hash: int  # in `hashes`, of the primary features
    valued_hash: int  # in `hashes`, of the valued features
    value: int  # in `values`, of the valued features
    numeric_feature: int  # in the numeric features for trees


@dataclass
class ColumnEncoder(ABC, Generic[ColumnType]):
    """Encodes all of a schema's columns of one type in one call, for speed."""

    columns: Sequence[ColumnType]
    na: Sequence[str]
    offsets: FeatureOffsets

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def seeds(self) -> Array:
        return np.array([column.seed for column in self.columns], np.uint32)

    @cached_property
    def missing_hashes(self) -> Array:
        return hash_with_seeds("", self.seeds)

    @staticmethod
    def list_valued_features(columns: Sequence[Column]) -> list[tuple[int, str]]:
        """Return (index in `columns`, name) for each valued feature, in the order of `encode`."""
        return [
            (index, feature_name)
            for index, column in enumerate(columns)
            for feature_name in column.feature_names[1:]
        ]

    @abstractmethod
    def encode(self, batch: TextBatch, features: Features) -> Features:
        """Write these columns' features into the preallocated `features`; return `features`.

        Numeric features are written only if `features` has columns for them.
        """

    @abstractmethod
    def compute_value_keys(self, batch: TextBatch) -> tuple[Array, Array]:
        """Return a uint64 key of each cell's exact value, and a mask of the missing cells.

        Both have shape (row_count, column_count).
        """

    def build_vw_fields(
        self, batch: TextBatch, pool: BytePool, raw_numbers: bool
    ) -> list[list[VwField]]:
        """Return each column's Vowpal Wabbit fields for `batch`. Requires `Column.is_plain`."""
        raise NotImplementedError
