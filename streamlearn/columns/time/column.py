"""Time-of-day columns: tokens for the hour, the quarter hour and the minute, and a rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.column import Column, ColumnEncoder
from streamlearn.columns.date import offsets
from streamlearn.columns.date.calendar import SECONDS_PER_DAY
from streamlearn.columns.date.dates import parse_time_of_day
from streamlearn.columns.features import Features
from streamlearn.columns.murmur import hash_feature
from streamlearn.columns.sample import ColumnSample
from streamlearn.columns.text import text
from streamlearn.columns.values import ParsedValues, collect_fallback_texts
from streamlearn.file_key import FileKey
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array

TIME_LIKE_PATTERN = r"(?i)^\d\d?(:\d\d|\s?[ap]m$)"
HOUR, QUARTER_HOUR, MINUTE, RANK = range(4)
FINE_FEATURE_VALUE = 0.35  # at 1, the finer tokens would fit noise before the hours converge


def parse_times(texts: pa.Array) -> Array:
    """Return float64 seconds since midnight for trimmed `texts`, with NaN for an invalid time."""
    is_time = text.match_regex(texts, TIME_LIKE_PATTERN)
    return np.where(is_time, parse_time_of_day(pc.ascii_lower(texts)), np.nan) % SECONDS_PER_DAY


def read_times(
    batch: TextBatch, columns: Sequence["TimeColumn"], na: Sequence[str]
) -> ParsedValues:
    names = [column.name for column in columns]
    cell_indices = np.arange(len(batch) * len(names), dtype=np.int32)
    texts, codes = collect_fallback_texts(batch, names, cell_indices, na)
    seconds = parse_times(texts)[codes].reshape(len(batch), len(names))
    for index, column in enumerate(columns):
        if column.default_offset is not None:
            shifts = offsets.compute_local_shifts(
                offsets.parse_offsets(texts), column.default_offset
            )
            seconds[:, index] = (
                seconds[:, index] + shifts[codes[index :: len(names)]]
            ) % SECONDS_PER_DAY
    return ParsedValues.from_cells(batch, names, seconds, cell_indices, codes, texts)


class TimeEncoder(ColumnEncoder["TimeColumn"]):
    def encode(self, batch: TextBatch, features: Features) -> Features:
        parsed_values = read_times(batch, self.columns, self.na)
        feature_offsets = self.offsets
        seeds = self.seeds
        seconds = np.nan_to_num(parsed_values.values)
        is_time = ~np.isnan(parsed_values.values)
        column_count = len(seeds)
        hour_hashes = features.hashes[
            :, feature_offsets.primary_hash : feature_offsets.primary_hash + column_count
        ]
        hour_hashes[:] = np.where(
            is_time, hash_feature(seconds // 3600, HOUR, seeds), self.missing_hashes
        )
        if len(parsed_values.unparsed_rows):
            hour_hashes[parsed_values.unparsed_rows, parsed_values.unparsed_columns] = (
                parsed_values.hash_unparsed(seeds)
            )
        valued_features = (
            (hash_feature(seconds // 900, QUARTER_HOUR, seeds), FINE_FEATURE_VALUE),
            (hash_feature(seconds // 60, MINUTE, seeds), FINE_FEATURE_VALUE),
            (hash_feature(seeds * 0, RANK, seeds), 2 * seconds / SECONDS_PER_DAY - 1),
        )
        for index, (hashes, values) in enumerate(valued_features):
            valued_indices = index + len(valued_features) * np.arange(column_count)
            features.hashes[:, feature_offsets.valued_hash + valued_indices] = hashes
            features.values[:, feature_offsets.value + valued_indices] = is_time * values
        if features.numeric_features.size:
            start = feature_offsets.numeric_feature
            features.numeric_features[:, start : start + column_count] = parsed_values.values
        return features

    def compute_value_keys(self, batch: TextBatch) -> tuple[Array, Array]:
        return read_times(batch, self.columns, self.na).compute_value_keys()


@dataclass(frozen=True, kw_only=True)
class TimeColumn(Column):
    kind: Annotated[str, FileKey("kind")] = "time"
    # See `infer_default_offset`. With None, the features are those of the time in UTC.
    default_offset: Annotated[int | None, FileKey("default_offset")] = None
    display_name = "times of day"
    encoder_class = TimeEncoder
    sort_order = 4
    is_ordered = True

    @classmethod
    def infer_from_sample(cls, sample: ColumnSample) -> Self | None:
        if sample.is_plain or text.match_regex(sample.probe_texts, TIME_LIKE_PATTERN).mean() < 0.5:
            return None
        texts, counts = sample.value_counts
        is_unparsed = np.isnan(parse_times(texts))
        if (unparsed_fraction := float(counts[is_unparsed].sum() / counts.sum())) >= 0.05:
            return None
        utc_offsets = np.where(is_unparsed, np.nan, offsets.parse_offsets(texts))
        default_offset = offsets.infer_default_offset(utc_offsets, counts)
        return cls(
            name=sample.name, unparsed_fraction=unparsed_fraction, default_offset=default_offset
        )

    @property
    def feature_names(self) -> tuple[str, ...]:
        return "hour", "quarter", "minute", "rank"

    @property
    def numeric_feature_names(self) -> tuple[str, ...]:
        return ("time of day",)

    @property
    def effective_feature_count(self) -> float:
        return 1.5

    @property
    def is_plain(self) -> bool:
        return False

    def estimate_slot_count(self, distinct_count: int) -> int:
        return 1600

    def read_floats(self, batch: TextBatch, na: Sequence[str]) -> Array:
        return read_times(batch, [self], na).values[:, 0]

    def format_value(self, value: float) -> str:
        return str(np.datetime64(int(value), "s")).partition("T")[2]

    def format_feature_name(
        self, feature_name: str, value: float, redact: Callable[[str], str]
    ) -> str:
        step = {"hour": 3600, "quarter": 900, "minute": 60}[feature_name]
        return f"{self.name} {feature_name}={self.format_value(value // step * step)[:5]}"
