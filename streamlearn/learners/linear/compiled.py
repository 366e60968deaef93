"""The compiled linear learner, which updates the weights after each row."""

from functools import partial

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.dataset.batch import Batch
from streamlearn.learners.hashed import KernelRunner
from streamlearn.learners.history import ProgressiveValidator
from streamlearn.learners.kernel_batch import KernelBatch, round_up_to_lanes
from streamlearn.learners.linear.learner import LinearLearner, LinearPredictor
from streamlearn.learners.linear.rules import UpdateRule, mark_single_row, mask_single_row
from streamlearn.learners.linear.table import WeightTable
from streamlearn.runtime.arithmetic import Array, allocate_aligned, jitable
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES
from streamlearn.runtime.jit.kernel import kernel


class CompiledLinearPredictor(LinearPredictor):
    def predict(self, features: Features) -> Array:
        run_kernel = partial(_run_kernel, self.table, is_replaying=False)
        return KernelRunner(run_kernel, self.crosses, self.loss).predict(features)


class CompiledLinearLearner(LinearLearner):
    def get_predictor(self) -> CompiledLinearPredictor:
        return CompiledLinearPredictor(self.table, self.crosses, self.loss, self.row_count)

    def _update(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None
    ) -> None:
        run_kernel = partial(_run_kernel, self.table, is_replaying=self.is_replaying)
        runner = KernelRunner(run_kernel, self.crosses, self.loss)
        predictions = runner.train(batch, self.row_count, validator)
        if validator:
            validator.record_batch(predictions, batch, self.row_count)
        self.row_count += len(batch)


def _run_kernel(table: WeightTable, batch: KernelBatch, is_replaying: bool) -> None:
    arguments = batch, table.slots, table.mask, table.rule, float(not is_replaying)
    if batch.loss.output_count == 1:
        _run_single_output(*arguments, allocate_aligned(3 * batch.row_capacity, np.float32))
    else:
        _run_multi_output(
            *arguments, allocate_aligned(round_up_to_lanes(batch.loss.output_count), np.float32)
        )


@jitable
def _prefetch_half_vector(table: Array, slots: Array, offset: int) -> None:
    for lane in range(LANES // 2):
        cpu.prefetch(table, slots[np.uint64(offset + lane)])


@kernel
def _run_single_output(
    batch: KernelBatch,
    table: Array,
    mask: int,
    rule: UpdateRule,
    is_first_epoch: float,
    scratch: Array,
) -> None:
    """Predict or train on `batch` for a single-output loss.

    `scratch` caches each slot's accumulator, norm and weight between scoring and the update.
    """
    slots, values = batch.slots, batch.slot_values
    for row in range(-batch.prefetch_row_count, len(batch.hashes)):
        if not batch.prefetch_row(row, mask):
            continue
        start, stop = batch.get_row_range(row)
        prefetch_distance = batch.get_row_range(row + batch.prefetch_row_count)[0] - start
        score = cpu.split_halves(cpu.load(values, start))[0] * 0
        for offset in range(start, stop, LANES):
            # Prefetches are spread over both loops, because a burst would stall the core.
            _prefetch_half_vector(table, slots, prefetch_distance + offset)
            accumulator, norm = cpu.gather_pairs(table, slots, offset)
            weight = rule.compute_weight(accumulator, abs(norm))
            if not batch.is_training:
                _prefetch_half_vector(table, slots, prefetch_distance + offset + LANES // 2)
                weight = mask_single_row(weight, norm)
            low, high = cpu.split_halves(weight * cpu.load(values, offset))
            score = score + low + high  # this order determines the model's rounding
            cpu.store(scratch, 3 * (offset - start), accumulator)
            cpu.store(scratch, 3 * (offset - start) + LANES, norm)
            cpu.store(scratch, 3 * (offset - start) + 2 * LANES, weight)
        score_gradient = batch.compute_gradient(row, cpu.reduce_sum(score))
        if not batch.is_training:
            continue
        for offset in range(start, stop, LANES):
            _prefetch_half_vector(table, slots, prefetch_distance + offset + LANES // 2)
            scratch_offset = 3 * (offset - start)
            gradient = cpu.load(values, offset) * score_gradient
            accumulator = cpu.load(scratch, scratch_offset)
            norm = cpu.load(scratch, scratch_offset + LANES)
            weight, squares = cpu.load(scratch, scratch_offset + 2 * LANES), gradient * gradient
            accumulator, new_norm = rule.apply_gradient(
                accumulator, abs(norm), weight, gradient, squares, batch.first_row + row
            )
            norm = mark_single_row(new_norm, norm, squares * is_first_epoch)
            cpu.scatter_pairs(table, slots, offset, accumulator, norm)


@kernel
def _run_multi_output(
    batch: KernelBatch,
    table: Array,
    mask: int,
    rule: UpdateRule,
    is_first_epoch: float,
    scores: Array,
) -> None:
    slots, values = batch.slots, batch.slot_values
    for row in range(-batch.prefetch_row_count, len(batch.hashes)):
        if not batch.prefetch_row(row, mask):
            continue
        for offset in range(*batch.get_row_range(row + batch.prefetch_row_count)):
            cpu.prefetch_range(table, np.int64(slots[offset]), len(scores) + 1)
        start, stop = batch.get_row_range(row)
        for lane in range(0, len(scores), LANES):
            score = cpu.load(scores, lane) * 0
            for offset in range(start, stop):
                accumulator, norm = cpu.load_pairs(table, np.int64(slots[offset]) + lane)
                weight = rule.compute_weight(accumulator, abs(norm))
                if not batch.is_training:
                    weight = mask_single_row(weight, norm)
                score = score + weight * values[offset]
            cpu.store(scores, lane, score)
        batch.convert_scores_to_gradients(row, scores)
        if not batch.is_training:
            continue
        for offset in range(start, stop):
            for lane in range(0, len(scores), LANES):
                slot = np.int64(slots[offset]) + lane
                gradient = cpu.load(scores, lane) * values[offset]
                accumulator, norm = cpu.load_pairs(table, slot)
                weight, squares = rule.compute_weight(accumulator, abs(norm)), gradient * gradient
                accumulator, new_norm = rule.apply_gradient(
                    accumulator, abs(norm), weight, gradient, squares, batch.first_row + row
                )
                norm = mark_single_row(new_norm, norm, squares * is_first_epoch)
                cpu.store_pairs(table, slot, accumulator, norm)
