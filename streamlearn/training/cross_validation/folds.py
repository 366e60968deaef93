"""The strategies that divide split keys into folds: by hash bucket, or by period."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.date.calendar import SECONDS_PER_DAY
from streamlearn.errors import DataError, UsageError, quote
from streamlearn.options import CrossValidateOptions
from streamlearn.parsers import MAX_FOLD_COUNT
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.regression.reservoir import Reservoir
from streamlearn.training.cross_validation.row_keys import KeyPredicate

DEFAULT_FOLD_COUNT = 5
DEFAULT_CALENDAR_FOLD_COUNT = 10
BUCKET_COUNT = 1 << 16
TIMESTAMP_SAMPLE_SIZE = 200_000
EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, and Monday is 0


class Fold(NamedTuple):
    is_training: KeyPredicate
    is_validation: KeyPredicate


class FoldPlanner(ABC):
    """Accumulates the split keys of the labelled rows in bounded memory, then creates the folds."""

    @abstractmethod
    def add(self, keys: Array) -> None:
        """Add float64 `keys` without NaN."""

    @abstractmethod
    def create_folds(self) -> list[Fold]:
        """Return folds with disjoint validation rows. Raise DataError if there are too few keys."""


class BucketPlanner(FoldPlanner):
    """Assigns each of BUCKET_COUNT hash buckets to a fold, so that the folds have similar sizes.

    `unit_name` is what a bucket holds, for errors: "rows" or "groups".
    """

    def __init__(self, options: CrossValidateOptions, unit_name: str) -> None:
        if options.folds == 1:
            raise UsageError(
                "--folds 1 leaves no row to train on, as there is no time column.\n"
                "Pass --folds 2 or more, or --time COL."
            )
        self.requested_count, self.unit_name = options.folds, unit_name
        self.row_counts = np.zeros(BUCKET_COUNT, np.int64)

    def add(self, keys: Array) -> None:
        np.add.at(self.row_counts, keys.astype(np.intp), 1)

    def create_folds(self) -> list[Fold]:
        used_count = int(np.count_nonzero(self.row_counts))
        fold_count = self.requested_count or min(max(used_count, 2), DEFAULT_FOLD_COUNT)
        if used_count < fold_count:
            raise DataError(
                f"{fold_count} folds need {fold_count} or more {self.unit_name} with a label, but "
                f"the input has {used_count}.\nPass fewer --folds, or more {self.unit_name}."
            )
        fold_by_bucket = np.arange(BUCKET_COUNT) % fold_count  # kept if no row has a label
        sizes = [(0, fold_index) for fold_index in range(fold_count)]
        buckets = np.argsort(-self.row_counts, kind="stable")[:used_count]
        for bucket, row_count in zip(buckets, self.row_counts[buckets].tolist(), strict=True):
            size, fold_by_bucket[bucket] = sizes[0]
            heapq.heapreplace(sizes, (size + row_count, sizes[0][1]))
        return [
            Fold(_match_buckets(fold_by_bucket != index), _match_buckets(fold_by_bucket == index))
            for index in range(fold_count)
        ]


def _match_buckets(is_selected: Array) -> KeyPredicate:
    table = np.append(is_selected, False)
    return lambda keys: table[np.where(np.isnan(keys), BUCKET_COUNT, keys).astype(np.intp)]


class BacktestPlanner(FoldPlanner):
    """Validates on consecutive periods of `column`, each trained on the rows before it.

    Raises UsageError if --every or --gap does not suit the type of `column`.
    """

    def __init__(self, options: CrossValidateOptions, column: Column) -> None:
        _check_units(options, column)
        self.options, self.column = options, column
        self.gap = options.gap.length if options.gap else 0.0
        self.min_timestamp = math.inf
        self.sample = Reservoir(TIMESTAMP_SAMPLE_SIZE)
        self.latest_starts = np.empty(0)  # of the calendar periods that have rows

    def add(self, keys: Array) -> None:
        self.min_timestamp = float(keys.min(initial=self.min_timestamp))
        if self.options.every:
            days = np.unique(keys // SECONDS_PER_DAY)
            starts = compute_period_starts(days * SECONDS_PER_DAY, self.options.every)
            self.latest_starts = np.union1d(self.latest_starts, starts)[-MAX_FOLD_COUNT:]
        else:
            self.sample.add(keys)

    def create_folds(self) -> list[Fold]:
        if every := self.options.every:
            starts = self.latest_starts[self.latest_starts - self.gap > self.min_timestamp]
            starts = starts[-self._get_fold_count(len(starts), DEFAULT_CALENDAR_FOLD_COUNT) :]
            ends: Sequence[float] = compute_period_starts(starts, every, offset=1).tolist()
        else:
            starts = self._compute_quantile_starts()
            ends = [*starts[1:], math.inf]
        return [self._create_fold(start, end) for start, end in zip(starts, ends, strict=True)]

    def _create_fold(self, start: float, end: float) -> Fold:
        return Fold(
            is_training=lambda keys: keys < start - self.gap,
            is_validation=lambda keys: (keys >= start) & (keys < end),
        )

    def _compute_quantile_starts(self) -> Array:
        """Split the rows into blocks of similar size, and return the start of all but the first.

        Rows with equal timestamps are in one block. The first block is extended by the gap.
        """
        (timestamps,) = self.sample.get_columns() or [np.empty(0)]
        timestamps = np.sort(timestamps[timestamps - self.gap > self.min_timestamp])
        values, ranks = np.unique(timestamps, return_index=True)
        fold_count = self._get_fold_count(len(values), DEFAULT_FOLD_COUNT)
        # The rows at `min_timestamp` are in the first block, but not in `timestamps`.
        first_count = 0 if self.gap else self.sample.size - len(timestamps)
        block_size = (first_count + len(timestamps)) / (fold_count + 1)
        indices = [-1]
        for fold_index in range(fold_count):
            nearest_index = int(
                np.abs(first_count + ranks - (fold_index + 1) * block_size).argmin()
            )
            max_index = len(values) - fold_count + fold_index
            indices.append(min(max(nearest_index, indices[-1] + 1), max_index))
        return values[indices[1:]]

    def _get_fold_count(self, available_count: int, default_count: int) -> int:
        """Return the number of folds, given that `available_count` periods have training rows."""
        options = self.options
        if available_count and available_count >= (options.folds or 1):
            return options.folds or min(default_count, available_count)
        unit = options.every or "value"
        condition = f"of {quote(self.column.name)} with earlier rows to train on"
        if self.gap:
            condition += f", before --gap {options.gap}"
        if available_count:
            raise DataError(
                f"--folds {options.folds}: the input has only {available_count} "
                f"{unit}{'s' * (available_count > 1)} {condition}.\n"
                f"Pass --folds {available_count}, or omit it."
            )
        hints = ["a shorter --every"] * (unit in ("week", "month"))
        hints += ["a shorter --gap"] * bool(self.gap)
        raise DataError(
            f"the input has no {unit} {condition}.\n"
            f"Pass {' or '.join(hints or ['another --time'])}, or --time none for k-fold."
        )


def compute_period_starts(timestamps: Array, every: str, offset: int = 0) -> Array:
    """Return the start of the day, week (from Monday) or month `offset` periods after each time."""
    days = (timestamps // SECONDS_PER_DAY).astype(np.int64)
    if every == "month":
        months = days.astype("datetime64[D]").astype("datetime64[M]") + offset
        days = months.astype("datetime64[D]").astype(np.int64)
    elif every == "week":
        days += 7 * offset - (days + EPOCH_WEEKDAY) % 7
    else:
        days += offset
    return days * float(SECONDS_PER_DAY)


def _check_units(options: CrossValidateOptions, column: Column) -> None:
    name, gap, is_date = quote(column.name), options.gap, column.is_time
    if options.every and not is_date:
        raise UsageError(
            f"--every {options.every} needs dates, but the time column {name} holds "
            f"{column.display_name}.\nOmit --every, or read the column with --date."
        )
    if not gap or not gap.length or gap.is_duration == is_date:
        return
    raise UsageError(
        f"--gap {gap}: the time column {name} holds {column.display_name}.\n"
        + (f"Add a unit, as in {gap}d or {gap}h." if is_date else "Give a number, with no unit.")
    )
