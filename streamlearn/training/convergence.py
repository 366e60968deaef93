"""Decide whether a large input needs more than one epoch.

An input that fits in the inference sample is trained for multiple shuffled epochs, with feature
scaling fitted on all rows. A slightly larger input must not get a higher loss, so its learning
curve is monitored, and it is retried with multiple epochs if the expected gain justifies the cost.
"""

import bisect
import math
from dataclasses import dataclass

from streamlearn.io.replay import ReplayableSource
from streamlearn.learners.history import TrainingHistory
from streamlearn.training.ingestion import LONG_INPUT_SIZE_FACTOR, TrainingData
from streamlearn.training.planner import Retry, RetryReason

# The fraction of the loss that the last doubling of the rows must remove, to justify more epochs.
MIN_RELATIVE_GAIN, MIN_LONG_INPUT_RELATIVE_GAIN = 0.01, 0.03
NOISE_SCALE = 3.0  # twice the typical standard deviation of a row's loss, over its mean


@dataclass
class ConvergenceMonitor:
    source: ReplayableSource
    data: TrainingData
    is_long: bool = False
    is_still_improving: bool = True  # at every curve point since the input became long

    def on_curve_point(self, history: TrainingHistory) -> None:
        """Update the convergence state from `history`; stop buffering if no retry is possible."""
        if self.data.compute_size_factor(history.row_count) < LONG_INPUT_SIZE_FACTOR:
            return
        self.is_long = True
        is_improving = _estimate_gain(history)[0] > MIN_LONG_INPUT_RELATIVE_GAIN
        self.is_still_improving &= is_improving and self._allows_more_epochs(history)
        # The time order that permits a drifting label is confirmed only at the input's end.
        may_be_sorted = self.data.inference.sorted_date_column or self._has_label_drift()
        if not (self.is_still_improving or may_be_sorted):
            self.source.stop_buffering()

    def check(self, history: TrainingHistory) -> Retry | None:
        """Return a Retry if more epochs or shuffling are needed. `history` must cover all rows."""
        options = self.data.options
        if self.data.plan.is_multi_epoch or options.keeps_order or options.shuffle == "never":
            return None
        if self.data.plan.scenarios:  # their learners do not call `on_curve_point`
            self.is_long = self.data.compute_size_factor(history.row_count) > LONG_INPUT_SIZE_FACTOR
        if self._is_curve_steep(history) and self._allows_more_epochs(history):
            return Retry(
                RetryReason.NEEDS_MORE_EPOCHS,
                f"the learning curve is still steep after {history.row_count:,} rows.\n"
                "Pass --passes.",
            )
        if not self.is_long and (ranges := self.data.inference.sample_ranges):
            sampled_rows = self.data.sample.select_rows(self.data.task.label_encoder.is_labelled)
            if sampled_rows and ranges.is_exceeded_by(sampled_rows[0]):
                return Retry(
                    RetryReason.NEEDS_SHUFFLING,
                    "many values lie outside the range of the first rows.\nPass --shuffle always.",
                )
        return None

    def _is_curve_steep(self, history: TrainingHistory) -> bool:
        gain, noise = _estimate_gain(history)
        if self.is_long:
            if self._has_label_drift():  # the loss changes with the label's distribution
                return False
            return self.is_still_improving and gain > MIN_LONG_INPUT_RELATIVE_GAIN
        cost_factor = max(self.data.compute_size_factor(history.row_count) / 2, 1)
        # Changes in a loss that is not below the baseline loss are noise.
        has_signal = cost_factor == 1 or history.metrics.loss < history.metrics.baseline_loss
        return has_signal and gain + noise > MIN_RELATIVE_GAIN * cost_factor

    def _has_label_drift(self) -> bool:
        data = self.data
        if data.plan.scenarios:
            return data.inference.profile.has_label_drift
        return data.is_chronological and data.label_order.has_drift()

    def _allows_more_epochs(self, history: TrainingHistory) -> bool:
        return self.data.options.passes is None and history.benefits_from_epochs


def _estimate_gain(history: TrainingHistory) -> tuple[float, float]:
    """Return the relative loss decrease over about the last row doubling, and its uncertainty."""
    row_counts = [row_count for row_count, _ in history.curve]
    middle_index = bisect.bisect_right(row_counts, max(row_counts, default=0) / 1.5) - 1
    if middle_index < 1:
        return 0.0, 0.0
    start, middle, end = (history.curve[index] for index in (middle_index - 1, middle_index, -1))
    earlier_loss = _compute_interval_loss(start, middle)
    later_loss = _compute_interval_loss(middle, end)
    scored_row_count = history.metrics.row_count * (middle[0] - start[0]) / history.row_count
    gain = 1 - later_loss / earlier_loss if earlier_loss > 0 else 0.0
    return gain, NOISE_SCALE / math.sqrt(max(scored_row_count, 1))


def _compute_interval_loss(start: list[float], end: list[float]) -> float:
    """Return the mean loss between two curve points, each a row count and a cumulative mean."""
    return (end[0] * end[1] - start[0] * start[1]) / (end[0] - start[0])
