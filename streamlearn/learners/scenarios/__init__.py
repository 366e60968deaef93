"""The spec of one model per scenario: future rows or unseen groups, and a random split."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from streamlearn.dataset.reader import BatchEncoder
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.spec import LearnerSpec
from streamlearn.options import FitOptions
from streamlearn.schema.encode import FeatureEncoder
from streamlearn.schema.schema import Schema
from streamlearn.tasks.loss import Loss

if TYPE_CHECKING:
    from streamlearn.learners.incremental import IncrementalLearner


class ScenarioSpec(LearnerSpec):
    """Trains a model of the type `base` for each of `Hyperparameters.scenarios`."""

    def __init__(self, base: LearnerSpec) -> None:
        self.base = base
        self.name, self.engines, self.options = base.name, base.engines, base.options
        self.multi_epoch_size_factor = base.multi_epoch_size_factor
        self.supports_multiple_epochs = base.supports_multiple_epochs

    def resolve_hyperparameters(
        self, options: FitOptions, schema: Schema, loss: Loss, is_multi_epoch: bool
    ) -> Hyperparameters:
        return self.base.resolve_hyperparameters(options, schema, loss, is_multi_epoch)

    def create_encoder(self, schema: Schema) -> BatchEncoder:
        return FeatureEncoder(schema, includes_numeric_features=True)  # which route the rows

    def create_learner(self, config: LearnerConfig) -> "IncrementalLearner":
        if not config.hyperparameters.scenarios:
            return self.base.create_learner(config)
        from streamlearn.learners.scenarios.learner import ScenarioLearner

        return ScenarioLearner(config, self.base)


def add_scenarios(spec: LearnerSpec, scenarios: Sequence[str]) -> LearnerSpec:
    return ScenarioSpec(spec) if scenarios and not isinstance(spec, ScenarioSpec) else spec
