"""Merge the linear models that several workers trained from the same weights.

A worker's rows give each slot a quadratic approximation of their loss: a gradient G and a hessian
h. With P for the precision that the weight had before, the minimum of the sum moves the weight by
sum(G) / (P + sum(h)). So each worker sends G and h for the slots that it changed, and the driver
sums them. A rare feature gets the sum of the workers' steps, and a common one their weighted
average.

Squared gradients approximate the hessian. Where errors are small, they underestimate the hessian by
the dispersion factor.
"""

import numpy as np

from streamlearn.learners.linear.table import WeightTable
from streamlearn.learners.mergeable import MergeableLearner, SparseUpdate, UpdateMerger
from streamlearn.runtime import tables
from streamlearn.runtime.arithmetic import Array

# A row's features move its score together, so each one's hessian is scaled by their number.
HESSIAN_SCALE = 0.06


def compute_update(
    table: WeightTable, start_slots: Array, start_row_count: int, dispersion: float
) -> SparseUpdate:
    """Return G + h·j, as complex64, for the slots in which `table` differs from `start_slots`.

    As with the table's norms, h is negated where only a single row has updated the slot.
    """
    indices, rule = tables.find_nonzero_slots(table.slots, start_slots), table.rule
    accumulators, signed_norms = table.read(indices)
    old_accumulators, old_signed_norms = table.read(indices, start_slots)
    norms, old_norms = abs(signed_norms), abs(old_signed_norms)
    old_weights = old_accumulators * rule.compute_weight_scale(old_norms)
    steps = accumulators * rule.compute_weight_scale(norms) - old_weights
    squares = np.maximum(norms * norms - old_norms * old_norms, 0)
    gradients = steps * _compute_precision(table, old_norms, squares, start_row_count, dispersion)
    np.negative(squares, out=squares, where=signed_norms < 0)
    pairs = np.stack([gradients, squares], axis=1, dtype=np.float32)
    return SparseUpdate(indices, pairs.view(np.complex64)[:, 0])


def _compute_precision(
    table: WeightTable, norms: Array, squares: Array, row_count: int, dispersion: float
) -> Array:
    return (
        1 / table.rule.compute_rate(np.sqrt(norms * norms + squares), row_count)
        + HESSIAN_SCALE * table.params.feature_count / dispersion * squares
    )


class LinearMerger(UpdateMerger):
    def __init__(self, learner: MergeableLearner, table: WeightTable) -> None:
        self.learner, self.table = learner, table
        self.sums = tables.allocate_zero_pages(len(table.slots), np.complex64)
        self.has_multiple_rows = tables.allocate_zero_pages(len(table.slots), np.bool_)

    def add(self, update: SparseUpdate) -> None:
        sums, values = self.sums[update.slots], update.values.copy()
        has_multiple_rows = values.imag > 0
        if not self.learner.is_replaying:
            has_multiple_rows |= sums.imag > 0  # another worker has a row in this slot
        self.has_multiple_rows[update.slots[has_multiple_rows]] = True
        values.imag = abs(values.imag)
        self.sums[update.slots] = sums + values

    def apply(self, row_count: int, dispersion: float) -> SparseUpdate:
        table, rule = self.table, self.table.rule
        indices = tables.find_nonzero_slots(self.sums.view(np.uint64))
        gradients, squares = self.sums[indices].real, self.sums[indices].imag
        accumulators, signed_norms = table.read(indices)
        has_multiple_rows = self.has_multiple_rows[indices] | (signed_norms > 0)
        norms = abs(signed_norms)
        precisions = _compute_precision(table, norms, squares, self.learner.row_count, dispersion)
        new_norms = np.sqrt(norms * norms + squares)
        weights = accumulators * rule.compute_weight_scale(norms) + gradients / precisions
        new_signed_norms = np.where(has_multiple_rows, new_norms, 0 - new_norms)
        table.write(indices, weights / rule.compute_weight_scale(new_norms), new_signed_norms)
        self.learner.row_count += row_count
        return SparseUpdate(indices, table.slots[indices])
