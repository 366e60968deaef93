"""The predictor that scores each row with the model of the row's scenario."""

from dataclasses import dataclass, replace

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.learners.base import LinearModel, MemberStats, Predictor
from streamlearn.learners.ensemble.predictor import add_member_prefixes
from streamlearn.learners.scenarios.masking import FeatureMask
from streamlearn.learners.scenarios.routing import GroupKey, TimeFeature
from streamlearn.learners.scenarios.trend import Trend
from streamlearn.learners.tensors import Tensors
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.schema import Schema
from streamlearn.tasks.loss import Loss


@dataclass(frozen=True, eq=False)
class ScenarioPredictor(Predictor):
    """`models` has the "time" or "group" model, optionally followed by the "random" model."""

    models: dict[str, Predictor]
    loss: Loss
    mask: FeatureMask  # of the first model
    time: TimeFeature | None
    trend: Trend | None  # of the first model
    group_key: GroupKey | None
    known_groups: Array  # uint64, sorted: the hashes of the training rows' groups
    score_shifts: Array  # float32, (len(models), output_count): each model's calibration
    fixed_index: int | None = None  # in `models`, of the one that scores every row

    @property
    def _main_model(self) -> Predictor:
        return list(self.models.values())[self.fixed_index or 0]

    @property
    def is_linear(self) -> bool:
        return all(model.is_linear for model in self.models.values())

    def list_scenarios(self) -> list[Predictor]:
        if len(self.models) == 1 or self.fixed_index is not None:
            return []
        return [replace(self, fixed_index=index) for index in range(len(self.models))]

    def assign_scenarios(self, features: Features) -> Array:
        if self.group_key:
            return self.group_key.is_known(self.known_groups, features)
        assert self.time
        return self.time.is_inside_period(features)

    def predict(self, features: Features) -> Array:
        if len(self.models) == 1 or self.fixed_index is not None:
            return self._predict_scenario(self.fixed_index or 0, features)
        is_familiar = self.assign_scenarios(features)
        if is_familiar.all() or not is_familiar.any():
            return self._predict_scenario(int(is_familiar.all()), features)
        predictions = np.empty((features.row_count, self.loss.output_count), np.float32)
        for index, rows in enumerate(map(np.flatnonzero, (~is_familiar, is_familiar))):
            predictions[rows] = self._predict_scenario(index, features.take(rows))
        return predictions

    def _predict_scenario(self, index: int, features: Features) -> Array:
        offsets = self.score_shifts[index]
        if index == 0:
            features, trend_scores = self._prepare_first_model(features)
            offsets = offsets + trend_scores
        predictions = list(self.models.values())[index].predict(features)
        if not (offsets.any() or (index == 0 and self.trend)):
            return predictions
        return self.loss.compute_predictions(self.loss.compute_scores(predictions) + offsets)

    def _prepare_first_model(self, features: Features) -> tuple[Features, Array | float]:
        trend_scores = self.trend.compute_offsets(features)[:, None] if self.trend else 0.0
        return self.mask.apply(features), trend_scores

    def split_linear_inputs(self, features: Features) -> tuple[Features, Array | float]:
        return (features, 0.0) if self.fixed_index else self._prepare_first_model(features)

    def with_schema(self, schema: Schema) -> "ScenarioPredictor":
        if not (self.time and (time := TimeFeature.from_schema(schema))):
            return self
        return replace(self, time=time, trend=self.trend and self.trend.extend_period(time))

    def get_tensors(self) -> Tensors:
        by_scenario = {name: model.get_tensors() for name, model in self.models.items()}
        return {**add_member_prefixes(by_scenario), **self.get_routing_tensors()}

    def get_routing_tensors(self) -> dict[str, Array]:
        return {
            "trend": self.trend.to_tensor() if self.trend else np.zeros(4),
            "known_groups": self.known_groups,
            "score_shifts": self.score_shifts,
        }

    def get_table_stats(self) -> dict[str, int]:
        return self._main_model.get_table_stats()

    def get_linear_model(self) -> LinearModel | None:
        return self._main_model.get_linear_model()

    def get_member_stats(self) -> dict[str, MemberStats]:
        return self._main_model.get_member_stats()
