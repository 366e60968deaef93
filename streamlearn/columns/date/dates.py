"""Parse dates as seconds since 1970, in UTC."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.date.calendar import SECONDS_PER_DAY, count_days_since_epoch
from streamlearn.columns.date.kernels import parse_plain_dates
from streamlearn.columns.text.text import as_mask, match_regex
from streamlearn.columns.values import ParsedValues, collect_fallback_texts
from streamlearn.errors import DataError, UsageError, quote
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.engine import are_kernels_enabled

MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = pa.array([name[:size] for size in (3, 4, 9) for name in MONTHS.split()])
_DATE_PATTERN = r"(?:\d{1,4}|[a-z]{3,9})(?:[-/ ]|\. ?)(?:\d\d?|[a-z]{3,9})(?:[-/ ]|[.,] ?)\d{1,4}"
_DATE_AND_TIME_PATTERN = rf"^(?P<date>{_DATE_PATTERN})(?:(?:t|,? +)(?P<time>\d.*))?$"
_DATE_FIELDS_PATTERN = r"^(?P<a>[^-/. ]+)(?P<mark>[-/. ]) ?(?P<b>[^-/., ]+)[-/., ]+(?P<c>\d+)$"
_TIME_PATTERN = (
    r"^(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?)? ?(?P<half>[ap]m)? ?"
    r"(?:z|utc|gmt|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$"
)
_PATTERN_BY_DIRECTIVE = {"%Y": r"\d{4}", "%T": r"\d+:\d+:\d+"} | {
    f"%{c}": r"\d\d?" for c in "ymdHIMS"
}


class DateCandidates(NamedTuple):
    """Timestamps under each field order, as float64 of shape (count,) with NaN for invalid.

    The two differ only for dates such as 01/02/2024.
    """

    day_first: Array
    month_first: Array

    def infer_day_first(self) -> bool | None:
        """Return whether day-first is the majority field order, or None if no date indicates it."""
        day_first_count, month_first_count = (
            int((~np.isnan(seconds) & np.isnan(swapped_seconds)).sum())
            for seconds, swapped_seconds in (self, self[::-1])
        )
        return (
            day_first_count >= month_first_count if day_first_count or month_first_count else None
        )


def parse_dates(texts: pa.Array, date_format: str | None = None) -> DateCandidates:
    """Parse trimmed `texts` with `date_format`, and fall back to the common formats."""
    seconds = np.full(len(texts), np.nan)
    nullable_texts = pc.if_else(pc.equal(texts, ""), None, texts)
    try:
        if date_format:
            truncated_texts, truncated_format = _strip_fractional_seconds(
                nullable_texts, date_format
            )
            seconds = _convert_to_seconds(
                pc.strptime(truncated_texts, truncated_format, "us", error_is_null=True)
            )
        else:
            # A failing cast is slow, so test 8 values before the full array.
            nullable_texts[:8].cast(pa.timestamp("us"))
            seconds = _convert_to_seconds(nullable_texts.cast(pa.timestamp("us")))
    except pa.ArrowInvalid:
        pass
    candidates = DateCandidates(seconds, seconds.copy())
    if (needs_fallback := np.isnan(seconds) & as_mask(nullable_texts.is_valid())).any():
        fields = pc.extract_regex(
            pc.ascii_lower(texts.filter(needs_fallback)), _DATE_AND_TIME_PATTERN
        )
        dates, times = (fields.field(name).dictionary_encode() for name in ("date", "time"))
        time_seconds = parse_time_of_day(times.dictionary)[times.indices.to_numpy()]
        for candidate, days in zip(candidates, _parse_days(dates.dictionary), strict=True):
            candidate[needs_fallback] = (
                days[dates.indices.to_numpy()] * SECONDS_PER_DAY + time_seconds
            )
    return candidates


def check_format(date_format: str) -> None:
    """Raise UsageError if Arrow would silently ignore a directive of `date_format`."""
    directives = set(re.findall(r"%[-_0^#EO]?(.?)", date_format))
    unsupported_by_advice = {
        "Write the zone's name itself, as in UTC, or use %z for an offset": directives & set("Z"),
        "Give the month and the day, or %Y with %W and %u": directives & set("GgV"),
        "A week needs its day too, as %u or %a": directives & set("UW")
        if not directives & set("uwaA")
        else (),
        "Use %I for an hour before am or pm": directives & set("p")
        if directives & set("HTR")
        else (),
        "Use the codes of C's strptime, or %f": directives
        - set("YymdeHIMSfpbBhaAjzsuwUWkltnCTFDRrcxX%"),
    }
    for advice, invalid_directives in unsupported_by_advice.items():
        if invalid_directives:
            raise UsageError(
                f"--date {quote(date_format)}: cannot read %{min(invalid_directives)}.\n{advice}."
            )


def _strip_fractional_seconds(texts: pa.Array, date_format: str) -> tuple[pa.Array, str]:
    """Remove %f, which Arrow lacks, from `date_format`, and its digits from `texts`."""
    if not (match := re.fullmatch(r"(.*?)([.,:]?)%f(.*)", date_format)):
        return texts, date_format
    prefix, separator, suffix = match.groups()
    patterns = (
        _PATTERN_BY_DIRECTIVE.get(token, ".+?") if token[0] == "%" else re.escape(token)
        for token in re.findall(r"%-?.|.", prefix)
    )
    pattern = rf"^({''.join(patterns)}){re.escape(separator)}\d{{1,9}}"
    return pc.replace_substring_regex(texts, pattern, r"\1"), prefix + suffix


def _convert_to_seconds(timestamps: pa.Array) -> Array:
    microseconds = timestamps.cast(pa.int64())
    return np.where(
        as_mask(microseconds.is_valid()), microseconds.fill_null(0).to_numpy() // 10**6, np.nan
    )


def _parse_integers(texts: pa.Array, default: int) -> Array:
    return pc.if_else(pc.ascii_is_decimal(texts), texts, str(default)).cast(pa.int64()).to_numpy()


def parse_month_names(texts: pa.Array) -> Array:
    """Return the month, from 1 to 12, of each lower-case English name in `texts`, or else 0."""
    indices = pc.index_in(texts, _MONTH_NAMES).fill_null(-1).to_numpy()
    return np.where(indices < 0, 0, indices % 12 + 1)


def _parse_days(dates: pa.Array) -> tuple[Array, Array]:
    """Return the days since 1970 of `dates`, read with the day first and with the month first."""
    groups = pc.extract_regex(dates, _DATE_FIELDS_PATTERN)
    fields = [groups.field(name) for name in "abc"]
    months = [parse_month_names(field) for field in fields]
    first_field, second_field, third_field = (
        np.where(month > 0, month, _parse_integers(field, default=0))
        for field, month in zip(fields, months, strict=True)
    )
    is_year_first, is_dotted = match_regex(dates, r"^\d{4}"), match_regex(dates, r"^\d+\.")
    has_short_year = match_regex(dates, r"^[^.]*\D\d\d$|^\d\d\.\d\d\.\d\d$")  # 1.2.10 is a version
    year = np.select(
        [is_year_first, match_regex(dates, r"\d{4}$"), has_short_year],
        [first_field, third_field, (third_field + 31) % 100 + 1969],
        0,
    )
    year_first = count_days_since_epoch(year, second_field, third_field)
    day_first = count_days_since_epoch(year, second_field, first_field)
    month_first = count_days_since_epoch(year, first_field, second_field)
    unambiguous_conditions = [
        is_year_first,
        months[0] > 0,
        (months[1] > 0) | is_dotted,
    ]
    unambiguous_days = [year_first, month_first, day_first]
    return (
        np.select(unambiguous_conditions, unambiguous_days, default=day_first),
        np.select(unambiguous_conditions, unambiguous_days, default=month_first),
    )


def parse_time_of_day(times: pa.Array) -> Array:
    """Parse `times` as float64 seconds since midnight UTC: 0 for "", and NaN if invalid."""
    fields = pc.extract_regex(times, _TIME_PATTERN)
    hour, minute, second, zone_hours, zone_minutes = (
        _parse_integers(fields.field(name), default=0)
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    is_am, is_pm = (as_mask(pc.equal(fields.field("half"), meridiem)) for meridiem in ("am", "pm"))
    hour = np.where(is_am | is_pm, hour % 12 + 12 * is_pm, hour)
    offset_minutes = np.where(as_mask(pc.equal(fields.field("sign"), "-")), -1, 1) * (
        zone_hours * 60 + zone_minutes
    )
    is_valid = as_mask(pc.or_(fields.is_valid(), pc.equal(times, "")))
    is_valid &= (hour < 24) & (minute < 60) & (second <= 60)
    return np.where(is_valid, (hour * 60 + minute - offset_minutes) * 60 + second, np.nan)


def read_dates(
    batch: TextBatch,
    name: str,
    na: Sequence[str] = (),
    date_format: str | None = None,
    day_first: bool | None = None,
) -> ParsedValues:
    """Parse the column `name`, into values of shape (row_count, 1).

    `day_first` is the model's field order. It applies to independent rows, and if the input's first
    batch has no evidence of the order.
    """
    candidates = DateCandidates(*np.empty((2, len(batch))))
    fallback_indices = np.arange(len(batch), dtype=np.int32)
    # Only the reference implementation supports `date_format`, or a date among `na`.
    if not (date_format or any(re.search(r"\d{4}\D|\D\d{4}", value) for value in na)):
        if (typed_seconds := batch.get_typed_seconds(name)) is not None:
            candidates = DateCandidates(typed_seconds, typed_seconds)
            fallback_indices = fallback_indices[:0]
        elif are_kernels_enabled():
            fallback_indices = parse_plain_dates(batch, name, *candidates)
    texts, codes = collect_fallback_texts(batch, [name], fallback_indices, na)
    if len(fallback_indices):
        for candidate, distinct_seconds in zip(
            candidates, parse_dates(texts, date_format), strict=True
        ):
            candidate[fallback_indices] = distinct_seconds.take(codes)
    if (key := f"day first in {name}") not in batch.input.detection_state:
        detected_order = (
            None
            if batch.input.detection_state.get("independent rows")
            else candidates.infer_day_first()
        )
        batch.input.detection_state[key] = day_first if detected_order is None else detected_order
        if batch.input.detection_state[key] is not None:
            batch.input.detected_formats[key] = batch.input.detection_state[key]
    is_unambiguous = np.array_equal(*candidates, equal_nan=True)
    seconds = (
        candidates.day_first if is_unambiguous else _resolve_day_order(batch, name, candidates)
    )
    return ParsedValues.from_cells(batch, [name], seconds[:, None], fallback_indices, codes, texts)


def _resolve_day_order(batch: TextBatch, name: str, candidates: DateCandidates) -> Array:
    """Return the candidate with the input's field order, or raise DataError on a conflict."""

    def create_error(is_invalid: Array, cause: str) -> DataError:
        row = is_invalid.argmax()
        value = batch.get_column(name)[row].as_py().strip()
        return DataError(
            f"{batch.format_location(row)}: {quote(value)} in column "
            f"{quote(name)} {cause}.\nWrite the dates as 2024-01-31, or train with --date "
            f"'{name}:%d/%m/%Y' or --date '{name}:%m/%d/%Y'."
        )

    day_first = batch.input.detection_state[f"day first in {name}"]
    if day_first is None:
        if (is_ambiguous := np.abs(candidates.day_first - candidates.month_first) > 0).any():
            raise create_error(is_ambiguous, "may have the day first or the month first")
        return np.fmax(*candidates)
    seconds, swapped_seconds = candidates if day_first else candidates[::-1]
    if (is_conflicting := np.isnan(seconds) & ~np.isnan(swapped_seconds)).any():
        actual_field, expected_field = ("month", "day") if day_first else ("day", "month")
        source = (
            "the training dates"
            if batch.input.detection_state.get("independent rows")
            else "other dates"
        )
        raise create_error(
            is_conflicting,
            f"has the {actual_field} first, but {source} have the {expected_field} first",
        )
    return seconds
