"""Sample the timestamps of a stream in bounded memory, and estimate the period that they cover."""

import math
from typing import Any

import numpy as np

from streamlearn.runtime.arithmetic import Array

Period = tuple[float, float]

TAIL_ROW_COUNT = 5  # the median of this many last rows is the end of an input in time order
ORDERED_END_QUANTILE = 0.97
MIN_RANK_CORRELATION, MAX_INVERSION_FRACTION = 0.9, 0.1  # of an input in time order
MAX_OUTLIER_FRACTION = 0.1  # of the rows, at each end of the period
MIN_OUTLIER_GAP = 0.25  # times the span of the central rows
PERIOD_STEP_COUNT = 1000


class TimestampSample:
    """The timestamps of every `stride`-th row, and of the last rows. Missing ones are -inf.

    The stride is a power of two that doubles to keep at most `max_size` values, so the sample does
    not depend on the batch boundaries. The input is expected to have `min_row_count` rows or more.
    A subclass may accept batches of another type, and parse their sampled rows later.
    """

    def __init__(self, max_size: int, min_row_count: int = 0) -> None:
        self.max_size, self.row_count = max_size, 0
        self.stride = 1 << (max(min_row_count - 1, 0) // max_size).bit_length()
        self._timestamps: Array = np.empty(0)
        self._pending_rows: list[Any] = []
        self._last_batches: list[Any] = []

    def add(self, batch: Any) -> None:
        """Sample the next rows."""
        if not len(batch):
            return
        first_row, self.row_count = self.row_count, self.row_count + len(batch)
        while self.row_count > self.stride * self.max_size:
            self._timestamps = self._parse_pending_rows()[::2]
            self.stride *= 2
        if len(indices := np.arange(-first_row % self.stride, len(batch), self.stride)):
            self._pending_rows.append(self._copy_rows(batch, indices))
        self._last_batches.append(batch)
        while sum(map(len, self._last_batches[1:])) >= TAIL_ROW_COUNT:
            del self._last_batches[0]

    def get_timestamps(self) -> Array:
        """Return the sampled timestamps that are not missing: float64, in input order."""
        return _drop_missing(self._parse_pending_rows())

    def estimate_period(self) -> Period | None:
        tails = [
            self._copy_rows(batch, np.arange(len(batch))[-TAIL_ROW_COUNT:])
            for batch in self._last_batches
        ]
        last_timestamps = self._parse(tails)[-TAIL_ROW_COUNT:]
        return estimate_period(self.get_timestamps(), _drop_missing(last_timestamps))

    def _parse_pending_rows(self) -> Array:
        self._timestamps = np.append(self._timestamps, self._parse(self._pending_rows))
        self._pending_rows = []
        return self._timestamps

    def _copy_rows(self, batch: Any, indices: Array) -> Any:
        return batch[indices]

    def _parse(self, batches: list[Any]) -> Array:
        return np.concatenate([np.empty(0), *batches])


def _drop_missing(timestamps: Array) -> Array:
    return timestamps[np.isfinite(timestamps)]


def estimate_period(timestamps: Array, last_timestamps: Array) -> Period | None:
    """Return the range of `timestamps` without outliers, or None if it is empty.

    Both arrays are finite and in input order. The end errs early, because a row after it is scored
    by the model that does not rely on the row's neighbours.
    """
    if len(timestamps) < 2:
        return None
    values = np.sort(timestamps)
    start, end = -_find_last_inlier(-values[::-1]), _find_last_inlier(values)
    if len(last_timestamps) and is_in_time_order(timestamps):
        quantile = float(np.quantile(values, ORDERED_END_QUANTILE, method="lower"))
        last_timestamp = float(np.median(last_timestamps))
        if last_timestamp - end > MIN_OUTLIER_GAP * (end - start):  # placeholders, sorted last
            last_timestamp = end
        end = max(last_timestamp, min(quantile, end))
    if end <= start:
        return None
    step = 2.0 ** round(math.log2((end - start) / PERIOD_STEP_COUNT))  # exact in floating point
    # Rounding hides a single row's timestamp, but would also cover the first later rows.
    is_shared = max(np.count_nonzero(array == end) for array in (values, last_timestamps)) > 1
    return (math.ceil(start / step) - 1) * step, end if is_shared else (
        math.floor(end / step) + 1
    ) * step


def _find_last_inlier(sorted_values: Array) -> float:
    """Return the largest of `sorted_values` before a wide gap in their upper tail."""
    tail_count = math.ceil(MAX_OUTLIER_FRACTION * len(sorted_values))
    tail = sorted_values[-tail_count - 1 :]
    central_values = sorted_values[tail_count:-tail_count]
    steps = np.diff(central_values)
    if not steps.any():
        return float(tail[-1])
    # With few distinct values, such as four quarters, an ordinary step is wide too.
    min_gap = max(MIN_OUTLIER_GAP * steps.sum(), 3 * np.median(steps[steps > 0]))
    gap_indices = np.flatnonzero(np.diff(tail) > min_gap)
    return float(tail[gap_indices[0] if len(gap_indices) else -1])


def is_in_time_order(timestamps: Array) -> bool:
    """Return whether the finite `timestamps` ascend overall, apart from a few glitches."""
    if len(timestamps) < 2 or timestamps.min() == timestamps.max():
        return False
    ranks = np.argsort(np.argsort(timestamps, kind="stable"))
    correlation = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]
    # Rows are compared some distance apart, because a log's adjacent rows are often out of order.
    lag = len(timestamps) // 200 + 1
    inversion_fraction = np.mean(timestamps[lag:] < timestamps[:-lag])
    return bool(correlation > MIN_RANK_CORRELATION and inversion_fraction <= MAX_INVERSION_FRACTION)


def merge_periods(*periods: Period | None) -> Period | None:
    """Return the shortest period that covers all `periods` other than None."""
    bounds = [bound for period in periods if period for bound in period]
    return (min(bounds), max(bounds)) if bounds else None
