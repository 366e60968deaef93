"""`--model counts`: smoothed class counts or label means for each key."""

from dataclasses import replace
from typing import TYPE_CHECKING

from streamlearn.dataset.reader import BatchEncoder
from streamlearn.errors import UsageError
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.spec import LearnerSpec
from streamlearn.options import FitOptions
from streamlearn.schema.keys import KeyEncoder
from streamlearn.schema.schema import Schema
from streamlearn.tasks.loss import Loss

if TYPE_CHECKING:
    from streamlearn.learners.counts.learner import CountsLearner


class CountsSpec(LearnerSpec):
    name = "counts"
    options = required_options = ("key",)
    supports_multiple_epochs = False

    def resolve_hyperparameters(
        self, options: FitOptions, schema: Schema, loss: Loss, is_multi_epoch: bool
    ) -> Hyperparameters:
        options = replace(options, bits=options.bits or 24)
        return super().resolve_hyperparameters(options, schema, loss, is_multi_epoch)

    def create_encoder(self, schema: Schema) -> BatchEncoder:
        return KeyEncoder(schema)

    def create_learner(self, config: LearnerConfig) -> "CountsLearner":
        from streamlearn.learners.counts.learner import CountsLearner, MeansLearner

        if config.loss.name in ("logistic", "softmax"):
            return CountsLearner.from_config(config)
        if config.loss.name in ("squared", "poisson"):
            return MeansLearner.from_config(config)
        raise UsageError(
            f"--model counts keeps each key's mean, and has no {config.loss.name} loss.\n"
            "Omit --loss, or choose another model."
        )
