"""Numeric columns: a bin and a rank, and a token for integers or repeated values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.column import Column, ColumnEncoder
from streamlearn.columns.features import Features
from streamlearn.columns.lines import (
    BytePool,
    VwField,
)
from streamlearn.columns.murmur import hash_number
from streamlearn.columns.number import durations, numbers, scale_free
from streamlearn.columns.number.inference import infer_unit, is_code_column
from streamlearn.columns.number.integer_table import IntegerFeatureTable
from streamlearn.columns.number.output import NumberOutput
from streamlearn.columns.number.scale_kernel import fill_number_features
from streamlearn.columns.number.scaled import ScaledColumn
from streamlearn.columns.number.scales import (
    MAX_KNOT_COUNT,
    Scales,
    compute_knot_positions,
    compute_token_features,
    exceeds_float32,
)
from streamlearn.columns.number.sentinels import find_outliers, find_sentinels, propagate_sentinels
from streamlearn.columns.number.syntax import (
    NumberSyntax,
    parse_numbers,
)
from streamlearn.columns.number.vw_fields import build_number_fields
from streamlearn.columns.sample import ColumnSample
from streamlearn.columns.text import text
from streamlearn.columns.values import INFINITY, ParsedValues
from streamlearn.file_key import FileKey
from streamlearn.io.arrow.formatting import format_as_text
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, find_unique_sorted
from streamlearn.runtime.engine import are_kernels_enabled

MAX_FRACTIONAL_CATEGORY_COUNT = 64
FLOAT32_MAX = float(np.finfo(np.float32).max)


class NumberEncoder(ColumnEncoder["NumberColumn"]):
    @staticmethod
    def list_valued_features(columns: Sequence[Column]) -> list[tuple[int, str]]:
        """List all secondary features and then all ranks, so that kernels write contiguously."""
        return [
            (index, column.feature_names[i]) for i in (1, 2) for index, column in enumerate(columns)
        ]

    @cached_property
    def scales(self) -> Scales:
        return Scales.from_columns(self.columns)

    @cached_property
    def integer_table(self) -> IntegerFeatureTable:
        return IntegerFeatureTable.from_scales(
            [column.is_integral for column in self.columns], self.scales
        )

    @cached_property
    def origins(self) -> Array:
        return np.array([column.origin for column in self.columns])

    @cached_property
    def syntaxes(self) -> list[NumberSyntax]:
        return [column.syntax for column in self.columns]

    @cached_property
    def sentinels(self) -> tuple[Array, Array]:
        """The column index and the value of each sentinel, as two arrays of equal length."""
        column_indices, values = np.reshape(propagate_sentinels(self.columns), (-1, 2)).T
        return column_indices.astype(np.intp), values

    @cached_property
    def transformed_indices(self) -> list[int]:
        """The indices of the columns whose numeric feature is clipped or mapped to knots."""
        return [
            index
            for index, column in enumerate(self.columns)
            if (column.needs_float64 or column.has_outliers) and len(column.knots) > 1
        ]

    @cached_property
    def scale_free_indices(self) -> Array:
        return np.flatnonzero([column.is_scale_free for column in self.columns])

    @cached_property
    def scale_free_constants(self) -> Array:
        """Each scale-free column's only value in the inference sample, or NaN if it had none."""
        return np.array(
            [next(iter(self.columns[index].knots), np.nan) for index in self.scale_free_indices]
        )

    def read_values(self, batch: TextBatch) -> ParsedValues:
        return numbers.read_numbers(batch, self.names, self.na, self.syntaxes)

    def encode(self, batch: TextBatch, features: Features) -> Features:
        parsed_values, scales = self.read_values(batch), self.scales
        offsets, column_count = self.offsets, len(self.names)
        primary_hashes, secondary_hashes, rank_hashes = (
            features.hashes[:, offset : offset + column_count]
            for offset in (
                offsets.primary_hash,
                offsets.valued_hash,
                offsets.valued_hash + column_count,
            )
        )
        secondary_values = features.values[:, :column_count]
        ranks = features.values[:, column_count : 2 * column_count]
        out = NumberOutput.from_features(features, offsets.primary_hash, column_count)
        if are_kernels_enabled():
            fill_number_features(parsed_values.values, scales, self.integer_table, out)
        else:
            number_features = scales.compute_features(np.arange(column_count), parsed_values.values)
            primary_hashes[:], secondary_hashes[:], secondary_values[:], ranks[:] = number_features
            rank_hashes[:] = scales.parameters.rank_hash
        if len(parsed_values.unparsed_rows):
            unparsed_cells = parsed_values.unparsed_rows, parsed_values.unparsed_columns
            primary_hash, secondary_hash, secondary_value = compute_token_features(
                parsed_values.hash_unparsed(self.seeds),
                scales.parameters.feature_value[parsed_values.unparsed_columns],
            )
            primary_hashes[unparsed_cells] = primary_hash
            secondary_hashes[unparsed_cells] = secondary_hash
            secondary_values[unparsed_cells] = secondary_value
        sentinel_columns, sentinel_values = self.sentinels
        if len(sentinel_columns):  # like a missing value, a sentinel has a token and no rank
            row_indices, sentinel_indices = np.nonzero(
                parsed_values.values[:, sentinel_columns] == sentinel_values
            )
            column_indices = sentinel_columns[sentinel_indices]
            hashes = hash_number(sentinel_values[sentinel_indices], self.seeds[column_indices])
            sentinel_cells = row_indices, column_indices
            primary_hash, secondary_hash, secondary_value = compute_token_features(
                hashes, scales.parameters.feature_value[column_indices]
            )
            primary_hashes[sentinel_cells] = primary_hash
            secondary_hashes[sentinel_cells] = secondary_hash
            secondary_values[sentinel_cells] = secondary_value
            ranks[sentinel_cells] = 0
        if len(self.scale_free_indices):
            scale_free_parameters = self.scale_free_indices, self.scale_free_constants, self.seeds
            scale_free.fill_features(parsed_values.values, *scale_free_parameters, out)
        if features.numeric_features.size:
            numeric_features = features.numeric_features[
                :, offsets.numeric_feature : offsets.numeric_feature + column_count
            ]
            shifted_values = parsed_values.values - self.origins
            for index in self.transformed_indices:
                shifted_values[:, index] = self.columns[index].compute_numeric_feature(
                    parsed_values.values[:, index]
                )
            if len(sentinel_columns):
                shifted_values[sentinel_cells] = np.nan
            numeric_features[:] = shifted_values.clip(-FLOAT32_MAX, FLOAT32_MAX)
        return features

    def compute_value_keys(self, batch: TextBatch) -> tuple[Array, Array]:
        return self.read_values(batch).compute_value_keys()

    def build_vw_fields(
        self, batch: TextBatch, pool: BytePool, raw_numbers: bool
    ) -> list[list[VwField]]:
        omits_tokens = [column.token_mode == "none" for column in self.columns]
        return build_number_fields(
            self.read_values(batch), self.names, omits_tokens, pool, raw_numbers
        )


@dataclass(frozen=True, kw_only=True)
class NumberColumn(ScaledColumn):
    kind: Annotated[str, FileKey("kind")] = "number"
    float32_threshold: Annotated[float, FileKey("single_below")] = 2.0**20
    # The unit that values may have. None disables units, currency symbols and brackets.
    unit: Annotated[str | None, FileKey("unit")] = ""
    # The inference sample had at most one distinct value.
    is_scale_free: Annotated[bool, FileKey("is_scale_free")] = False
    reads_infinity: Annotated[bool, FileKey("reads_infinity")] = True
    # The sample had only 0 and 1.
    reads_booleans: Annotated[bool, FileKey("reads_booleans")] = False
    # float32 cannot separate the bins, so trees get the position among the knots.
    needs_float64: Annotated[bool, FileKey("needs_float64")] = False
    # The sample had values as distant as sentinels, so the numeric feature is clipped.
    has_outliers: Annotated[bool, FileKey("has_outliers")] = False
    has_negative_outliers: Annotated[bool, FileKey("has_negative_outliers")] = False
    sentinels: Annotated[tuple[float, ...], FileKey("sentinels")] = ()
    display_name = "numbers"
    option_name = "numeric"
    encoder_class = NumberEncoder
    sort_order = 2
    secondary_feature_index = 1

    @classmethod
    def infer_from_sample(cls, sample: ColumnSample) -> Self | None:
        if (plain_values := sample.plain_numbers) is not None and not np.isnan(plain_values).all():
            values, counts = np.unique(plain_values[~np.isnan(plain_values)], return_counts=True)
            return cls(name=sample.name)._fit_values(values, counts, len(sample.batch))
        if not len(sample.probe_texts):  # no values, so scoring must accept any unparsed text
            return cls(name=sample.name, unparsed_fraction=1.0, is_scale_free=True)
        unit = infer_unit(sample)
        if not (unit or sample.has_numbers):
            return None
        column, values = cls(name=sample.name, unit=unit)._fit_texts(sample)
        is_unparsed = np.isnan(values)
        unparsed_count = is_unparsed.sum()
        distinct_count = len(find_unique_sorted(values[~is_unparsed]))
        is_mostly_numeric = 4 * unparsed_count <= distinct_count or (
            column.unparsed_fraction < 0.05 and unparsed_count <= distinct_count
        )
        # float64 cannot distinguish long identifiers.
        has_long_identifiers = (
            column.is_integral
            and (values >= 9e15).any()
            and text.match_regex(sample.probe_texts, r"^(\d{17,}|9\d{15})$").any()
        )
        if not is_mostly_numeric or has_long_identifiers or (not unit and is_code_column(sample)):
            return None
        return column

    def fit(self, sample: ColumnSample) -> Self:
        column = replace(self, unit=infer_unit(sample))._fit_texts(sample)[0]
        if column.unparsed_fraction > 0.5 and not column.knots:
            raise sample.create_type_error("numeric")
        return replace(column, token_mode="none")

    @property
    def syntax(self) -> NumberSyntax:
        return NumberSyntax(self.unit, self.reads_infinity, self.reads_booleans)

    def _fit_texts(self, sample: ColumnSample) -> tuple[Self, Array]:
        """Return the fitted column, and the sample's distinct texts as float64."""
        texts, counts = sample.value_counts
        values = numbers.parse_column(texts, sample.batch, self.name, self.syntax)
        if sample.na:
            is_present = ~np.isin(values, parse_numbers(pa.array(sample.na))[0])
            values, counts = values[is_present], counts[is_present]
        return self._fit_values(values, counts, len(sample.batch)), values

    def _fit_values(self, values: Array, counts: Array, row_count: int) -> Self:
        is_finite = np.abs(values) < INFINITY
        finite_values, indices = np.unique(values[is_finite], return_inverse=True)
        distinct_count, finite_row_count = len(finite_values), counts[is_finite].sum()
        is_integral = bool((np.floor(finite_values) == finite_values).all())
        is_category = distinct_count < MAX_KNOT_COUNT or (
            5 * distinct_count <= finite_row_count
            and (is_integral or distinct_count <= MAX_FRACTIONAL_CATEGORY_COUNT)
        )
        sentinels = find_sentinels(finite_values, np.bincount(indices, counts[is_finite]))
        is_scaled = ~np.isin(values, [*sentinels, INFINITY, -INFINITY])
        column = self.fit_scale(values[is_scaled], counts[is_scaled], row_count)
        is_exact_in_float32 = is_integral and np.abs(finite_values).max(initial=0) <= 2**24
        needs_float64 = not is_exact_in_float32 and exceeds_float32(column.knots)
        outliers = find_outliers(values[~np.isin(values, sentinels)], column.knots)
        # Every float64 above 2**53 is an integer, which is no evidence of a category.
        is_huge = is_integral and bool(distinct_count) and np.median(np.abs(finite_values)) > 2**53
        return replace(
            column,
            is_integral=is_integral,
            token_mode="all" if is_category else "none" if is_huge else "whole",
            is_scale_free=distinct_count <= 1,
            reads_booleans=bool(distinct_count and np.isin(values, (0, 1)).all()),
            needs_float64=needs_float64,
            float32_threshold=0.0 if needs_float64 else self.float32_threshold,
            has_outliers=bool(len(outliers)),
            has_negative_outliers=bool((outliers < 0).any()),
            sentinels=sentinels,
        )

    @property
    def feature_names(self) -> tuple[str, ...]:
        if self.is_scale_free:
            return tuple(scale_free.DROPPED_BITS)
        return ("token", "bin", "rank") if self.is_category else ("bin", "token", "rank")

    @property
    def numeric_feature_names(self) -> tuple[str, ...]:
        return ("value",)

    @property
    def is_plain(self) -> bool:
        return not self.unit

    @property
    def feature_value(self) -> float:
        """The primary feature's value: 1 for a categorical column, 0.35 for a continuous one.

        At 1, a continuous column's bins would overfit before its rank weight converges.
        """
        return 1.0 if self.is_category else 0.35

    @property
    def effective_feature_count(self) -> float:
        return 2.5 if self.is_category and len(self.knots) == MAX_KNOT_COUNT else 1.5

    @property
    def is_category(self) -> bool:
        return self.token_mode == "all"

    @property
    def is_integer(self) -> bool:
        return self.is_integral

    def can_be_identifier(self, row_count: int) -> bool:
        span = self.knots[-1] - self.knots[0] if self.knots else np.inf
        return self.token_mode == "whole" and self.is_integral and span < 10 * row_count

    def estimate_slot_count(self, distinct_count: int) -> int:
        return (
            MAX_KNOT_COUNT + distinct_count
            if self.is_integral or self.is_category
            else MAX_KNOT_COUNT
        )

    def compute_numeric_feature(self, values: Array) -> Array:
        """Transform float64 `values` for trees. The column must have at least two knots."""
        if self.has_outliers:  # outliers would dominate the feature's standard deviation
            low, high = self.knots[0], self.knots[-1]
            values = values.clip(low - (high - low), high + (high - low))
        if self.needs_float64:
            return compute_knot_positions(values, self.knots)
        return values - self.origin

    def drop_scale(self) -> Self:
        return replace(super().drop_scale(), is_scale_free=False)

    def read_values(self, batch: TextBatch, na: Sequence[str]) -> ParsedValues:
        return numbers.read_numbers(batch, [self.name], na, [self.syntax])

    def read_floats(self, batch: TextBatch, na: Sequence[str]) -> Array:
        """Parse the column in `batch` as float64, with infinity replaced by NaN.

        Reports then list infinity as text instead of plotting it.
        """
        values = super().read_floats(batch, na)
        return np.where(np.abs(values) == INFINITY, np.nan, values)

    def read_distinct_texts(self, batch: TextBatch, na: Sequence[str]) -> tuple[pa.Array, Array]:
        texts, codes = super().read_distinct_texts(batch, na)
        values = np.empty(len(texts))
        values[codes] = self.read_floats(batch, na)
        if self.unit == durations.UNIT:
            return texts, codes
        return pc.if_else(np.isnan(values), texts, format_as_text(pa.array(values))), codes

    def to_sql_array(self, batch: TextBatch, na: Sequence[str]) -> pa.Array:
        parsed_values = self.read_values(batch, na)
        is_missing = np.isnan(values := parsed_values.values[:, 0])
        if parsed_values.has_infinity:
            values = np.where(np.abs(values) == INFINITY, np.copysign(np.inf, values), values)
        return pa.array(values, mask=is_missing if is_missing.any() else None)

    def format_edge(self, value: float) -> str:
        return durations.format_days(value) if self.unit == durations.UNIT else f"{value:.15g}"

    def format_feature_name(
        self, feature_name: str, value: float, redact: Callable[[str], str]
    ) -> str:
        if self.is_scale_free and value not in self.knots:
            if bounds := scale_free.compute_bin_edges(feature_name, value):
                return f"{self.name} in {bounds[0]:.4g}–{bounds[1]:.4g}"
        elif feature_name == "bin" and not self.is_scale_free and value not in self.sentinels:
            return self.format_bin_name(value)
        return f"{self.name}={redact(self.format_edge(value))}"
