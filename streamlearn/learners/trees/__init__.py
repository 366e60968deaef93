"""`--model trees`: gradient-boosted trees, with memory use independent of the row count."""

from typing import TYPE_CHECKING

from streamlearn.dataset.reader import BatchEncoder
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.spec import LearnerSpec
from streamlearn.schema.encode import FeatureEncoder
from streamlearn.schema.schema import Schema

if TYPE_CHECKING:
    from streamlearn.learners.trees.learner import TreesLearner


class TreesSpec(LearnerSpec):
    name = "trees"
    options = ()
    multi_epoch_size_factor = 4
    supports_multiple_epochs = False

    def create_encoder(self, schema: Schema) -> BatchEncoder:
        return FeatureEncoder(schema, includes_numeric_features=True)

    def create_learner(self, config: LearnerConfig) -> "TreesLearner":
        from streamlearn.learners.trees.learner import TreesLearner

        return TreesLearner.from_config(config)
