"""Fit the weights with which an ensemble averages its members' predictions."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.learners.base import MemberStats
from streamlearn.learners.tensors import State, validate_array
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.loss import Loss
from streamlearn.validation.out_of_fold import LabelledPredictions

WEIGHT_STEP_COUNT = 10  # weights move in steps of 1 / WEIGHT_STEP_COUNT
MAX_CANDIDATE_COUNT = 300
PRIOR_STRENGTH = 16  # in rows: the strength of the penalty for deviating from the prior weights

AlignedPredictions = Sequence[LabelledPredictions]  # each member's, for the same rows


class MemberConfig(NamedTuple):
    prior_weight: float
    # At this row count, the member is pruned unless it lowers the loss by `min_relative_gain`.
    pruning_row_count: float = math.inf
    min_relative_gain: float = 0.0


def compute_weighted_average(predictions: Sequence[Array], weights: Array) -> Array:
    return functools.reduce(np.add, map(np.multiply, predictions, weights))


def list_candidate_weights(member_count: int) -> Array:
    """Return evenly spaced weight vectors, float32 of shape (candidate_count, member_count).

    More than four members get coarser steps, which bounds the number of candidates.
    """
    step_count = _count_steps(member_count)
    candidates: list[tuple[int, ...]] = [()]
    for _ in range(member_count - 1):
        candidates = [
            (*steps, step) for steps in candidates for step in range(step_count - sum(steps) + 1)
        ]
    return np.array([(step_count - sum(steps), *steps) for steps in candidates], "f4") / step_count


def _count_steps(member_count: int) -> int:
    for step_count in range(WEIGHT_STEP_COUNT, 1, -1):
        if math.comb(step_count + member_count - 1, step_count) <= MAX_CANDIDATE_COUNT:
            return step_count
    return 1


def refine_weights(compute_objective: Callable[[Array], float], weights: Array) -> Array:
    """Return `weights` after pairwise coordinate descent on `compute_objective`."""
    objective, has_improved = compute_objective(weights), True
    while has_improved:
        has_improved = False
        for source, target in itertools.permutations(range(len(weights)), 2):
            if step := min(weights[source], np.float32(1 / WEIGHT_STEP_COUNT)):
                candidate = weights.copy()
                candidate[source] -= step
                candidate[target] += step
                if (candidate_objective := compute_objective(candidate)) < objective:
                    weights, objective, has_improved = candidate, candidate_objective, True
    return weights


class MemberWeights:
    """The members' weights, and the total validation loss of each candidate weight vector.

    Those totals summarise any number of rows, so streaming and continued training can update them.
    """

    values: Array

    def __init__(self, configs: dict[str, MemberConfig]) -> None:
        self.configs = configs  # of all members, including the removed ones
        self.names = list(configs)
        self.candidates = list_candidate_weights(len(configs))
        self.losses, self.total_row_weight = np.zeros(len(self.candidates)), 0.0
        self.removed: dict[str, MemberStats] = {}
        self.select_best()

    def fit(self, loss: Loss, get_batches: Callable[[], Iterable[AlignedPredictions]]) -> None:
        """Reset the losses and fit `values`. `get_batches` may be called several times."""
        self.losses, self.total_row_weight = np.zeros(len(self.candidates)), 0.0
        for batch in get_batches():
            self.add_losses(loss, batch)
        self.select_best()
        if _count_steps(len(self.names)) == WEIGHT_STEP_COUNT:
            return  # the candidates include every step

        def compute_objective(weights: Array) -> float:
            total = sum(_compute_total_loss(loss, batch, weights) for batch in get_batches())
            return total + float(self._compute_penalties(weights[None])[0])

        self.values = refine_weights(compute_objective, self.values)

    def add_losses(self, loss: Loss, batch: AlignedPredictions) -> None:
        self.losses += [_compute_total_loss(loss, batch, weights) for weights in self.candidates]
        self.total_row_weight += float(batch[0].weights.sum(dtype=np.float64))

    def apply_decay(self, factor: float) -> None:
        self.losses, self.total_row_weight = self.losses * factor, self.total_row_weight * factor

    def select_best(self) -> None:
        """Set `values`, float32 of shape (member_count,), to the best candidate."""
        objectives = self.losses + self._compute_penalties(self.candidates)
        self.values = self.candidates[objectives.argmin()]

    def _compute_penalties(self, candidates: Array) -> Array:
        """Return each candidate's penalty for its distance from the prior weights."""
        prior_weights = np.array([self.configs[name].prior_weight for name in self.names])
        row_loss = abs(self.losses.min()) / self.total_row_weight if self.total_row_weight else 1.0
        return PRIOR_STRENGTH * row_loss * np.square(candidates - prior_weights).sum(axis=1) / 2

    def compute_relative_gain(self, name: str) -> float:
        """Return the relative decrease of the best loss from including the member `name`."""
        loss_without_member = self.losses[self.candidates[:, self.names.index(name)] == 0].min()
        return (loss_without_member - self.losses.min()) / (abs(loss_without_member) or 1)

    def remove_member(self, name: str, row_count: int | None = None) -> None:
        index = self.names.index(name)
        self.removed[name] = MemberStats(0.0, self.get_stats()[name].loss, row_count)
        self.names.remove(name)
        excludes_member = self.candidates[:, index] == 0
        old_candidates = np.delete(self.candidates[excludes_member], index, axis=1)
        self.candidates = list_candidate_weights(len(self.names))
        # With finer steps than before, a candidate takes the loss of the nearest old one.
        distances = np.abs(self.candidates[:, None] - old_candidates).sum(axis=2)
        self.losses = self.losses[excludes_member][distances.argmin(axis=1)]
        if self.values[index]:
            self.select_best()
        else:
            self.values = np.delete(self.values, index)

    def get_stats(self) -> dict[str, MemberStats]:
        total_losses = self.losses[self.candidates.argmax(axis=0)]
        member_losses = total_losses / (self.total_row_weight or np.nan)
        rows = zip(self.names, self.values.tolist(), member_losses.tolist(), strict=True)
        stats = self.removed | {
            name: MemberStats(round(weight, 2), loss) for name, weight, loss in rows
        }
        return {name: stats[name] for name in self.configs}

    def get_state(self) -> State:
        totals = np.append(self.losses, self.total_row_weight)
        return {"shares": self.values.copy(), "mix_losses": totals}

    def load_state(self, state: State) -> None:
        self.values = validate_array(state, "shares", np.float32, (len(self.names),)).copy()
        if self.values.min() < 0 or abs(self.values.sum() - 1) > 1e-4:
            raise ValueError(
                f"shares is {self.values}; expected non-negative weights that sum to 1"
            )
        totals = validate_array(state, "mix_losses", np.float64, (len(self.candidates) + 1,))
        self.losses, self.total_row_weight = totals[:-1].copy(), float(totals[-1])


def average_predictions(batch: AlignedPredictions, weights: Array) -> LabelledPredictions:
    predictions = compute_weighted_average([member.predictions for member in batch], weights)
    return batch[0]._replace(predictions=predictions)


def _compute_total_loss(loss: Loss, batch: AlignedPredictions, weights: Array) -> float:
    return loss.compute_total(*average_predictions(batch, weights))
