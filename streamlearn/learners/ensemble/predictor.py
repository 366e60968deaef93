"""The ensemble predictor: a weighted average of its members' predictions."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from streamlearn.learners.base import LinearModel, MemberStats, Predictor
from streamlearn.learners.ensemble.weights import MemberWeights, compute_weighted_average
from streamlearn.learners.tensors import Tensors
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.loss import Loss

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class EnsemblePredictor(Predictor):
    members: dict[str, Predictor]  # in the order of `weights.names`
    weights: MemberWeights
    loss: Loss

    def _list_used_members(self) -> list[Predictor]:
        return list(itertools.compress(self.members.values(), self.weights.values))

    def predict(self, features: Any) -> Array:
        predictions = [member.predict(features) for member in self._list_used_members()]
        return compute_weighted_average(predictions, self.weights.values[self.weights.values > 0])

    def get_tensors(self) -> Tensors:
        tensors_by_member = {name: member.get_tensors() for name, member in self.members.items()}
        return {**self.weights.get_state(), **add_member_prefixes(tensors_by_member)}

    def get_table_stats(self) -> dict[str, int]:
        """Return the table statistics of the member with the largest weight."""
        return list(self.members.values())[int(self.weights.values.argmax())].get_table_stats()

    def get_linear_model(self) -> LinearModel | None:
        models = (member.get_linear_model() for member in self._list_used_members())
        return next(filter(None, models), None)

    def get_member_stats(self) -> dict[str, MemberStats]:
        return self.weights.get_stats()


def add_member_prefixes(tensors_by_member: Mapping[str, Mapping[str, Value]]) -> dict[str, Value]:
    return {
        f"{member_name}.{name}": array
        for member_name, arrays in tensors_by_member.items()
        for name, array in arrays.items()
    }
