"""The passes over all rows for one tree: derivatives, row sampling, and leaf values."""

from typing import Any

import numpy as np

from streamlearn.learners.trees.binning import to_unsigned
from streamlearn.learners.trees.splitting import SplitParams, hash_to_uniform
from streamlearn.learners.trees.statistics import MIN_SHARED_ROW_COUNT
from streamlearn.learners.trees.workspace import (
    SharedBuffers,
    ThreadBuffers,
    TrainingRows,
    TreeParams,
)
from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.tasks.loss import Loss

FIXED_POINT_SCALE = 2.0**24
HISTOGRAM_RANGE = 2.0**28  # the sum of a tree's |gradients|, and of its hessians, as integers
MAX_NEWTON_STEP = 4.0  # of a leaf, before the learning rate
ABSOLUTE_SUM, SQUARED_SUM, HESSIAN_SUM = range(3)  # the columns of `SharedBuffers.totals`


@jitable
def compute_derivatives(
    rows: TrainingRows,
    loss: Loss,
    output_count: int,
    direction: Array,
    buffers: SharedBuffers,
    local: ThreadBuffers,
    start: int,
    stop: int,
) -> None:
    """Write the derivatives of rows `start` to `stop`, and this thread's totals, to `buffers`."""
    for row in range(to_unsigned(start), to_unsigned(stop)):
        for output in range(output_count):
            local.predictions[output] = rows.scores[row, output]
        loss.activate(local.predictions, output_count)
        label, weight = rows.labels[row], rows.weights[row]
        projected_gradient = projected_hessian = np.float32(0)
        for output in range(output_count):
            gradient = np.float32(
                weight * loss.compute_gradient(local.predictions[output], label, output)
            )
            hessian = np.float32(
                weight * loss.compute_hessian(local.predictions[output], label, output)
            )
            buffers.derivatives[row, output] = gradient
            buffers.derivatives[row, output_count + output] = hessian
            projected_gradient += gradient * direction[output]
            projected_hessian += hessian * direction[output] * direction[output]
        buffers.gradients[row], buffers.hessians[row] = projected_gradient, projected_hessian
    absolute_sum = squared_sum = hessian_sum = 0
    for row in range(to_unsigned(start), to_unsigned(stop)):
        absolute_sum += _to_fixed_point(abs(buffers.gradients[row]))
        squared_sum += _to_fixed_point(buffers.gradients[row] * buffers.gradients[row])
        hessian_sum += _to_fixed_point(buffers.hessians[row])
    totals = buffers.totals[local.thread_index]
    totals[ABSOLUTE_SUM] = absolute_sum
    totals[SQUARED_SUM] = squared_sum
    totals[HESSIAN_SUM] = hessian_sum


@jitable
def _to_fixed_point(value: float) -> Any:
    return np.int64(value * np.float32(FIXED_POINT_SCALE))


@jitable
def _sum_thread_totals(buffers: SharedBuffers, field_index: int, row_count: int) -> float:
    total = row_count  # each row may have lost 1 in rounding
    for thread in range(len(buffers.totals)):
        total += buffers.totals[thread, field_index]
    return abs(total) / FIXED_POINT_SCALE


@jitable
def sample_rows(
    params: TreeParams,
    seed: int,
    row_count: int,
    buffers: SharedBuffers,
    local: ThreadBuffers,
    start: int,
    stop: int,
) -> SplitParams:
    """Sample rows by derivative magnitude, with inverse-probability weights.

    See Ibragimov and Gusev, Minimal Variance Sampling, 2019.
    """
    absolute_sum = _sum_thread_totals(buffers, ABSOLUTE_SUM, row_count)
    hessian_sum = _sum_thread_totals(buffers, HESSIAN_SUM, row_count)
    gradient_factor = np.float32(params.row_subsample * row_count / 2 / absolute_sum)
    hessian_factor = np.float32(params.row_subsample * row_count / 2 / hessian_sum)
    gradient_unit, hessian_unit = absolute_sum / HISTOGRAM_RANGE, hessian_sum / HISTOGRAM_RANGE
    gradient_scale, hessian_scale = np.float32(1 / gradient_unit), np.float32(1 / hessian_unit)
    for row in range(to_unsigned(start), to_unsigned(stop)):
        gradient, hessian = buffers.gradients[row], buffers.hessians[row]
        probability = min(abs(gradient) * gradient_factor + hessian * hessian_factor, np.float32(1))
        integer_gradient = np.int64(gradient * gradient_scale / probability)
        integer_hessian = np.int64(hessian * hessian_scale / probability) + 1
        buffers.packed_derivatives[row] = (
            (integer_gradient << 32) + integer_hessian
            if hash_to_uniform(seed, row) < probability
            else 0
        )
    sampled_count = 0
    for row in range(to_unsigned(start), to_unsigned(stop)):
        local.sampled_rows[to_unsigned(sampled_count)] = row
        sampled_count += buffers.packed_derivatives[row] != 0
    root = local.nodes[0]
    root.start, root.stop, root.slot = 0, sampled_count, 0
    standard_error = np.sqrt(_sum_thread_totals(buffers, SQUARED_SUM, row_count) / hessian_sum)
    return SplitParams(
        gradient_unit,
        hessian_unit,
        params.l2,
        params.min_child_hessian,
        params.column_subsample,
        params.column_noise * standard_error,
        seed >> 1,  # independent of the row sample
    )


@jitable
def sum_leaf_derivatives(
    buffers: SharedBuffers, weights: Array, sums: Array, start: int, stop: int
) -> None:
    """Write each leaf's gradient sums, hessian sums and training row count to `sums`."""
    for index in range(sums.size):
        sums.flat[index] = 0
    width = sums.shape[1] - 1
    for row in range(to_unsigned(start), to_unsigned(stop)):
        leaf = buffers.row_leaves[row]
        sums[leaf, to_unsigned(width)] += weights[row] > 0
        if width == 2:
            sums[leaf, 0] += _to_fixed_point(buffers.derivatives[row, 0])
            sums[leaf, 1] += _to_fixed_point(buffers.derivatives[row, 1])
        else:
            for index in range(width):
                sums[leaf, index] += _to_fixed_point(buffers.derivatives[row, index])


@jitable
def fit_leaf_values(sums: Array, params: TreeParams, values: Array) -> None:
    """Write a Newton step for each leaf and output. Every thread writes the same `values`."""
    output_count = values.shape[1]
    for leaf in range(len(values)):
        row_count = 0
        for thread in range(len(sums)):
            row_count += sums[thread, leaf, 2 * output_count]
        rate = params.learning_rate if row_count >= MIN_SHARED_ROW_COUNT else 0.0
        for output in range(output_count):
            gradient = hessian = 0
            for thread in range(len(sums)):
                gradient += sums[thread, leaf, output]
                hessian += sums[thread, leaf, output_count + output]
            step = -gradient / (abs(hessian) + params.l2 * FIXED_POINT_SCALE)
            values[leaf, output] = rate * min(max(step, -MAX_NEWTON_STEP), MAX_NEWTON_STEP)
