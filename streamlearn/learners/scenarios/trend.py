"""A linear trend in a numeric label's score, which the learners cannot extrapolate."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.dataset.batch import Batch
from streamlearn.learners.scenarios.routing import TimeFeature
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.loss import Loss


class Trend(NamedTuple):
    """Adds `slope * (time - center)` to the scores, extrapolating up to one period length."""

    time: TimeFeature
    slope: float
    center: float
    is_frozen: bool = False  # `time` no longer follows the schema's period

    @classmethod
    def fit(cls, time: TimeFeature, batch: Batch, blocks: Array, loss: Loss) -> "Trend":
        """Fit a line to the mean label of each block. `blocks` has each row's block index."""
        trend = cls(time, slope=0.0, center=0.0)
        weights = np.bincount(blocks, batch.weights)
        labels = batch.labels.clip(-loss.label_limit, loss.label_limit)
        times, means = (
            np.bincount(blocks, values * batch.weights)[weights > 0] / weights[weights > 0]
            for values in (trend._read_times(batch.features), labels)
        )
        if len(times) < 3 or not times.var():
            return trend
        scores = means if loss.is_translation_invariant else loss.compute_scores(means)
        slope = np.mean((times - times.mean()) * scores) / times.var()
        return cls(time, float(slope), float(times.mean()))

    @classmethod
    def from_tensor(cls, time: TimeFeature, tensor: Array) -> "Trend":
        slope, center, start, end = tensor.tolist()
        if start < end:
            return cls(time._replace(start=start, end=end), slope, center, is_frozen=True)
        return cls(time, slope, center)

    def to_tensor(self) -> Array:
        """Return the slope, the center, and the frozen period (two zeros if not frozen)."""
        return np.array([self.slope, self.center, *(self.time[1:] if self.is_frozen else (0, 0))])

    def extend_period(self, time: TimeFeature) -> "Trend":
        """Return the trend for the longer period of `time`, whose rows have been trained on.

        If their times were clipped, the model has fitted the remainder of the trend. The period is
        then frozen, since a longer period would add that remainder twice.
        """
        low, high = self._time_limits
        if self.is_frozen or time.start < low or time.end > high:
            return self._replace(is_frozen=True)
        return self._replace(time=time)

    @property
    def _time_limits(self) -> tuple[float, float]:
        _, start, end = self.time
        return start - (end - start), end + (end - start)

    def _read_times(self, features: Features) -> Array:
        _, start, end = self.time
        times = np.nan_to_num(self.time.read(features), nan=(start + end) / 2).astype(float)
        return times.clip(*self._time_limits)

    def compute_offsets(self, features: Features) -> Array:
        """Return the scores of the trend: float32 of shape (row_count,)."""
        return (self.slope * (self._read_times(features) - self.center)).astype(np.float32)

    def remove(self, batch: Batch, loss: Loss) -> Batch:
        """Return `batch` with labels and weights that have the same loss without the trend."""
        offsets = self.compute_offsets(batch.features)
        labels, weights = loss.remove_offsets(batch.labels, batch.weights, offsets)
        return replace(batch, labels=labels, weights=weights)
