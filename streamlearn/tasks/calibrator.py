"""The interface for post-hoc calibration of raw predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.metrics import Metrics


class InSamplePredictions(NamedTuple):
    """A model's predictions for a uniform sample of its training rows."""

    predictions: Array  # float32, shape (row_count, output_count)
    labels: Array  # shape (row_count,)
    sample_fraction: float  # of the training rows


class Calibrator(ABC):
    def calibrate(  # noqa: B027
        self,
        metrics: Metrics,
        is_held_out: bool,
        predict_in_sample: Callable[[], InSamplePredictions | None],
    ) -> None:
        """Fit the correction that `adjust_predictions` applies. The default fits none.

        Args:
            metrics: The validation metrics of training.
            is_held_out: Whether `metrics` come from held-out rows, not progressive validation.
            predict_in_sample: Returns None if no representative sample is available.
        """

    def get_score_shifts(self) -> tuple[float, ...]:
        """Return the per-output score shifts fitted by `calibrate`, or () if there are none."""
        return ()

    @abstractmethod
    def adjust_predictions(self, predictions: Array) -> Array:
        """Calibrate float32 `predictions`, shape (row_count, output_count), and clip them."""
