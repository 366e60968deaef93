"""Gradient boosting on binned rows: allocate the kernel's buffers and run it on threads."""

import ctypes
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np

from streamlearn.learners.trees.forest import ALL_LEAVES, MAX_LEAF_COUNT, Forest, Splits
from streamlearn.learners.trees.growing import grow_trees
from streamlearn.learners.trees.histograms import TILE_SIZE
from streamlearn.learners.trees.splitting import GAIN_MULTIPLIER_COUNT, SPLIT_DTYPE
from streamlearn.learners.trees.workspace import (
    NODE_DTYPE,
    SharedBuffers,
    ThreadBuffers,
    TrainingRows,
    TreeBuffers,
    TreeParams,
)
from streamlearn.runtime.arithmetic import Array, allocate_aligned
from streamlearn.runtime.jit.cpu import BLOCK_LANES, LANES
from streamlearn.tasks.loss import Loss

MIN_ROWS_PER_THREAD = 50_000  # with fewer, the barriers cost more than the threads save
MAX_TILE_COUNT = 12  # with more tiles of columns, each tree samples this many


class Booster:
    def __init__(
        self, rows: TrainingRows, loss: Loss, params: TreeParams, seed: int, thread_count: int = 1
    ) -> None:
        self.rows, self.loss, self.params = rows, loss, params
        self.rng = np.random.default_rng(seed)
        self.thread_count = min(thread_count, max(len(rows.labels) // MIN_ROWS_PER_THREAD, 1))

    def add_trees(self, tree_count: int, learning_rate_multiplier: float = 1.0) -> Forest:
        """Grow and return `tree_count` more trees, and add their values to `rows.scores`."""
        trees = self._sample_tree_inputs(tree_count)
        shared_buffers, thread_buffers = self._buffers
        params = self.params._replace(
            learning_rate=self.params.learning_rate * learning_rate_multiplier
        )
        run_kernel = partial(grow_trees, self.rows, self.loss, params, trees, shared_buffers)
        if self.thread_count == 1:
            run_kernel(thread_buffers[0])
        else:  # not on the main thread, where KeyboardInterrupt would break the barrier
            with ThreadPoolExecutor(self.thread_count) as pool:
                list(pool.map(run_kernel, thread_buffers))
        return _convert_to_forest(trees, self.rows.binned.edges)

    def compute_gradients(self, rows: Array) -> Array:
        """Return weighted gradients, (len(rows), output_count), for the row indices `rows`."""
        predictions = self.loss.compute_predictions(self.rows.scores[rows])
        gradients = self.loss.compute_gradients(predictions, self.rows.labels[rows])
        return gradients * self.rows.weights[rows, None]

    @property
    def _tile_count(self) -> int:
        return self.rows.binned.by_row.shape[1] // LANES

    @cached_property
    def _barrier_callback(self) -> "ctypes._CFunctionType":
        return ctypes.CFUNCTYPE(None)(threading.Barrier(self.thread_count).wait)

    @cached_property
    def _buffers(self) -> tuple[SharedBuffers, list[ThreadBuffers]]:
        (row_count, output_count), thread_count = self.rows.scores.shape, self.thread_count
        leaf_count, tile_count = self.params.max_leaf_count, min(self._tile_count, MAX_TILE_COUNT)

        def allocate_histograms(*shape: int) -> Array:
            shape = *shape, tile_count, TILE_SIZE
            return allocate_aligned(math.prod(shape), np.int64).reshape(shape)

        shared_buffers = SharedBuffers(
            derivatives=np.empty((row_count, 2 * output_count), np.float32),
            gradients=np.empty(row_count, np.float32),
            hessians=np.empty(row_count, np.float32),
            packed_derivatives=np.empty(row_count, np.int64),
            row_leaves=np.empty(row_count + BLOCK_LANES, np.uint8),
            totals=np.empty((thread_count, 3), np.int64),
            leaf_sums=np.empty((thread_count, leaf_count, 2 * output_count + 1), np.int64),
            partial_histograms=allocate_histograms(thread_count, leaf_count // 2),
            histograms=allocate_histograms(leaf_count),
            best_splits=np.zeros((leaf_count, tile_count), SPLIT_DTYPE),
            barrier_address=ctypes.cast(self._barrier_callback, ctypes.c_void_p).value or 0,
        )
        thread_buffers = [
            ThreadBuffers(
                thread_index=thread,
                sampled_rows=np.empty(row_count // thread_count + 2 * BLOCK_LANES, np.uint32),
                partition_buffer=np.empty(row_count // thread_count + 2 * BLOCK_LANES, np.uint32),
                nodes=np.empty(leaf_count, NODE_DTYPE),
                sibling_pairs=np.empty((leaf_count // 2, 2), np.int64),
                gains=allocate_aligned(2 * TILE_SIZE + LANES, np.float32),
                predictions=allocate_aligned(-(-output_count // LANES) * LANES, np.float32),
            )
            for thread in range(thread_count)
        ]
        return shared_buffers, thread_buffers

    def _sample_tree_inputs(self, tree_count: int) -> TreeBuffers:
        rng, params = self.rng, self.params
        tiles = rng.random((tree_count, self._tile_count)).argsort(axis=1)[:, :MAX_TILE_COUNT]
        dtypes = np.int32, np.int16, np.uint8, np.uint8
        return TreeBuffers(
            seeds=rng.integers(1 << 62, size=tree_count),
            directions=self._sample_directions(tree_count),
            tiles=np.sort(tiles, axis=1),
            gain_multipliers=np.where(
                rng.random(GAIN_MULTIPLIER_COUNT) < params.threshold_subsample, 1, 1e-6
            ).astype(np.float32),
            split_counts=np.empty(tree_count, np.int32),
            splits=Splits(*(np.zeros(tree_count * MAX_LEAF_COUNT, dtype) for dtype in dtypes)),
            leaf_values=np.empty(
                (tree_count, params.max_leaf_count, self.loss.output_count), np.float32
            ),
        )

    def _sample_directions(self, tree_count: int) -> Array:
        """Return the normalised gradients of rows sampled in proportion to their squared norms."""
        if self.loss.output_count == 1:
            return np.ones((tree_count, 1), np.float32)
        gradients = self.compute_gradients(self.rng.integers(len(self.rows.labels), size=2000))
        squared_norms = np.square(gradients.astype(float)).sum(axis=1) + 1e-30
        probabilities = squared_norms / squared_norms.sum()
        directions = gradients[self.rng.choice(len(gradients), tree_count, p=probabilities)]
        directions = directions + self.rng.normal(0, 1e-9, directions.shape)  # never all zero
        return (directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(np.float32)


def _convert_to_forest(trees: TreeBuffers, edges: Array) -> Forest:
    """Concatenate `trees`, and replace their bin indices with the thresholds in `edges`."""
    is_used = (np.arange(MAX_LEAF_COUNT) < trees.split_counts[:, None]).reshape(-1)
    columns, leaves, lows, highs = (array[is_used] for array in trees.splits)
    is_symmetric = (leaves == ALL_LEAVES).any()
    leaf_counts = 1 << trees.split_counts if is_symmetric else 1 + trees.split_counts
    values = trees.leaf_values[np.arange(trees.leaf_values.shape[1]) < leaf_counts[:, None]]
    splits = Splits(columns, leaves, edges[columns, lows], edges[columns, highs])
    return Forest(trees.split_counts, splits, values)
