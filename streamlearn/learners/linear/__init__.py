"""`--model linear`: a weight for each hashed feature, compiled or in pure numpy."""

from typing import TYPE_CHECKING

from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.spec import LearnerSpec

if TYPE_CHECKING:
    from streamlearn.learners.linear.learner import LinearLearner


class LinearSpec(LearnerSpec):
    name = "linear"
    engines = ("numba", "numpy")
    tuned_options = ("cross", "learning_rate", "l1", "l2", "bits")
    supports_distributed = True

    def create_learner(self, config: LearnerConfig) -> "LinearLearner":
        if config.hyperparameters.engine == "numpy":
            from streamlearn.learners.linear.minibatch import NumpyLinearLearner

            return NumpyLinearLearner.from_config(config)
        from streamlearn.learners.linear.compiled import CompiledLinearLearner

        return CompiledLinearLearner.from_config(config)
