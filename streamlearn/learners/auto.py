"""`--model auto`: an ensemble of a linear model, a neural network and trees."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

from streamlearn.dataset.reader import BatchEncoder
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.ensemble.weights import MemberConfig
from streamlearn.learners.hyperparameters import Hyperparameters, rescale_learning_rate
from streamlearn.learners.linear import LinearSpec
from streamlearn.learners.network import EmbeddingNetworkSpec, NetworkEnsembleSpec
from streamlearn.learners.spec import LearnerSpec
from streamlearn.learners.trees import TreesSpec
from streamlearn.options import FitOptions
from streamlearn.schema.encode import FeatureEncoder
from streamlearn.schema.schema import Schema
from streamlearn.tasks.loss import Loss

if TYPE_CHECKING:
    from streamlearn.learners.linear.learner import LinearLearner

MAX_STREAMING_TREE_OUTPUT_COUNT = 20  # with more classes, trees are too slow for a large dataset
MAX_TREE_OUTPUT_COUNT = 128
MAX_PAIRED_COLUMN_COUNT = 24
MAX_SCENARIO_UPDATE_COUNT = 600_000  # rows times epochs
MAX_PAIR_WEIGHT_COUNT = 20_000  # per row: one for each pair and output
# Trees are the slowest member, but their gain early in a stream tends to double later.
MIN_EARLY_TREE_GAIN = 0.0075


class AllPairsSpec(LinearSpec):
    """The linear model with every pair of columns crossed."""

    name = "pairs"

    def create_learner(self, config: LearnerConfig) -> "LinearLearner":
        hyperparameters, schema = config.hyperparameters, config.schema
        crosses = {*schema.crosses, *itertools.combinations(range(schema.layout.field_count), 2)}
        feature_count = hyperparameters.features_per_row + len(crosses) - len(schema.crosses)
        learning_rate = rescale_learning_rate(
            hyperparameters.learning_rate or 0, hyperparameters.features_per_row, feature_count
        )
        hyperparameters = replace(
            hyperparameters, learning_rate=learning_rate, features_per_row=feature_count
        )
        schema = replace(schema, crosses=tuple(sorted(crosses)))
        return super().create_learner(
            replace(config, hyperparameters=hyperparameters, schema=schema)
        )


class AutoSpec(NetworkEnsembleSpec):
    name = "auto"
    tuned_options = ("cross", "l1", "l2")
    multi_epoch_size_factor = TreesSpec.multi_epoch_size_factor
    removes_unused_members = True

    @property
    def tuning_spec(self) -> LearnerSpec:
        return LinearSpec()

    def resolve_hyperparameters(
        self, options: FitOptions, schema: Schema, loss: Loss, is_multi_epoch: bool
    ) -> Hyperparameters:
        """Return the hyperparameters with `members` selected.

        The all-pairs model lowers the loss of multiclass tasks, and replaces the plain linear model
        on a single-pass dataset.
        """
        column_count, output_count = schema.layout.field_count, loss.output_count
        pair_count = column_count * (column_count - 1) // 2
        can_cross = 2 <= column_count <= MAX_PAIRED_COLUMN_COUNT
        can_cross &= pair_count * output_count <= MAX_PAIR_WEIGHT_COUNT
        uses_plain_linear = is_multi_epoch or options.save_every or not can_cross
        members = ["linear" if uses_plain_linear else "pairs", "net"]
        if uses_plain_linear and can_cross and output_count > MAX_STREAMING_TREE_OUTPUT_COUNT:
            members.append("pairs")
        max_output_count = (
            MAX_TREE_OUTPUT_COUNT if is_multi_epoch else MAX_STREAMING_TREE_OUTPUT_COUNT
        )
        if column_count and output_count <= max_output_count:
            members.append("trees")
        hyperparameters = super().resolve_hyperparameters(options, schema, loss, is_multi_epoch)
        return replace(hyperparameters, members=tuple(members))

    def list_members(self, config: LearnerConfig) -> list[tuple[LearnerSpec, MemberConfig]]:
        network_config = MemberConfig(
            prior_weight=0.2, pruning_row_count=1 << 20, min_relative_gain=0.001
        )
        trees_config = MemberConfig(
            prior_weight=0.4,
            pruning_row_count=1 << 16,
            min_relative_gain=MIN_EARLY_TREE_GAIN,
        )
        members: dict[str, tuple[LearnerSpec, MemberConfig]] = {
            "linear": (LinearSpec(), MemberConfig(prior_weight=0.4)),
            "pairs": (AllPairsSpec(), MemberConfig(prior_weight=0.3)),
            "net": (EmbeddingNetworkSpec(), network_config),
            "trees": (TreesSpec(), trees_config),
        }
        return [members[name] for name in config.hyperparameters.members]

    def limit_scenario_epochs(self, epoch_count: int, row_count: int) -> int:
        """Return `epoch_count`, capped by MAX_SCENARIO_UPDATE_COUNT to bound each fold's cost.

        In a time or group scenario, slowly converging members seldom get a high ensemble weight.
        """
        return min(epoch_count, max(MAX_SCENARIO_UPDATE_COUNT // max(row_count, 1), 2))

    def create_encoder(self, schema: Schema) -> BatchEncoder:
        return FeatureEncoder(schema, includes_numeric_features=True)
