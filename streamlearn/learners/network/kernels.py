"""The network's kernels: embedding lookup, the forward and backward passes, and averaging.

Each row of the table is owned by one feature, chosen by a running majority vote. Rare features
therefore neither overwrite the embeddings of frequent ones nor cause an embedding's cache miss.
"""

from typing import NamedTuple

import numpy as np

from streamlearn.learners.kernel_batch import KernelBatch
from streamlearn.learners.quantization import compute_step
from streamlearn.runtime.arithmetic import Array, clip, jitable, mix64, select, sqrt
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import BLOCK_LANES, LANES
from streamlearn.runtime.jit.kernel import kernel

# `lead`: the owner's occurrences minus those of colliding features.
# `squares`: the AdaGrad accumulator, which is 0 until the feature is admitted.
# `update_count`: the rows that have updated the embedding, up to MIN_UPDATE_COUNT.
OWNER_DTYPE = np.dtype([("hash", "u4"), ("lead", "u4"), ("squares", "f4"), ("update_count", "u4")])
MIN_UPDATE_COUNT = 2  # an embedding with fewer updates derives from a single row
ROUNDING_OFFSET = 1.5 * 2**23  # adding and subtracting it rounds a float32 to an integer
ADMISSION_VOTE_COUNT, MAX_VOTE_COUNT = 4, 64
INITIAL_ACCUMULATOR = np.float32(0.5)  # keeps the first steps small
INITIAL_EMBEDDING_COUNT = 1024
FULL_HASH_MASK = 0xFFFFFFFF


class NetworkParams(NamedTuple):
    learning_rate: float
    output_learning_rate: float
    dropout: float
    seed: int
    initial_embeddings: Array  # float32, (INITIAL_EMBEDDING_COUNT, width); the hash selects one
    lower_bounds: Array  # float32, (width,): 0 for a ReLU unit, else -1e30
    square_scales: Array  # float32, (width,): the factor of a squared unit, else 0


class Layers(NamedTuple):
    table: Array  # float32, flattened: the embeddings, each output's weights, and a row of zeros
    average: Array  # the running average of `table`
    owners: Array  # OWNER_DTYPE, one for each row of `table`
    embedding_count: int


# For one input row's features: the int64 table rows, the float32 values, and float32 scratch.
ActiveFeatures = tuple[Array, Array, Array]


@kernel
def average_weights(
    average: Array, latest: Array, owners: Array, latest_weight: float, out: Array
) -> None:
    """Write the linear interpolation from `average` to `latest` at `latest_weight` to `out`."""
    width = out.shape[1]
    for row in range(len(owners)):
        if not owners[row].squares:
            continue
        for offset in range(row * width, (row + 1) * width, BLOCK_LANES):
            old_weights = cpu.load_block(average, offset)
            cpu.store(
                out,
                offset,
                old_weights + (cpu.load_block(latest, offset) - old_weights) * latest_weight,
            )


@kernel
def prepare_for_prediction(table: Array, owners: Array, embedding_count: int) -> None:
    """Quantise each row of `table` in place, and zero the embeddings updated by a single row."""
    width = table.shape[1]
    for row in range(len(owners)):
        if not owners[row].squares:
            continue
        max_magnitude = np.float32(0)
        for offset in range(row * width, (row + 1) * width, BLOCK_LANES):
            max_magnitude = max(max_magnitude, cpu.reduce_max(abs(cpu.load_block(table, offset))))
        step = compute_step(max_magnitude)
        is_saved = row >= embedding_count or owners[row].update_count >= MIN_UPDATE_COUNT
        for offset in range(row * width, (row + 1) * width, BLOCK_LANES):
            codes = cpu.load_block(table, offset) * (1 / step) + ROUNDING_OFFSET - ROUNDING_OFFSET
            cpu.store(table, offset, codes * (step if is_saved else np.float32(0)))


@jitable
def _look_up_embeddings(
    batch: KernelBatch,
    row: int,
    layers: Layers,
    params: NetworkParams,
    active_features: ActiveFeatures,
) -> int:
    """Fill `active_features` for `row`, with dropout, and return the feature count.

    A feature without an embedding gets the table's row of zeros.
    """
    start, stop = batch.get_row_range(row)
    table_rows, values, _ = active_features
    owners = layers.owners
    for index in range(stop - start):
        feature_hash = batch.slots[np.uint64(start + index)]
        bucket = np.uint64(feature_hash & (layers.embedding_count - 2))  # two adjacent rows
        table_row = bucket + np.uint64(owners[bucket].hash != feature_hash)
        has_embedding = (owners[table_row].hash == feature_hash) & (owners[table_row].squares > 0)
        table_rows[index] = select(has_embedding, np.int64(table_row), len(owners) - 1)
        values[index] = batch.slot_values[np.uint64(start + index)] * np.float32(has_embedding)
    if batch.is_training and params.dropout:
        for index in range(stop - start - 1):  # the last is the bias
            random_bits = mix64(
                np.uint64((batch.first_row + row << 20) + index + (params.seed << 52))
            )
            values[index] *= np.float32(
                (np.uint32(random_bits) >= params.dropout * 2**32) / (1 - params.dropout)
            )
    return stop - start


@jitable
def _count_vote(feature_hash: int, layers: Layers, params: NetworkParams) -> None:
    """Add a majority vote for `feature_hash`, and admit it at ADMISSION_VOTE_COUNT votes."""
    owners, bucket = layers.owners, np.int64(feature_hash) & (layers.embedding_count - 2)
    row = bucket + (owners[bucket].hash != feature_hash)
    if owners[row].hash != feature_hash:
        row = bucket + (owners[bucket].lead > owners[bucket + 1].lead)
        if owners[row].lead > 1:
            owners[row].lead -= 1
        else:
            owners[row].hash, owners[row].lead, owners[row].squares = feature_hash, 1, 0
        return
    owners[row].lead += 1
    if owners[row].lead >= ADMISSION_VOTE_COUNT:
        owners[row].squares, owners[row].update_count = INITIAL_ACCUMULATOR, 0
        width = len(params.lower_bounds)
        for lane in range(0, width, BLOCK_LANES):
            initial_weights = cpu.load_block(
                params.initial_embeddings,
                (feature_hash >> 22) % INITIAL_EMBEDDING_COUNT * width + lane,
            )
            cpu.store(layers.table, row * width + lane, initial_weights)
            cpu.store(layers.average, row * width + lane, initial_weights)


@jitable
def _run_forward_pass(
    active_features: ActiveFeatures,
    feature_count: int,
    layers: Layers,
    params: NetworkParams,
    scores: Array,
    output_count: int,
    hidden: Array,
) -> None:
    """Write `scores`. `hidden` receives the units' activations, and then their derivatives."""
    (table_rows, values, _), width, table = active_features, len(params.lower_bounds), layers.table
    for lane in range(0, width, BLOCK_LANES):
        lower_bound = cpu.load_block(params.lower_bounds, lane)
        square_scale = cpu.load_block(params.square_scales, lane)
        inputs = square_scale * 0
        for index in range(feature_count):
            inputs = (
                inputs + cpu.load_block(table, table_rows[index] * width + lane) * values[index]
            )
        is_unsquared = clip(1 - square_scale * 1e6, 0, 1)
        cpu.store(
            hidden, lane, clip(inputs, lower_bound, 1e30) * (is_unsquared + square_scale * inputs)
        )
        cpu.store(
            hidden,
            width + lane,
            clip((inputs - lower_bound) * 1e6, 0, 1) * is_unsquared + 2 * square_scale * inputs,
        )
    for output in range(output_count):
        offset = (layers.embedding_count + output) * width
        score = cpu.load_block(hidden, 0) * cpu.load_block(table, offset)
        for lane in range(BLOCK_LANES, width, BLOCK_LANES):
            score = score + cpu.load_block(hidden, lane) * cpu.load_block(table, offset + lane)
        scores[output] = cpu.reduce_sum(score)


@jitable
def _compute_mean_square(values: Array, offset: int, width: int) -> np.float32:
    squares = cpu.load_block(values, offset) * cpu.load_block(values, offset)
    for lane in range(offset + BLOCK_LANES, offset + width, BLOCK_LANES):
        squares = squares + cpu.load_block(values, lane) * cpu.load_block(values, lane)
    return cpu.reduce_sum(squares) / np.float32(width)


@jitable
def _run_backward_pass(
    active_features: ActiveFeatures,
    feature_count: int,
    layers: Layers,
    params: NetworkParams,
    score_gradients: Array,
    output_count: int,
    hidden: Array,
) -> None:
    """Take an AdaGrad step on the output weights and on the active embeddings."""
    table_rows, values, norms = active_features
    width, table, owners = len(params.lower_bounds), layers.table, layers.owners
    gradient_offset = 2 * width  # in `hidden`, of the gradients of the units' inputs
    activation_square = _compute_mean_square(hidden, 0, width)
    for lane in range(0, width, BLOCK_LANES):
        cpu.store(hidden, gradient_offset + lane, cpu.load_block(params.square_scales, lane) * 0)
    for output in range(output_count):
        score_gradient, row = score_gradients[output], layers.embedding_count + output
        if abs(score_gradient) < 1e-4:  # true for most classes in most rows
            continue
        owners[row].squares += score_gradient * score_gradient * activation_square
        step = (
            score_gradient * np.float32(params.output_learning_rate) / np.sqrt(owners[row].squares)
        )
        for lane in range(0, width, BLOCK_LANES):
            old_weights = cpu.load_block(table, row * width + lane)
            unit_gradient = old_weights * score_gradient * cpu.load_block(hidden, width + lane)
            cpu.store(
                hidden,
                gradient_offset + lane,
                cpu.load_block(hidden, gradient_offset + lane) + unit_gradient,
            )
            cpu.store(table, row * width + lane, old_weights - cpu.load_block(hidden, lane) * step)
    mean_square = _compute_mean_square(hidden, gradient_offset, width)
    for index in range(feature_count):
        table_row, value = np.uint64(table_rows[index]), values[index]
        squares = owners[table_row].squares + value * value * mean_square
        owners[table_row].lead = min(owners[table_row].lead + 1, MAX_VOTE_COUNT)
        owners[table_row].update_count = min(owners[table_row].update_count + 1, MIN_UPDATE_COUNT)
        owners[table_row].squares = norms[index] = squares
    for index in range(0, feature_count, LANES):
        cpu.store(values, index, cpu.load(values, index) / sqrt(cpu.load(norms, index)))
    for lane in range(0, width, BLOCK_LANES):
        steps = cpu.load_block(hidden, gradient_offset + lane) * params.learning_rate
        for index in range(feature_count):
            offset = table_rows[index] * width + lane
            cpu.store(table, offset, cpu.load_block(table, offset) - steps * values[index])


@kernel
def run_batch(
    batch: KernelBatch,
    layers: Layers,
    params: NetworkParams,
    active_features: ActiveFeatures,
    scores: Array,
    hidden: Array,
) -> None:
    """Predict each row of `batch`, and train on it if `batch.is_training`."""
    output_count = batch.predictions.shape[1]
    for row in range(-1, len(batch.hashes)):
        if row + 1 < len(batch.hashes):
            batch.expand_row(row + 1, FULL_HASH_MASK)
            start, stop = batch.get_row_range(row + 1)
            for index in range(start, stop):
                cpu.prefetch(
                    layers.owners, batch.slots[np.uint64(index)] & (layers.embedding_count - 2)
                )
        if row >= 0:
            feature_count = _look_up_embeddings(batch, row, layers, params, active_features)
            _run_forward_pass(
                active_features, feature_count, layers, params, scores, output_count, hidden
            )
            batch.convert_scores_to_gradients(row, scores)
            if batch.is_training:
                _run_backward_pass(
                    active_features, feature_count, layers, params, scores, output_count, hidden
                )
                for index in range(feature_count):
                    if active_features[0][index] == len(layers.owners) - 1:
                        _count_vote(
                            batch.slots[batch.get_row_range(row)[0] + index], layers, params
                        )
