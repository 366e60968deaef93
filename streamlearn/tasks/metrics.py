"""The base classes of metrics, which accumulate in constant memory and can be merged."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Self

from streamlearn.runtime.arithmetic import Array


@dataclass(frozen=True, kw_only=True)
class EvaluationResult:
    """The result of `evaluate`. Field names, in subclasses too, are the keys of its JSON.

    A field `base_X` is the metric X of the baseline: the best constant prediction.
    """

    rows: int
    skipped: int = 0
    first_skipped: list[str] = field(default_factory=list)
    unlabelled: int = 0
    drift: list[dict[str, Any]] = field(default_factory=list)
    groups: list[dict[str, Any]] | None = None  # with --by
    compare: dict[str, Any] | None = None  # with --compare
    training_period: dict[str, Any] | None = None  # with the fraction of the rows inside it
    metrics: Any = field(default=None, repr=False, compare=False)  # the accumulator, for charts

    def to_json(self) -> dict[str, Any]:
        values = {
            result_field.name: getattr(self, result_field.name) for result_field in fields(self)
        }
        del values["metrics"]
        for name in ("drift", "training_period", "groups", "compare"):  # last, or omitted if None
            if (value := values.pop(name)) is not None:
                values[name] = value
        return values

    def select_metrics(self, keys: Iterable[str]) -> dict[str, Any]:
        """Return the mean prediction and label, and the metrics in `keys` with their baselines."""
        selected_keys = {"mean_prediction", "mean_label", *keys}
        return {
            key: value
            for key, value in self.to_json().items()
            if key.removeprefix("base_") in selected_keys
        }

    def format_details(self) -> list[str]:
        """Return the lines to print below the table of metrics."""
        return []


class Metrics(ABC):
    """An accumulator of predictions and labels."""

    row_count = 0
    total_loss = 0.0
    total_weight = 0.0
    total_squared_weight = 0.0  # updated by the caller of `add`, if the weights are not uniform

    @property
    def effective_row_count(self) -> float:
        """Kish's effective sample size."""
        if not self.total_squared_weight:
            return self.row_count
        return self.total_weight**2 / self.total_squared_weight

    @property
    def loss(self) -> float:
        return self.total_loss / self.total_weight if self.total_weight else float("nan")

    @property
    def dispersion(self) -> float:
        """`Loss.compute_dispersion` on the accumulated rows."""
        return 1.0

    @property
    @abstractmethod
    def baseline_loss(self) -> float:
        """The `loss` of the best constant prediction for the accumulated rows."""

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in vars(self).values())

    def find_min_cost_threshold(
        self, false_positive_cost: float, false_negative_cost: float
    ) -> dict[str, Any]:
        """Return the result's fields for the threshold that minimizes the total cost.

        Call `TaskEvaluator.check_supports_costs` first.
        """
        raise NotImplementedError

    @abstractmethod
    def add(self, predictions: Array, labels: Array, weights: Array) -> None:
        """Add `predictions`, shape (row_count, output_count), with a label and a weight per row."""

    @abstractmethod
    def merge(self, other: Self) -> None: ...

    @abstractmethod
    def compute_result(self, top_k: int = 5) -> EvaluationResult:
        """Return the metrics of the accumulated rows, with ranking metrics at cutoff `top_k`."""
