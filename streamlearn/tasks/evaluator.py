"""The interface that selects and interprets a task's metrics."""

from abc import ABC, abstractmethod
from typing import ClassVar

from streamlearn.errors import UsageError
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.metrics import Metrics


class TaskEvaluator(ABC):
    baseline_name: ClassVar[str]  # what reports call the best constant prediction

    @property
    @abstractmethod
    def metric_titles(self) -> dict[str, str]:
        """Display titles by `EvaluationResult` key, the loss first. A title may contain `{k}`."""

    @property
    def loss_key(self) -> str:
        return next(iter(self.metric_titles))

    @property
    def loss_title(self) -> str:
        return self.metric_titles[self.loss_key]

    @abstractmethod
    def create_metrics(self, coarse: bool = False) -> Metrics:
        """Return an empty accumulator, with fewer bins if `coarse` so that many fit in memory."""

    def check_supports_costs(self) -> None:
        """Raise UsageError for --cost, unless a threshold converts a prediction to a decision."""
        raise UsageError("--cost finds a threshold, which needs a label of two classes.")

    def convert_loss_to_metric(self, mean_loss: float) -> float:
        """Convert the mean of `Loss.compute_row_losses` to the metric `loss_key`."""
        return mean_loss

    @abstractmethod
    def detect_divergence(self, metrics: Metrics, predictions: Array | None = None) -> str | None:
        """Return the evidence in `metrics` that the model has diverged, or None.

        Args:
            metrics: Accumulated on rows from the training distribution.
            predictions: Shape (row_count, output_count). Pass them if the model was trained on
                those same rows.
        """
