"""The kernels' batch type: each row's table slots, and the conversion of scores to gradients."""

from typing import Any, NamedTuple

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.runtime.arithmetic import Array, allocate_aligned, jitable
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES
from streamlearn.schema.crosses import BIAS_HASH, FeatureCrosses, cross_hashes, scramble_hash
from streamlearn.tasks.loss import Loss

PREFETCH_SLOT_COUNT = 640  # prefetching more would evict slots that are still needed
MAX_PREFETCH_ROW_COUNT = 15
PREFETCH_HASH_COUNT = 384  # the prefetch distance in the batch's hashes and values
BIAS_THEN_PADDING = np.eye(1, LANES, dtype=np.float32)


class KernelBatch(NamedTuple):
    """The arrays of `Features`, the labels, and a ring buffer of expanded rows."""

    hashes: Array
    values: Array
    word_offsets: Array
    word_hashes: Array
    word_values: Array
    crosses: Array  # `FeatureCrosses` as runs of consecutive columns
    loss: Loss
    is_training: bool  # if False, `labels` and `weights` are empty
    labels: Array
    weights: Array
    first_row: int  # the number of rows trained on before this batch
    prediction_interval: int  # predictions are stored for global row indices that it divides
    predictions: Array  # float32, (stored_row_count, output_count)
    # The ring buffer. While one row is processed, a later row's slots are prefetched.
    prefetch_row_count: int
    row_capacity: int  # the ring's items for each row
    row_stops: Array  # int64: the end of each row's items
    slots: Array  # uint32: masked feature hashes
    slot_values: Array  # float32: the features' values

    @classmethod
    def from_features(
        cls,
        features: Features,
        crosses: FeatureCrosses,
        loss: Loss,
        targets: tuple[Array, Array] | None,
        first_row: int,
        prediction_interval: int,
    ) -> "KernelBatch":
        """Build a batch of `features`. `targets` is (labels, weights), or None for prediction."""
        labels, weights = targets or (np.empty(0, loss.label_dtype), np.empty(0, np.float32))
        stored_rows = range(
            -first_row % prediction_interval, features.row_count, prediction_interval
        )
        predictions = np.empty((len(stored_rows), loss.output_count), np.float32)
        hashes, values = features.hashes, features.values
        offsets = features.compute_word_offsets()
        max_word_count = int(np.diff(offsets).max()) if offsets[-1] else 0
        row_capacity = round_up_to_lanes(hashes.shape[1] + len(crosses) + max_word_count + LANES)
        slots_per_row = row_capacity * loss.output_count
        prefetch_row_count = min(
            max(PREFETCH_SLOT_COUNT // slots_per_row, 1), MAX_PREFETCH_ROW_COUNT
        )
        ring_size = 1 << prefetch_row_count.bit_length()
        slots = allocate_aligned(ring_size * row_capacity, np.uint32)
        slot_values = allocate_aligned(ring_size * row_capacity, np.float32)
        slot_values[:] = 1
        slot_values.reshape(ring_size, row_capacity)[:, : crosses.field_count] = (
            crosses.field_values
        )
        return cls(
            hashes=hashes,
            values=values,
            word_offsets=offsets,
            word_hashes=features.word_hashes,
            word_values=features.word_values,
            crosses=crosses.runs,
            loss=loss,
            is_training=targets is not None,
            labels=labels,
            weights=weights,
            first_row=first_row,
            prediction_interval=prediction_interval,
            predictions=predictions,
            prefetch_row_count=prefetch_row_count,
            row_capacity=row_capacity,
            row_stops=np.zeros(ring_size, np.int64),
            slots=slots,
            slot_values=slot_values,
        )

    @jitable
    def get_row_range(self, row: Any) -> tuple[Any, Any]:
        """Return the start and stop of `row` in `slots` and `slot_values`."""
        ring_index = np.int64(row) & (len(self.row_stops) - 1)
        return ring_index * self.row_capacity, self.row_stops[ring_index]

    @jitable
    def prefetch_row(self, row: int, mask: int) -> bool:
        """Expand the row `prefetch_row_count` after `row`. Return False if `row` is negative."""
        if row + self.prefetch_row_count < len(self.hashes):
            self.expand_row(row + self.prefetch_row_count, mask)
        return row >= 0

    @jitable
    def expand_row(self, row: Any, mask: int) -> None:
        """Write the slots and values of `row`, with its crosses and the bias, to the ring."""
        row, slots = np.uint64(row), self.slots
        offset, hashes, values = self.get_row_range(row)[0], self.hashes[row], self.values[row]
        field_count = len(hashes) - len(values)
        # Another core wrote these arrays, so they are not in this core's cache.
        cpu.prefetch_range(hashes, len(hashes) + PREFETCH_HASH_COUNT, len(hashes))
        cpu.prefetch_range(values, len(values) + PREFETCH_HASH_COUNT, len(values))
        for field in range(0, field_count, LANES):  # `from_features` wrote their values
            cpu.append_sums(hashes, field, field_count - field, 0, mask, slots, offset + field)
        offset += field_count
        for run in range(len(self.crosses)):
            left_hash, middle_column = hashes[np.uint64(self.crosses[run, 0])], self.crosses[run, 1]
            if middle_column >= 0:
                left_hash = cross_hashes(left_hash, hashes[np.uint64(middle_column)])
            run_length = self.crosses[run, 3]
            cpu.append_sums(
                hashes,
                self.crosses[run, 2],
                run_length,
                scramble_hash(left_hash),
                mask,
                slots,
                offset,
            )
            offset += run_length
        offset = self.append_nonzero_features(
            hashes[field_count:], values, 0, len(values), mask, offset
        )
        word_start, word_stop = self.word_offsets[row], self.word_offsets[row + np.uint64(1)]
        cpu.prefetch_range(
            self.word_hashes, word_start + PREFETCH_HASH_COUNT, word_stop - word_start
        )
        cpu.prefetch_range(
            self.word_values, word_start + PREFETCH_HASH_COUNT, word_stop - word_start
        )
        offset = self.append_nonzero_features(
            self.word_hashes, self.word_values, word_start, word_stop, mask, offset
        )
        cpu.append_sums(hashes, 0, 0, BIAS_HASH, mask, slots, offset)
        cpu.store(self.slot_values, offset, cpu.load(BIAS_THEN_PADDING, 0))
        self.row_stops[row & np.uint64(len(self.row_stops) - 1)] = offset + 1

    @jitable
    def append_nonzero_features(
        self, hashes: Array, values: Array, start: int, stop: int, mask: int, offset: int
    ) -> int:
        for index in range(start, stop, LANES):
            cpu.append_where(values, values, index, stop - index, -1, self.slot_values, offset)
            offset += cpu.append_where(
                hashes, values, index, stop - index, mask, self.slots, offset
            )
        return offset

    @jitable
    def get_prediction_index(self, row: int) -> int:
        """Return the index of `row` in `predictions`, or -1 if its prediction is not stored."""
        if self.prediction_interval == 1:
            return row
        is_stored = (self.first_row + row) % self.prediction_interval == 0
        return row // self.prediction_interval if is_stored else -1

    @jitable
    def compute_gradient(self, row: int, score: Any) -> Any:
        """For a single output: store the prediction, and return the weighted gradient."""
        prediction, index = self.loss.apply_inverse_link(score), self.get_prediction_index(row)
        if index >= 0:
            self.predictions[np.uint64(index), 0] = prediction
        if not self.is_training:
            return prediction
        label, weight = self.labels[np.uint64(row)], self.weights[np.uint64(row)]
        return self.loss.compute_gradient(prediction, label, 0) * weight

    @jitable
    def convert_scores_to_gradients(self, row: int, scores: Array) -> None:
        """Store the predictions, and replace `scores` with weighted gradients, 0 in padding."""
        output_count, index = self.predictions.shape[1], self.get_prediction_index(row)
        self.loss.activate(scores, output_count)
        if index >= 0:
            for output in range(output_count):
                self.predictions[np.uint64(index), output] = scores[output]
        if self.is_training:
            label, weight = self.labels[np.uint64(row)], self.weights[np.uint64(row)]
            for output in range(output_count):
                scores[output] = self.loss.compute_gradient(scores[output], label, output) * weight
            for lane in range(output_count, len(scores)):
                scores[lane] = 0


@jitable
def round_up_to_lanes(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES
