"""Find the year, month and day columns of a date, from their values alone."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.date.calendar import SECONDS_PER_DAY
from streamlearn.columns.date.dates import MONTHS
from streamlearn.columns.date.parts import assemble_days, read_date_part
from streamlearn.columns.number.column import NumberColumn
from streamlearn.columns.text import text
from streamlearn.columns.text.column import TextColumn
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema import time_evidence
from streamlearn.schema.inference_sample import InferenceSample

MIN_ROW_COUNT = 100
PREFILTER_ROW_COUNT = 16
MAX_CANDIDATE_COUNT = 16  # of each part
MAX_SCORED_COUNT = 32  # combinations of parts
MAX_DATE_COUNT = 3
YEAR_PATTERN = r"^\s*(19|20)\d\d([.,]0*)?\s*$"
MONTH_NAME_PATTERN = rf"(?i)^\s*({'|'.join(name[:3] for name in MONTHS.split())})[a-z]*\.?\s*$"
MONTH_PATTERN = r"^\s*(0?[1-9]|1[0-2])([.,]0*)?\s*$"
DAY_PATTERN = r"^\s*(0?[1-9]|[12]\d|3[01])([.,]0*)?\s*$"
MAX_OUT_OF_RANGE_FRACTION = 0.002
MIN_DISTINCT_DAY_COUNT = 24
MIN_THIRD_FRACTION = 0.15  # of the rows, in each third of a month or of a year
# A calendar rules out some pairs, such as April 31, which independent columns would have.
DAYS_IN_MONTH = np.array([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
MIN_EXPECTED_INVALID_COUNT, MAX_INVALID_RATIO = 5, 0.25
DISTINCT_COUNT_PENALTY = 0.25  # unrelated parts give more distinct dates than related ones


class _Part(NamedTuple):
    column: Column
    values: Array  # float64 (row_count,); NaN if missing or out of range
    has_names: bool = False


def find_date_parts(
    sample: InferenceSample, columns: Sequence[Column], na: Sequence[str]
) -> list[tuple[Column, ...]]:
    """Return each date's year, month and optional day in `columns`, most plausible first."""
    columns = [column for column in columns if isinstance(column, NumberColumn | TextColumn)]
    if sample.row_count < MIN_ROW_COUNT or len(columns) < 2:
        return []
    columns.sort(key=lambda column: column.name)
    batch = sample.sample_columns([column.name for column in columns], PREFILTER_ROW_COUNT)
    texts = batch.stack_columns(np.arange(len(columns)))

    def match_columns(pattern: str) -> list[Column]:
        is_match = text.match_regex(texts, pattern).reshape(len(batch), len(columns))
        return list(itertools.compress(columns, is_match.mean(axis=0) > 0.5))

    def read_parts(pattern: str, minimum: int, maximum: int) -> Iterator[_Part]:
        for column in match_columns(pattern):
            values = np.concatenate([read_date_part(column, cells, na) for cells in sample.batches])
            is_valid = (values >= minimum) & (values <= maximum) & (np.floor(values) == values)
            invalid_fraction = (~is_valid & ~np.isnan(values)).mean()
            if invalid_fraction <= MAX_OUT_OF_RANGE_FRACTION and is_valid.mean() > 0.5:
                values = np.where(is_valid, values, np.nan)
                yield _Part(column, values, has_names=pattern == MONTH_NAME_PATTERN)

    def take_candidates(*parts: Iterator[_Part]) -> list[_Part]:
        return list(itertools.islice(itertools.chain(*parts), MAX_CANDIDATE_COUNT))

    years = take_candidates(
        read_parts(YEAR_PATTERN, time_evidence.MIN_YEAR, time_evidence.MAX_YEAR)
    )
    if not years:
        return []
    months = take_candidates(
        read_parts(MONTH_NAME_PATTERN, 1, 12),
        (part for part in read_parts(MONTH_PATTERN, 1, 12) if _count_distinct(part.values) > 1),
    )
    if not months:
        return []
    days = take_candidates(filter(_covers_month, read_parts(DAY_PATTERN, 1, 31)))
    return _select_dates(_iter_full_dates(years, months, days)) or _select_dates(
        (year, month)
        for month, year in itertools.product(months, years)
        if _is_year_and_month(year, month)
    )


def _iter_full_dates(
    years: list[_Part], months: list[_Part], days: list[_Part]
) -> Iterator[tuple[_Part, ...]]:
    for month, day in itertools.product(months, days):
        if _is_month_and_day(month, day):
            yield from ((year, month, day) for year in years)


def _select_dates(candidates: Iterator[tuple[_Part, ...]]) -> list[tuple[Column, ...]]:
    """Return the columns of the most plausible of `candidates`, using no column twice."""
    scored_dates = []
    for parts in itertools.islice(candidates, MAX_SCORED_COUNT):
        days = assemble_days(*(part.values for part in parts))
        if (score := time_evidence.score_dates(days * SECONDS_PER_DAY)) is not None:
            score -= DISTINCT_COUNT_PENALTY * np.log(_count_distinct(days))
            scored_dates.append((score, tuple(part.column for part in parts)))
    dates: list[tuple[Column, ...]] = []
    for _, columns in sorted(scored_dates, key=lambda pair: -pair[0]):
        if not any(column in date for date in dates for column in columns):
            dates.append(columns)
    return dates[:MAX_DATE_COUNT]


def _count_distinct(values: Array) -> int:
    return len(np.unique(time_evidence.subsample_values(values[~np.isnan(values)])))


def _covers_range(values: Array, maximum: int) -> bool:
    """Whether each third of [1, `maximum`] has at least MIN_THIRD_FRACTION of `values`.

    Count data is skewed, so it fails this test.
    """
    values = values[~np.isnan(values)]
    counts = np.bincount(((values - 1) * 3 / maximum).astype(np.intp), minlength=3)
    return bool(counts.min() >= MIN_THIRD_FRACTION * len(values))


def _covers_month(day: _Part) -> bool:
    return (
        np.nanmax(day.values) >= 28
        and _count_distinct(day.values) >= MIN_DISTINCT_DAY_COUNT
        and _covers_range(day.values, 31)
    )


def _covers_year(month: _Part) -> bool:
    return _count_distinct(month.values) == 12 and _covers_range(month.values, 12)


def _is_month_and_day(month: _Part, day: _Part) -> bool:
    """Whether `month` and `day` form dates, by calendar validity, month values or row order."""
    is_present = ~np.isnan(month.values + day.values)
    months, days = (part.values[is_present].astype(np.intp) for part in (month, day))
    counts = np.bincount(32 * months + days, minlength=13 * 32).reshape(13, 32)
    independent_counts = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(len(days), 1)
    is_invalid = np.arange(32) > DAYS_IN_MONTH[:, None]
    expected_count = independent_counts[is_invalid].sum()
    if counts[is_invalid].sum() > MAX_INVALID_RATIO * expected_count:
        return False
    return (
        expected_count >= MIN_EXPECTED_INVALID_COUNT
        or month.has_names
        or _covers_year(month)
        or _is_chronological(32 * months + days, months)
    )


def _is_year_and_month(year: _Part, month: _Part) -> bool:
    """Whether `year` and `month` form dates, by month names or chronological row order."""
    if month.has_names:
        return True
    return _covers_year(month) and _is_chronological(12 * year.values + month.values, month.values)


def _is_chronological(times: Array, months: Array) -> bool:
    """Whether rows are sorted by `times`, and over half of the changes in `months` are by 1."""
    steps = np.diff(months) % 12
    unit_step_count = np.count_nonzero((steps == 1) | (steps == 11))
    return bool(
        time_evidence.measure_step_agreement(times) >= time_evidence.MIN_ORDER_AGREEMENT
        and 2 * unit_step_count > np.count_nonzero(steps > 0)
    )
