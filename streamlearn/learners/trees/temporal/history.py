"""Target statistics from earlier time blocks only, matching those available at prediction time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.jit.kernel import kernel

# The factor on a key's sums whenever a new block adds to them, so a dormant key keeps its value.
DECAYS = (1.0, 0.5, 0.15)
SMOOTHINGS = np.array([0.03, 0.3, 1, 4, 16, 64], np.float32)  # the prior's weight, in rows
MAX_SINGLE_ROW_FRACTION = 0.05


class KeyScore(NamedTuple):
    """The gain of a key's history on the validation blocks, and the parameters that achieve it."""

    gain: float  # the decrease of the sum of squares
    decay: float
    smoothing: float
    step: float  # the coefficient of the smoothed means, from 0 to 1
    improved_fraction: float  # of the validation blocks


@dataclass
class BlockedTargets:
    """Targets sorted by block. Block `b` has the rows `block_starts[b] : block_starts[b + 1]`."""

    targets: Array  # float32, (row_count, target_count)
    weights: Array  # float32, (row_count,): with which rows are added to the statistics
    validation_weights: Array  # float32, (row_count,): with which rows are scored
    block_starts: Array  # int64, (block_count + 1,)
    first_validation_block: int
    anticipates_recurrence: bool = False  # see `compute_history`

    def compute_history(
        self, group_indices: Array, group_count: int, decay: float, first_block: int = 0
    ) -> tuple[Array, Array]:
        """Return each row's sums over the earlier blocks, and each group's over all blocks.

        Both are float32, with the columns: weight, weighted targets, row count. Only the rows from
        `first_block` on get a history.

        A model file has no sums of a single row, so such a history is zeroed too. The exception,
        with `anticipates_recurrence`, is a key that has fewer single-row groups than
        MAX_SINGLE_ROW_FRACTION of the rows. For example, a week-of-year key with one earlier row in
        training has two at prediction time.
        """
        row_count, target_count = self.targets.shape
        history = np.empty((row_count - self.block_starts[first_block], 2 + target_count), "f4")
        sums = np.zeros((group_count, 3 + target_count), np.float32)
        single_row_count = _sum_earlier_blocks(
            group_indices,
            self.block_starts,
            self.targets,
            self.weights,
            decay,
            first_block,
            sums,
            history,
        )
        is_recurrent = single_row_count < MAX_SINGLE_ROW_FRACTION * row_count
        if not (self.anticipates_recurrence and is_recurrent):
            history[history[:, -1] == 1] = 0
        return history, sums[:, :-1]

    def score_key(
        self, group_indices: Array, group_count: int, decays: tuple[float, ...] = DECAYS
    ) -> KeyScore:
        """Return the best score over `decays` and SMOOTHINGS. `group_indices` is int32."""
        first_block = self.first_validation_block
        rows = slice(self.block_starts[first_block], None)
        starts = self.block_starts[first_block:] - rows.start
        scores = []
        for decay in decays:
            history = self.compute_history(group_indices, group_count, decay, first_block)[0]
            moments = np.empty((len(SMOOTHINGS), len(starts) - 1, 2))
            targets, weights = self.targets[rows], self.validation_weights[rows]
            _sum_moments(history, targets, weights, starts, SMOOTHINGS, moments)
            covariances, squared_norms = moments[:, :, 0], moments[:, :, 1]
            steps = (covariances.sum(axis=1) / (squared_norms.sum(axis=1) + 1e-30)).clip(0, 1)
            gains = steps[:, None] * (2 * covariances - steps[:, None] * squared_norms)
            best_index = int(gains.sum(axis=1).argmax())
            improved_fraction = float((gains[best_index] > 0).mean())
            smoothing, step = float(SMOOTHINGS[best_index]), float(steps[best_index])
            scores.append(
                KeyScore(gains[best_index].sum(), decay, smoothing, step, improved_fraction)
            )
        return max(scores)

    def compute_sum_of_squares(self) -> float:
        """Return the weighted sum of the squared targets in the validation blocks."""
        rows = slice(self.block_starts[self.first_validation_block], None)
        squares = np.square(self.targets[rows]).sum(axis=1)
        return float((squares * self.validation_weights[rows]).sum(dtype=float))


def compute_smoothed_means(sums: Array, smoothing: float) -> Array:
    """Return (row_count, target_count) from `sums`, as `compute_history` returns them."""
    return sums[:, 1:-1] / (sums[:, :1] + np.float32(smoothing))


@kernel
def _sum_earlier_blocks(
    group_indices: Array,
    block_starts: Array,
    targets: Array,
    weights: Array,
    decay: float,
    first_block: int,
    sums: Array,
    history: Array,
) -> int:
    """Return the number of groups that have a single row.

    `sums` has one more column than `history`, for the latest block that added to each group.
    """
    target_count, single_row_count = targets.shape[1], 0
    count_field, block_field = target_count + 1, target_count + 2
    for block in range(len(block_starts) - 1):
        start, stop = block_starts[block], block_starts[block + 1]
        for row in range(start, stop if block >= first_block else start):
            group = np.uint32(group_indices[np.uint64(row)])
            for field in range(block_field):
                history[np.uint64(row - block_starts[first_block]), field] = sums[group, field]
        for row in range(np.uint64(start), np.uint64(stop)):
            group, weight = np.uint32(group_indices[row]), weights[row]
            if weight == 0:
                continue
            is_new_block = sums[group, block_field] != np.float32(block)
            factor = np.float32(decay) if is_new_block else np.float32(1)
            row_count = sums[group, count_field]
            single_row_count += int(row_count == 0) - int(row_count == 1)
            sums[group, count_field], sums[group, block_field] = row_count + 1, block
            sums[group, 0] = factor * sums[group, 0] + weight
            for target in range(target_count):
                old_sum = sums[group, target + 1]
                sums[group, target + 1] = factor * old_sum + weight * targets[row, target]
    return single_row_count


@kernel
def _sum_moments(
    history: Array,
    targets: Array,
    weights: Array,
    block_starts: Array,
    smoothings: Array,
    moments: Array,
) -> None:
    """Write the weighted sums of mean * target and of mean², by smoothing and block."""
    for block in range(len(block_starts) - 1):
        for index in range(len(smoothings)):
            moments[index, block, 0] = moments[index, block, 1] = 0.0
        for row in range(np.uint64(block_starts[block]), np.uint64(block_starts[block + 1])):
            product = square = np.float32(0)
            for target in range(targets.shape[1]):
                product += history[row, target + 1] * targets[row, target]
                square += history[row, target + 1] * history[row, target + 1]
            for index in range(len(smoothings)):
                scale = np.float32(1) / (history[row, 0] + smoothings[index])
                moments[index, block, 0] += weights[row] * scale * product
                moments[index, block, 1] += weights[row] * scale * scale * square
