"""Calibrate a trained model's predictions with its task's calibrator."""

from contextlib import closing
from copy import deepcopy
from dataclasses import replace

from streamlearn.learners.history import TrainingHistory
from streamlearn.model import Model
from streamlearn.tasks.calibrator import InSamplePredictions
from streamlearn.training.ingestion import TrainingData


def calibrate(model: Model, history: TrainingHistory, data: TrainingData) -> None:
    """Calibrate `model` in place, from the validation predictions in `history.metrics`."""
    if data.plan.scenarios:
        _calibrate_scenarios(model, history, data)
    else:
        _calibrate_task(model, history, data, may_use_training_rows=True)


def _calibrate_scenarios(model: Model, history: TrainingHistory, data: TrainingData) -> None:
    """Calibrate the model of each scenario on its own validation rows."""
    from streamlearn.learners.scenarios.predictor import ScenarioPredictor

    predictor = model.predictor
    assert isinstance(predictor, ScenarioPredictor)
    shifts = predictor.score_shifts.copy()
    for index, name in enumerate(predictor.models):
        scenario_model = replace(model, task=deepcopy(model.task))
        scenario_history = (history.random_split if name == "random" else None) or history
        # The training rows are routed to the model for "random", and represent no other.
        _calibrate_task(scenario_model, scenario_history, data, name == "random")
        shifts[index] = scenario_model.task.calibrator.get_score_shifts() or 0
    model.predictor = replace(predictor, score_shifts=shifts)


def _calibrate_task(
    model: Model, history: TrainingHistory, data: TrainingData, may_use_training_rows: bool
) -> None:
    def predict_training_sample() -> InSamplePredictions | None:
        # The sample must represent the training rows, which must represent future rows.
        plan = data.plan
        is_representative = (
            plan.is_multi_epoch and plan.shuffles and not (plan.holdout or model.schema.weight)
        )
        if not (
            may_use_training_rows
            and is_representative
            and (sampled_rows := data.sample.select_rows(model.task.label_encoder.is_known))
        ):
            return None
        cells, labels = sampled_rows
        with closing(model.predictor):
            return InSamplePredictions(
                model.predict_batch(cells), labels, len(labels) / history.row_count
            )

    is_held_out = history.validation != "progressive"
    model.task.calibrator.calibrate(history.metrics, is_held_out, predict_training_sample)
