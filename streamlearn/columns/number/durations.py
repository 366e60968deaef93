"""Parse durations. Columns store them in days, the same unit as typed durations."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.text.text import as_mask, match_regex
from streamlearn.runtime.arithmetic import Array

UNIT = "(duration)"  # the `unit` of a column of durations
SECONDS_PER_DAY = 86_400
SECONDS_PER_FIELD = {
    "years": 365.25 * SECONDS_PER_DAY,
    "months": 365.25 * SECONDS_PER_DAY / 12,
    "weeks": 7 * SECONDS_PER_DAY,
    "days": SECONDS_PER_DAY,
    "hours": 3600,
    "minutes": 60,
    "seconds": 1,
    "milliseconds": 0.001,
}
MIN_DURATION_FRACTION = 0.95
PROBE_ROW_COUNT = 20
MAX_SHORT_DURATION_SECONDS = 4 * 3600  # if 99% of the times are below it, they are durations
_NUMBER = r"\d+(?:[.,]\d+)?"
_SECONDS = r"(?P<seconds>[0-5]\d(?:[.,]\d+)?)"
_DURATION_LIKE = re.compile(r"-?(P[T\d]|\d[\d.]*(:\d\d| ?[dhmsw]))")


def _join_fields(separator: str = "", **units: str) -> str:
    return "".join(rf"(?:(?P<{name}>{_NUMBER}){unit}{separator})?" for name, unit in units.items())


_PATTERNS = (
    # Spreadsheets: 37:05:09. .NET: 1.13:05:09.
    rf"^(?P<sign>-)?(?:(?P<days>\d+)\.)?(?P<hours>\d+):(?P<minutes>[0-5]\d):{_SECONDS}$",
    rf"^(?P<sign>-)?(?P<minutes>\d+):{_SECONDS}$",
    # pandas, Python and PostgreSQL, where the sign applies to the days alone: -1 days +23:00:00.
    rf"^(?P<days>-?\d+) days?,? \+?(?P<hours>\d+):(?P<minutes>[0-5]\d):{_SECONDS}$",
    # ISO 8601: P1DT13H5M9S.
    "^(?P<sign>-)?P"
    + _join_fields(years="Y", months="M", weeks="W", days="D")
    + f"(?:T{_join_fields(hours='H', minutes='M', seconds='S')})?$",
    # 37h5m9s, or 2 hours 5 min.
    "^(?P<sign>-)?"
    + _join_fields(
        ",? ?",
        weeks=" ?w(?:eeks?)?",
        days=" ?d(?:ays?)?",
        hours=" ?h(?:ou)?r?s?",
        minutes=" ?m(?:in(?:ute)?s?)?",
        seconds=" ?s(?:ec(?:ond)?s?)?",
        milliseconds=" ?ms",
    )
    + "$",
)


def parse_seconds(texts: pa.Array) -> Array:
    """Return the seconds of each trimmed text, or NaN where it is not a duration."""
    seconds = np.full(len(texts), np.nan)
    indices = np.flatnonzero(match_regex(texts, r"\d"))  # some patterns match an empty text
    for pattern in _PATTERNS:
        if not len(indices):
            break
        fields = pc.extract_regex(texts.take(indices), pattern)
        is_match = as_mask(fields.is_valid())
        seconds[indices[is_match]] = _sum_fields(fields.filter(is_match))
        indices = indices[~is_match]
    return np.where(np.isfinite(seconds), seconds, np.nan)


def _sum_fields(fields: pa.StructArray) -> Array:
    seconds, sign = np.zeros(len(fields)), np.ones(len(fields))
    for name in fields.type.names:
        is_absent = pc.equal(fields.field(name), "")
        if name == "sign":
            sign = np.where(as_mask(is_absent), 1, -1)
        else:
            digits = pc.replace_substring(pc.if_else(is_absent, "0", fields.field(name)), ",", ".")
            seconds += digits.cast(pa.float64()).to_numpy() * SECONDS_PER_FIELD[name]
    return sign * seconds


def is_duration_column(texts: pa.Array, counts: Array) -> bool:
    """Whether distinct `texts`, with frequencies `counts`, are durations, not times of day."""
    if not len(texts):
        return False
    # Compiling _PATTERNS takes 2 ms a column, so a few evenly spaced rows are checked first.
    probe_rows = np.arange(PROBE_ROW_COUNT) * counts.sum() // PROBE_ROW_COUNT
    probe_texts = texts.take(np.cumsum(counts).searchsorted(probe_rows, side="right")).to_pylist()
    if 2 * sum(bool(_DURATION_LIKE.match(text)) for text in probe_texts) < PROBE_ROW_COUNT:
        return False
    seconds = parse_seconds(texts)
    is_duration = ~np.isnan(seconds)
    row_count = counts[is_duration].sum()
    if row_count < MIN_DURATION_FRACTION * counts.sum():
        return False
    is_time_of_day = match_regex(texts, r"^(([01]?\d|2[0-3]):\d\d(:|$)|24:00(:00)?$)")
    if counts[is_duration & ~is_time_of_day].sum() >= max(2, 0.002 * row_count):
        return True
    is_short = match_regex(texts, ":.*:") & (seconds < MAX_SHORT_DURATION_SECONDS)
    return bool(counts[is_short].sum() >= 0.99 * row_count)


def format_days(days: float) -> str:
    minutes, seconds = divmod(round(abs(days) * SECONDS_PER_DAY, 3), 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{'-' * (days < 0)}{hours}:{minutes:02}:{'0' * (seconds < 10)}{seconds:g}"
