"""The parameters and buffers of the kernel that grows trees."""

from typing import NamedTuple

import numpy as np

from streamlearn.learners.trees.binning import BinnedData
from streamlearn.learners.trees.forest import Splits
from streamlearn.runtime.arithmetic import Array


class TreeParams(NamedTuple):
    """The hyperparameters of one booster's trees."""

    is_symmetric: bool  # every leaf of a level has the same split
    max_leaf_count: int
    learning_rate: float
    l2: float = 3.0
    min_child_hessian: float = 0.1
    row_subsample: float = 0.8
    column_subsample: float = 0.7
    column_noise: float = 2.0  # added to each column's split score, in standard errors
    threshold_subsample: float = 1.0  # the fraction of thresholds that a split search considers


class TrainingRows(NamedTuple):
    """A booster's rows. Weight 0 marks a validation row, for which only scores are updated."""

    binned: BinnedData
    labels: Array  # (row_count,)
    weights: Array  # float32, (row_count,)
    scores: Array  # float32, (row_count, output_count); each tree adds to them
    training_row_count: int  # the rows with a positive weight


class TreeBuffers(NamedTuple):
    """The random inputs of `tree_count` trees, and then the arrays that receive the trees."""

    seeds: Array  # int64, (tree_count,)
    directions: Array  # float32, (tree_count, output_count): unit vectors to project gradients on
    tiles: Array  # (tree_count, tile_count): the tiles of columns that each tree may split on
    gain_multipliers: Array  # float32: 1, or nearly 0 for a threshold that subsampling excludes
    split_counts: Array  # int32, (tree_count,)
    splits: Splits  # MAX_LEAF_COUNT for each tree, with bin indices as bounds
    leaf_values: Array  # float32, (tree_count, max_leaf_count, output_count)


class SharedBuffers(NamedTuple):
    """Scratch arrays that all threads of a booster access."""

    derivatives: Array  # float32, (row_count, 2 * output_count): weighted gradients, then hessians
    gradients: Array  # float32, (row_count,): projected on the tree's direction
    hessians: Array  # float32, (row_count,): projected like `gradients`
    packed_derivatives: Array  # int64, (row_count,): as in a histogram; 0 if not sampled
    row_leaves: Array  # uint8: each row's leaf in the current tree
    totals: Array  # int64, (thread_count, 3): sums of |gradient|, gradient² and hessian
    leaf_sums: Array  # int64, (thread_count, max_leaf_count, 2 * output_count + 1)
    partial_histograms: Array  # int64, (thread_count, max_leaf_count // 2, tile_count, TILE_SIZE)
    histograms: Array  # int64, (max_leaf_count, tile_count, TILE_SIZE)
    best_splits: Array  # SPLIT_DTYPE, (max_leaf_count, tile_count)
    barrier_address: int  # of a C function that returns once every thread has called it


class ThreadBuffers(NamedTuple):
    """Scratch arrays that only one thread accesses."""

    thread_index: int
    sampled_rows: Array  # uint32: this thread's sampled rows, grouped by leaf
    partition_buffer: Array  # uint32, as long as `sampled_rows`
    nodes: Array  # NODE_DTYPE, (max_leaf_count,)
    sibling_pairs: Array  # the leaves of the last splits; the smaller hessian sum is first
    gains: Array  # float32: one tile's candidate splits, then each lane's maximum
    predictions: Array  # float32: one row's outputs, padded to whole vectors


# A leaf's range in `sampled_rows`, its index in `histograms`, and the tile with its best split.
NODE_DTYPE = np.dtype([("start", "i8"), ("stop", "i8"), ("slot", "i8"), ("best_tile", "i8")])
