"""The interfaces of learners and predictors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import Dataset
from streamlearn.learners.history import TrainingHistory
from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.tensors import State, Tensors
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.context import TrainingContext
from streamlearn.schema.schema import Schema
from streamlearn.tasks.loss import Loss
from streamlearn.tasks.metrics import Metrics
from streamlearn.validation.out_of_fold import LabelledPredictions, OutOfFoldPredictions
from streamlearn.validation.splitters import Splitter


class MemberStats(NamedTuple):
    """The weight and the validation loss of one ensemble member."""

    weight: float
    loss: float  # the mean validation loss of its own predictions, or NaN
    pruned_at_row: int | None = None  # the row of a stream at which it was removed


class Predictor(ABC):
    """A trained model. Prediction does not mutate its arrays, so it is thread-safe."""

    loss: Loss

    @abstractmethod
    def predict(self, features: Any) -> Array:
        """Return float32 of shape (row_count, output_count) for the encoder's `features`."""

    @abstractmethod
    def get_tensors(self) -> Tensors:
        """Return the model file's arrays, uncopied. No value may derive from a single row."""

    @abstractmethod
    def get_table_stats(self) -> dict[str, int]:
        """Return the summary's `table`: statistics such as the counts `slots` and `used`."""

    def get_linear_model(self) -> "LinearModel | None":
        """Return this predictor, or a member with a positive weight, that is a linear model."""
        return None

    @property
    def is_linear(self) -> bool:
        """Whether the scores are those of `get_linear_model`, in each scenario."""
        return self.get_linear_model() is self

    def split_linear_inputs(self, features: Any) -> tuple[Any, Array | float]:
        """Return the linear model's inputs from `features`, and the trend's score offsets."""
        return features, 0.0

    def list_scenarios(self) -> list["Predictor"]:
        """Return the predictor of each scenario, or none if one predictor scores all rows."""
        return []

    def assign_scenarios(self, features: Any) -> Array:
        """Return each row's index in `list_scenarios`, with shape (row_count,)."""
        raise NotImplementedError

    def get_routing_tensors(self) -> State:
        """Return the tensors that belong to no single scenario's model."""
        return {}

    def get_member_stats(self) -> dict[str, MemberStats]:
        return {}

    def with_schema(self, schema: Schema) -> "Predictor":
        """Return this predictor for `schema`, which may have a longer training period."""
        return self

    def predict_batch(self, batch: Batch) -> LabelledPredictions:
        return LabelledPredictions(self.predict(batch.features), batch.labels, batch.weights)

    def close(self) -> None:  # noqa: B027
        """Stop any child process. The next prediction restarts the process."""


class LinearModel(Predictor):
    @abstractmethod
    def get_weights(self, hashes: Array) -> Array:
        """Return float32 of shape (len(hashes), output_count) for uint32 feature `hashes`."""

    def get_linear_model(self) -> "LinearModel":
        return self


class TrainingSchedule(NamedTuple):
    """The fields of a training plan that a learner uses."""

    max_epoch_count: int = 1
    selects_epoch_count: bool = False  # by cross-validation, instead of taking the maximum
    is_multi_epoch: bool = False  # the dataset is stored, and is small enough for several epochs
    applies_decay: bool = True  # for a half-life; if False, the rows' weights already do
    expects_more_rows: bool = False  # training will continue, so no member may be removed
    checkpoint_row_count: int | None = None  # between calls of `on_checkpoint`


@dataclass(frozen=True)
class TrainingCallbacks:
    """Callbacks that an incremental learner invokes during its first epoch."""

    on_checkpoint: Callable[[Predictor, TrainingHistory], None] = lambda predictor, history: None
    on_curve_point: Callable[[TrainingHistory], None] = lambda history: None


@dataclass(frozen=True)
class LearnerConfig:
    """A learner's configuration. `create_metrics` is required only for training."""

    hyperparameters: Hyperparameters
    schema: Schema
    loss: Loss
    initial_state: State | None = None  # for continued training
    schedule: TrainingSchedule = field(default_factory=TrainingSchedule)
    callbacks: TrainingCallbacks = field(default_factory=TrainingCallbacks)
    create_metrics: Callable[[], Metrics] | None = None
    min_row_count: int = 0  # of the dataset, as far as it is known

    def create_history(self) -> TrainingHistory:
        assert self.create_metrics
        return TrainingHistory(self.create_metrics)


@dataclass(frozen=True)
class FitResult:
    predictor: Predictor
    history: TrainingHistory
    out_of_fold: OutOfFoldPredictions = field(default_factory=list)


class Learner(ABC):
    """Trains one predictor. `IncrementalLearner` and `MergeableLearner` add capabilities."""

    def __init__(self, config: LearnerConfig) -> None:
        self.config = config

    @abstractmethod
    def fit(self, dataset: Dataset, splitter: Splitter, context: TrainingContext) -> FitResult:
        """Train on `dataset`. All validation rows come from `splitter`."""

    @abstractmethod
    def refit(
        self, result: FitResult, dataset: Dataset, splitter: Splitter, context: TrainingContext
    ) -> FitResult:
        """Retrain from scratch on a larger `dataset`, with the epoch count of `result`."""

    def close(self) -> None:  # noqa: B027
        """Stop any thread or child process."""
