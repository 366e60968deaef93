"""Base classes of the linear learners and predictors, shared by both engines."""

from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamlearn.learners.base import LearnerConfig, LinearModel
from streamlearn.learners.linear.merge import LinearMerger, compute_update
from streamlearn.learners.linear.table import LinearParams, WeightTable
from streamlearn.learners.mergeable import MergeableLearner, SparseUpdate
from streamlearn.learners.tensors import State, Tensors, copy_tensors, validate_array
from streamlearn.runtime import tables
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.crosses import FeatureCrosses
from streamlearn.tasks.loss import Loss


@dataclass(frozen=True, eq=False)
class LinearPredictor(LinearModel, ABC):
    table: WeightTable
    crosses: FeatureCrosses
    loss: Loss
    row_count: int  # rows trained on, which determines SGD's learning rate

    def get_weights(self, hashes: Array) -> Array:
        indices = self.table.get_indices(hashes, self.loss.output_count)
        return self.table.compute_weights(*self.table.read(indices))

    def get_tensors(self) -> Tensors:
        tensors = self.table.get_tensors(includes_single_rows=False)
        return tensors | {"rows": np.array([self.row_count])}

    def get_table_stats(self) -> dict[str, int]:
        return self.table.compute_stats()


class LinearLearner(MergeableLearner, ABC):
    def __init__(self, config: LearnerConfig) -> None:
        super().__init__(config)
        self.table = WeightTable(LinearParams.from_hyperparameters(config.hyperparameters))
        self.crosses = FeatureCrosses(config.schema.crosses, config.schema.field_values)
        self._round_start: tuple[Array, int] | None = None  # a worker's slots and row count

    def preallocate_memory(self) -> None:
        tables.prefault_pages(self.table.slots)

    def apply_decay(self, factor: float) -> None:
        """Decay the accumulators by `factor`: learning rates rise, and rare weights shrink."""
        self.table.rule.decay_accumulators(self.table.pairs, np.float32(factor**0.5))

    def get_state(self) -> State:
        tensors = self.table.get_tensors(includes_single_rows=True)
        return copy_tensors(tensors) | {"rows": np.array([self.row_count])}

    def load_state(self, state: State) -> None:
        if self.row_count:
            self.table = WeightTable(self.table.params)
        self.table.load_tensors(state)
        self.row_count = int(validate_array(state, "rows", np.int64, (1,))[0])

    def get_parameters(self) -> SparseUpdate:
        indices = tables.find_nonzero_slots(self.table.slots)
        return SparseUpdate(indices, self.table.slots[indices])

    def set_parameters(self, changes: Sequence[SparseUpdate], row_count: int) -> None:
        for change in changes:
            self.table.slots[change.slots] = change.values
        self.row_count = row_count
        self._round_start = self.table.slots.copy(), row_count

    def compute_update(self, dispersion: float) -> SparseUpdate:
        assert self._round_start
        return compute_update(self.table, *self._round_start, dispersion)

    def create_merger(self) -> LinearMerger:
        return LinearMerger(self, self.table)
