"""Date columns: a token for each calendar component, and the timestamp's bin and rank."""

from calendar import day_name, month_name
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa

from streamlearn.columns.column import ColumnEncoder
from streamlearn.columns.date import calendar, dates, numeric, offsets
from streamlearn.columns.date.calendar import SECONDS_PER_DAY
from streamlearn.columns.date.kernels import fill_date_features
from streamlearn.columns.features import Features
from streamlearn.columns.lines import (
    BytePool,
    VwField,
    deduplicate_values,
    escape_name,
    escape_texts,
)
from streamlearn.columns.number import numbers
from streamlearn.columns.number.scaled import ScaledColumn
from streamlearn.columns.number.scales import Scales
from streamlearn.columns.sample import ColumnSample
from streamlearn.columns.text import text
from streamlearn.columns.values import ParsedValues
from streamlearn.file_key import FileKey
from streamlearn.io.arrow.formatting import format_as_text
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.names import fold_name
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.engine import are_kernels_enabled

DATE_LIKE_PATTERN = r"\d[-/., ]+\w+[-/., ]+\d|^\w+\.? \d+,? \d"
START_OF_2020, SECONDS_PER_DECADE = 1_577_836_800, 3652.5 * SECONDS_PER_DAY


class DateEncoder(ColumnEncoder["DateColumn"]):
    @cached_property
    def scales(self) -> list[Scales]:
        return [Scales.from_columns([column]) for column in self.columns]

    def encode(self, batch: TextBatch, features: Features) -> Features:
        feature_offsets, numeric_offset = self.offsets, self.offsets.numeric_feature
        for index, (column, scales) in enumerate(zip(self.columns, self.scales, strict=True)):
            parsed_values, has_time = column.read_values(batch, self.na), not column.is_integral
            utc_seconds, valued_count = parsed_values.values[:, 0], len(column.feature_names) - 1
            seconds = column.convert_to_local(utc_seconds, batch)
            valued_indices = np.arange(index * valued_count, (index + 1) * valued_count)
            hash_indices = np.append(
                feature_offsets.primary_hash + index, feature_offsets.valued_hash + valued_indices
            )
            if are_kernels_enabled():
                fill_date_features(seconds, scales, features, hash_indices, has_time)
            else:
                segments = scales.find_segments(0, seconds)
                hashes, values = calendar.compute_date_features(
                    seconds, segments, scales.parameters, has_time
                )
                features.hashes[:, hash_indices] = np.transpose(np.broadcast_arrays(*hashes))
                features.values[:, feature_offsets.value + valued_indices] = np.transpose(values)
            if len(parsed_values.unparsed_rows):
                features.hashes[parsed_values.unparsed_rows, hash_indices[0]] = (
                    parsed_values.hash_unparsed(scales.parameters.seed)
                )
            if features.numeric_features.size:
                numeric_features = _compute_numeric_features(seconds, column.origin)
                if column.has_several_zones:
                    numeric_features += (utc_seconds % SECONDS_PER_DAY,)
                for feature_index, numeric_feature in enumerate(numeric_features, numeric_offset):
                    features.numeric_features[:, feature_index] = np.where(
                        np.isnan(seconds), np.nan, numeric_feature
                    )
                numeric_offset += len(numeric_features)
        return features

    def compute_value_keys(self, batch: TextBatch) -> tuple[Array, Array]:
        bits, is_missing = zip(
            *(column.read_values(batch, self.na).compute_value_keys() for column in self.columns),
            strict=True,
        )
        return np.hstack(bits), np.hstack(is_missing)

    def build_vw_fields(
        self, batch: TextBatch, pool: BytePool, raw_numbers: bool
    ) -> list[list[VwField]]:
        return [
            _build_vw_fields(column.read_values(batch, self.na), escape_name(column.name), pool)
            for column in self.columns
        ]


def _compute_numeric_features(seconds: Array, origin: float) -> tuple[Array, ...]:
    """Return the numeric features of `seconds`, ordered as `numeric_feature_names`."""
    seconds = np.nan_to_num(seconds)
    year, month, day, weekday, _, date = calendar.split_timestamp(seconds)
    day_of_year = date - calendar.count_days_since_epoch(year, year * 0 + 1, 1) + 1
    return (
        (seconds - origin) / SECONDS_PER_DAY,
        month,
        day,
        weekday,
        day_of_year,
        seconds - date * SECONDS_PER_DAY,
    )


def _build_vw_fields(parsed_values: ParsedValues, name: str, pool: BytePool) -> list[VwField]:
    is_nan = np.isnan(parsed_values.values[:, 0])
    seconds = np.nan_to_num(parsed_values.values[:, 0])
    fields = []
    components = dict(
        zip(
            (f"{component}=" for component in calendar.COMPONENT_NAMES),
            calendar.split_timestamp(seconds),
            strict=True,
        )
    )
    components["time:"] = ((seconds - START_OF_2020) / SECONDS_PER_DECADE).round(5)
    for component, component_values in components.items():
        values, codes = deduplicate_values(component_values)
        starts, ends = pool.add_texts(format_as_text(pa.array(values)), codes)
        starts[is_nan] = ends[is_nan] = -1
        fields.append((f" {name}@{component}", starts, ends))
    starts, ends = np.tile(is_nan.astype(np.int32) - 1, (2, 1))
    starts[parsed_values.unparsed_rows], ends[parsed_values.unparsed_rows] = pool.add_texts(
        escape_texts(parsed_values.texts), parsed_values.unparsed_codes
    )
    return [*fields, (f" {name}=", starts, ends)]


@dataclass(frozen=True, kw_only=True)
class DateColumn(ScaledColumn):
    kind: Annotated[str, FileKey("kind")] = "date"
    date_format: Annotated[str | None, FileKey("date_format")] = None
    day_first: Annotated[bool | None, FileKey("day_first")] = None
    # The cells are Unix times, in seconds or a finer unit.
    is_epoch: Annotated[bool, FileKey("is_epoch")] = False
    # `date_format` has no date separators, and was inferred instead of declared.
    is_compact: Annotated[bool, FileKey("is_compact")] = False
    # See `infer_default_offset`. With None, the features are those of the time in UTC.
    default_offset: Annotated[int | None, FileKey("default_offset")] = None
    display_name = "dates"
    option_name = "date"
    encoder_class = DateEncoder
    sort_order = 3
    is_time = True
    secondary_feature_index = calendar.get_feature_names(has_time=True).index("bin")

    @classmethod
    def parse_option_value(
        cls, option_value: str, column_names: Sequence[str]
    ) -> tuple[str, dict[str, Any]]:
        if ":" not in option_value or fold_name(option_value) in map(fold_name, column_names):
            return option_value, {}
        colon_index = option_value.find(":%") if ":%" in option_value else option_value.find(":")
        dates.check_format(option_value[colon_index + 1 :])
        return option_value[:colon_index], {"date_format": option_value[colon_index + 1 :]}

    @classmethod
    def infer_from_sample(cls, sample: ColumnSample) -> Self | None:
        if sample.plain_numbers is not None or not len(sample.probe_texts):
            return None
        if not sample.is_plain and (column := cls._infer_from_digits(sample)):
            return column
        if (
            sample.has_numbers
            or text.match_regex(sample.probe_texts, DATE_LIKE_PATTERN).mean() <= 0.4
        ):
            return None
        column = cls(name=sample.name)._fit_texts(sample)
        if column.unparsed_fraction < 0.1:
            return column
        is_unparsed = np.isnan(np.fmax(*dates.parse_dates(sample.probe_texts)))
        return (
            column
            if column.unparsed_fraction < 0.9 and len(is_unparsed) > 20 and is_unparsed.mean() < 0.1
            else None
        )

    @classmethod
    def _infer_from_digits(cls, sample: ColumnSample) -> Self | None:
        texts, counts = sample.value_counts
        if not any(len(value) >= 8 and value[:8].isdigit() for value in texts[:5].to_pylist()):
            return None
        if date_format := (
            numeric.COMPACT_HOUR_FORMAT
            if numeric.is_compact_hour_column(texts)
            else numeric.infer_compact_format(sample.probe_texts)
        ):
            column = cls(name=sample.name, date_format=date_format, is_compact=True)
            column = column._fit_texts(sample)
            if column.unparsed_fraction < 0.05:
                return column
        if text.match_regex(sample.probe_texts, numeric.EPOCH_PATTERN).mean() < 0.9:
            return None
        values = numbers.parse_column(texts, sample.batch, sample.name)
        if not numeric.is_epoch_column(values, counts):
            return None
        seconds = numeric.convert_epochs_to_seconds(values)
        column = cls(
            name=sample.name,
            is_epoch=True,
            is_integral=not (np.nan_to_num(seconds) % SECONDS_PER_DAY).any(),
        )
        return column.fit_scale(seconds, counts, len(sample.batch))

    def fit(self, sample: ColumnSample) -> Self:
        column = self._fit_texts(sample)
        if column.unparsed_fraction > 0.5 and not (self.date_format or sample.is_plain):
            column = self._infer_from_digits(sample) or column
        if column.unparsed_fraction > 0.5:
            raise sample.create_type_error("date", "\nGive the format, as in --date hour:%y%m%d%H.")
        return column

    def _fit_texts(self, sample: ColumnSample) -> Self:
        texts, counts = sample.value_counts
        candidates = dates.parse_dates(texts, self.date_format)
        day_first = candidates.infer_day_first()
        seconds = candidates.month_first if day_first is False else candidates.day_first
        seconds = np.where(np.isnan(seconds), np.fmax(*candidates), seconds)
        default_offset = None
        if not sample.is_plain:
            utc_offsets = np.where(
                np.isnan(seconds), np.nan, offsets.parse_offsets(texts, self.date_format)
            )
            default_offset = offsets.infer_default_offset(utc_offsets, counts)
            seconds = seconds + offsets.compute_local_shifts(utc_offsets, default_offset)
        has_time = (np.nan_to_num(seconds) % SECONDS_PER_DAY).any()
        is_integral = not has_time and "%H" not in (self.date_format or "")
        column = replace(
            self, day_first=day_first, is_integral=is_integral, default_offset=default_offset
        )
        return column.fit_scale(seconds, counts, len(sample.batch))

    @property
    def feature_names(self) -> tuple[str, ...]:
        return calendar.get_feature_names(has_time=not self.is_integral)

    @property
    def numeric_feature_names(self) -> tuple[str, ...]:
        names = "time", "month", "day", "weekday", "day of year", "time of day"
        return (*names, "time of day in UTC") if self.has_several_zones else names

    @property
    def has_several_zones(self) -> bool:
        return self.default_offset == 0

    @property
    def is_plain(self) -> bool:
        return not (self.is_epoch or self.is_compact)

    @property
    def effective_feature_count(self) -> float:
        return 6.0

    def estimate_slot_count(self, distinct_count: int) -> int:
        return 2000

    def read_values(self, batch: TextBatch, na: Sequence[str]) -> ParsedValues:
        if self.is_epoch:
            parsed_values = numbers.read_numbers(batch, [self.name], na)
            return parsed_values._replace(
                values=numeric.convert_epochs_to_seconds(parsed_values.values)
            )
        return dates.read_dates(batch, self.name, na, self.date_format, self.day_first)

    def convert_to_local(self, utc_seconds: Array, batch: TextBatch) -> Array:
        if self.default_offset is None:
            return utc_seconds
        utc_offsets = offsets.parse_offsets(
            text.normalize_texts(batch.get_column(self.name)), self.date_format
        )
        return utc_seconds + offsets.compute_local_shifts(utc_offsets, self.default_offset)

    def read_floats(self, batch: TextBatch, na: Sequence[str]) -> Array:
        return self.convert_to_local(super().read_floats(batch, na), batch)

    def compute_numeric_feature(self, values: Array) -> Array:
        return (values - self.origin) / SECONDS_PER_DAY

    def format_value(self, value: float) -> str:
        return str(np.datetime64(int(value), "s")).removesuffix("T00:00:00")

    def to_sql_array(self, batch: TextBatch, na: Sequence[str]) -> pa.Array:
        seconds = self.read_values(batch, na).values[:, 0]
        return pa.array(np.nan_to_num(seconds).astype("datetime64[s]"), mask=np.isnan(seconds))

    def format_edge(self, value: float) -> str:
        return self.format_value(value).partition("T")[0]

    def format_feature_name(
        self, feature_name: str, value: float, redact: Callable[[str], str]
    ) -> str:
        if feature_name == "bin":
            return self.format_bin_name(value)
        if feature_name == "date":
            return f"{self.name} date={self.format_edge(value)}"
        component = int(
            calendar.split_timestamp(value)[calendar.COMPONENT_NAMES.index(feature_name)]
        )
        if feature_name == "month":
            return f"{self.name} month={month_name[component]}"
        if feature_name == "weekday":
            return f"{self.name} weekday={day_name[component]}"
        return f"{self.name} {feature_name}={component}"
