"""The specification of a model type: its options and capabilities."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from streamlearn.dataset.reader import BatchEncoder
from streamlearn.learners.base import LearnerConfig, Predictor
from streamlearn.learners.hyperparameters import (
    Hyperparameters,
    get_default_learning_rate,
    get_default_linear_bits,
)
from streamlearn.options import FitOptions
from streamlearn.schema.encode import FeatureEncoder
from streamlearn.schema.schema import Schema
from streamlearn.tasks.loss import Loss

if TYPE_CHECKING:
    from streamlearn.learners.incremental import IncrementalLearner

LINEAR_OPTIONS = ("optimizer", "learning_rate", "l1", "l2", "cross")


class LearnerSpec(ABC):
    """A model type. Subclasses import their learner in `create_learner`, for a fast startup."""

    name: str  # the value of --model
    engines: tuple[str, ...] = ("numba",)
    options: tuple[str, ...] = LINEAR_OPTIONS  # the model-specific options that it supports
    required_options: tuple[str, ...] = ()
    tuned_options: tuple[str, ...] = ()  # the options that `tune` searches
    # An input of up to this many times the inference sample's cells is stored and cross-validated.
    multi_epoch_size_factor = 0
    supports_multiple_epochs = True
    supports_distributed = False  # its learner is a MergeableLearner
    runs_in_process = True  # required for continued training, new classes and use on a worker

    @property
    def tuning_spec(self) -> "LearnerSpec":
        """The model on which `tune` runs its trials."""
        return self

    def resolve_hyperparameters(
        self, options: FitOptions, schema: Schema, loss: Loss, is_multi_epoch: bool
    ) -> Hyperparameters:
        """Return the hyperparameters of `options`, with every default resolved."""
        optimizer, feature_count = options.optimizer or "ftrl", schema.features_per_row
        bits = options.bits or get_default_linear_bits(loss)
        return Hyperparameters(
            engine=options.engine or "numba",
            model=self.name,
            optimizer=optimizer,
            learning_rate=options.learning_rate
            or get_default_learning_rate(optimizer, feature_count, loss),
            l1=float(optimizer == "ftrl") if options.l1 is None else options.l1,
            l2=options.l2 or 0.0,
            bits=bits,
            linear_bits=bits,
            hidden=options.hidden or (128 if is_multi_epoch or loss.output_count > 16 else 64),
            seed=options.seed,
            features_per_row=feature_count,
            half_life=options.half_life,
        )

    def limit_scenario_epochs(self, epoch_count: int, row_count: int) -> int:
        """Return the limit on `epoch_count` for a time or group scenario of `row_count` rows."""
        return epoch_count

    def create_encoder(self, schema: Schema) -> BatchEncoder:
        return FeatureEncoder(schema)

    @abstractmethod
    def create_learner(self, config: LearnerConfig) -> "IncrementalLearner":
        """Return a learner in the state `config.initial_state`, or an untrained one."""

    def load_predictor(self, config: LearnerConfig) -> Predictor:
        """Return the predictor whose tensors are `config.initial_state`, after validating them."""
        return self.create_learner(config).get_predictor()
