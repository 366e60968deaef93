"""`--model net`: an ensemble of a neural network and a linear model.

On small datasets the network has a higher validation loss than the linear model. Each member
is early-stopped separately, and the ensemble's weights are fitted on held-out rows.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.ensemble import EnsembleSpec
from streamlearn.learners.ensemble.weights import MemberConfig
from streamlearn.learners.hyperparameters import Hyperparameters, get_default_linear_bits
from streamlearn.learners.linear import LinearSpec
from streamlearn.learners.spec import LINEAR_OPTIONS, LearnerSpec
from streamlearn.options import FitOptions
from streamlearn.schema.schema import Schema
from streamlearn.tasks.loss import Loss

if TYPE_CHECKING:
    from streamlearn.learners.network.learner import NetworkLearner


class EmbeddingNetworkSpec(LearnerSpec):
    """The spec of the network without the linear model, for use as an ensemble member."""

    name = "net"

    def create_learner(self, config: LearnerConfig) -> "NetworkLearner":
        from streamlearn.learners.network.learner import NetworkLearner

        return NetworkLearner.from_config(config)


class NetworkEnsembleSpec(EnsembleSpec):
    name = "net"
    options = (*LINEAR_OPTIONS, "hidden")
    tuned_options: tuple[str, ...] = ("learning_rate", "l1", "l2", "bits", "hidden")

    def list_members(self, config: LearnerConfig) -> list[tuple[LearnerSpec, MemberConfig]]:
        return [
            (LinearSpec(), MemberConfig(prior_weight=1.0)),
            (EmbeddingNetworkSpec(), MemberConfig(prior_weight=0.0)),
        ]

    def resolve_hyperparameters(
        self, options: FitOptions, schema: Schema, loss: Loss, is_multi_epoch: bool
    ) -> Hyperparameters:
        hyperparameters = super().resolve_hyperparameters(options, schema, loss, is_multi_epoch)
        linear_bits = get_default_linear_bits(loss)
        bits = options.bits or max(23 if hyperparameters.hidden <= 64 else 24, linear_bits)
        return replace(hyperparameters, bits=bits, linear_bits=min(bits, linear_bits))
