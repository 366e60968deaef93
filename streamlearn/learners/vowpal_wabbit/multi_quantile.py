"""Multi-quantile regression with one model per quantile, as Vowpal Wabbit requires."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.learners.base import LearnerConfig, Predictor
from streamlearn.learners.history import ProgressiveValidator
from streamlearn.learners.incremental import IncrementalLearner
from streamlearn.learners.tensors import State, Tensors
from streamlearn.learners.vowpal_wabbit.engine import VowpalWabbitLearner
from streamlearn.learners.vowpal_wabbit.label_formats import create_label_format
from streamlearn.learners.vowpal_wabbit.text import Lines
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.context import TrainingContext
from streamlearn.tasks.loss import Loss
from streamlearn.validation.out_of_fold import LabelledPredictions


@dataclass(frozen=True, eq=False)
class MultiQuantilePredictor(Predictor):
    predictors: Sequence[Predictor]  # one for each output
    loss: Loss

    def predict(self, features: Lines) -> Array:
        return np.hstack([predictor.predict(features) for predictor in self.predictors])

    def get_tensors(self) -> Tensors:
        models = (predictor.get_tensors()["vw"] for predictor in self.predictors)
        return {f"vw.{index}": model for index, model in enumerate(models)}

    def get_table_stats(self) -> dict[str, int]:
        return self.predictors[0].get_table_stats()

    def close(self) -> None:
        for predictor in self.predictors:
            predictor.close()


class MultiQuantileLearner(IncrementalLearner):
    max_validation_fold_count = VowpalWabbitLearner.max_validation_fold_count

    def __init__(self, config: LearnerConfig) -> None:
        super().__init__(config)
        losses = create_label_format(config.loss).split_loss()
        self.learners = [VowpalWabbitLearner(replace(config, loss=loss)) for loss in losses]

    def _update(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None
    ) -> None:
        self._apply_to_learners(
            lambda learner, recorder: learner.partial_fit(batch, context, recorder), validator
        )

    def flush(
        self, context: TrainingContext, validator: ProgressiveValidator | None = None
    ) -> None:
        self._apply_to_learners(
            lambda learner, recorder: learner.flush(context, recorder), validator
        )

    def _apply_to_learners(
        self,
        function: Callable[[IncrementalLearner, ProgressiveValidator | None], None],
        validator: ProgressiveValidator | None,
    ) -> None:
        """Call `function` on each learner, and record their predictions as one array's columns."""
        records: list[list[LabelledPredictions]] = []

        def record(*arrays: Array) -> None:
            records[-1].append(LabelledPredictions(*arrays))

        for learner in self.learners:
            records.append([])
            function(learner, validator and ProgressiveValidator(record, validator.interval))
        for batches in zip(*records, strict=True):
            assert validator
            predictions = np.hstack([batch.predictions for batch in batches])
            validator.record(predictions, batches[0].labels, batches[0].weights)
        self.row_count = self.learners[0].row_count

    def get_predictor(self) -> MultiQuantilePredictor:
        return MultiQuantilePredictor(
            [learner.get_predictor() for learner in self.learners], self.loss
        )

    def load_state(self, state: State) -> None:
        for index, learner in enumerate(self.learners):
            learner.load_state({"vw": state[f"vw.{index}"]})

    def close(self) -> None:
        for learner in self.learners:
            learner.close()
