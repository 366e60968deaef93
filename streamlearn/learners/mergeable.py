"""Learners whose updates from several workers can be merged."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from streamlearn.learners.incremental import IncrementalLearner
from streamlearn.runtime.arithmetic import Array


class SparseUpdate(NamedTuple):
    """Values for a subset of a learner's table slots, in a learner-specific encoding."""

    slots: Array  # unsigned integers, (slot_count,)
    values: Array  # (slot_count,)

    @property
    def nbytes(self) -> int:
        return self.slots.nbytes + self.values.nbytes


class UpdateMerger(ABC):
    """Accumulates the workers' updates of one round. Until `apply`, the learner is unchanged."""

    @abstractmethod
    def add(self, update: SparseUpdate) -> None: ...

    @abstractmethod
    def apply(self, row_count: int, dispersion: float) -> SparseUpdate:
        """Update the learner, and return the parameters that changed, for `set_parameters`."""


class MergeableLearner(IncrementalLearner):
    """A learner that supports distributed training by merging the workers' updates.

    `dispersion` is the ratio of the squared gradients to the hessians: see `Metrics.dispersion`.
    """

    @abstractmethod
    def get_parameters(self) -> SparseUpdate:
        """On the driver: return all parameters, for a worker's `set_parameters`."""

    @abstractmethod
    def set_parameters(self, changes: Sequence[SparseUpdate], row_count: int) -> None:
        """On a worker: apply `changes` in order, as the state after `row_count` rows."""

    @abstractmethod
    def compute_update(self, dispersion: float) -> SparseUpdate:
        """On a worker: return the update accumulated since `set_parameters`."""

    @abstractmethod
    def create_merger(self) -> UpdateMerger:
        """On the driver: return a merger for one round of updates."""
