"""The kernel that grows trees on binned rows (Friedman, Greedy Function Approximation, 2001).

Every thread runs `grow_trees` on its own range of rows, and waits at a barrier where it needs the
other threads' sums. All sums are integers, so the trees do not depend on the thread count.

With several outputs, a tree's splits fit the gradients along one direction, and its leaves then
hold a step for every output (Iosipoi and Vakhrushev, SketchBoost, 2022).
"""

from typing import Any

from streamlearn.learners.trees.binning import BIN_COUNT, BinnedData
from streamlearn.learners.trees.forest import (
    ALL_LEAVES,
    MAX_LEAF_COUNT,
    add_leaf_values,
    find_leaves,
)
from streamlearn.learners.trees.gradients import (
    compute_derivatives,
    fit_leaf_values,
    sample_rows,
    sum_leaf_derivatives,
)
from streamlearn.learners.trees.histograms import (
    HESSIAN_MASK,
    accumulate_histogram,
    merge_partial_histograms,
    partition_rows,
    subtract_histogram,
    sum_bins,
)
from streamlearn.learners.trees.splitting import SplitParams, accumulate_gains, select_best_split
from streamlearn.learners.trees.workspace import (
    SharedBuffers,
    ThreadBuffers,
    TrainingRows,
    TreeBuffers,
    TreeParams,
)
from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import BLOCK_LANES, LANES
from streamlearn.runtime.jit.kernel import kernel
from streamlearn.tasks.loss import Loss

MIN_RELATIVE_GAIN = 0.5  # leaves with this fraction of the best leaf's gain are split together


@kernel
def grow_trees(
    rows: TrainingRows,
    loss: Loss,
    params: TreeParams,
    trees: TreeBuffers,
    buffers: SharedBuffers,
    local: ThreadBuffers,
) -> None:
    """Grow every tree of `trees`, and add its values to this thread's range of `rows.scores`."""
    thread_count = len(buffers.totals)
    block_count = -(-len(rows.labels) // BLOCK_LANES)
    start = block_count * local.thread_index // thread_count * BLOCK_LANES
    stop = min(
        block_count * (local.thread_index + 1) // thread_count * BLOCK_LANES, len(rows.labels)
    )
    for tree in range(len(trees.split_counts)):
        output_count = rows.scores.shape[1]
        if output_count == 1:  # a constant, so that the compiler removes the loops over outputs
            compute_derivatives(rows, loss, 1, trees.directions[tree], buffers, local, start, stop)
        else:
            compute_derivatives(
                rows, loss, output_count, trees.directions[tree], buffers, local, start, stop
            )
        _wait_at_barrier(buffers)
        split_params = sample_rows(
            params, trees.seeds[tree], rows.training_row_count, buffers, local, start, stop
        )
        first_split = tree * MAX_LEAF_COUNT
        split_count, leaf_count = _split_leaves(
            rows.binned, params, split_params, trees, tree, buffers, local
        )
        trees.split_counts[tree] = split_count
        for row in range(start, stop, BLOCK_LANES):
            columns = rows.binned.by_column
            find_leaves(
                trees.splits,
                first_split,
                first_split + split_count,
                columns,
                row,
                buffers.row_leaves,
                row,
            )
        sum_leaf_derivatives(
            buffers, rows.weights, buffers.leaf_sums[local.thread_index, :leaf_count], start, stop
        )
        _wait_at_barrier(buffers)
        fit_leaf_values(buffers.leaf_sums, params, trees.leaf_values[tree, :leaf_count])
        add_leaf_values(
            trees.leaf_values[tree], buffers.row_leaves[start:stop], rows.scores[start:stop]
        )


@jitable
def _wait_at_barrier(buffers: SharedBuffers) -> None:
    if len(buffers.totals) > 1:
        cpu.call_function_pointer(buffers.barrier_address)


@jitable
def _split_leaves(
    binned: BinnedData,
    params: TreeParams,
    split_params: SplitParams,
    trees: TreeBuffers,
    tree: int,
    buffers: SharedBuffers,
    local: ThreadBuffers,
) -> tuple[int, int]:
    """Write the splits of the tree at index `tree`. Return its split count and leaf count."""
    tiles, split_count, leaf_count, pair_count = trees.tiles[tree], 0, 1, 1
    local.sibling_pairs[0, 0], local.sibling_pairs[0, 1] = 0, -1
    while True:
        for pair in range(pair_count):
            node = local.nodes[local.sibling_pairs[pair, 0]]
            partial_histogram = buffers.partial_histograms[local.thread_index, pair]
            rows = local.sampled_rows[node.start : node.stop]
            accumulate_histogram(
                binned.by_row, buffers.packed_derivatives, rows, tiles, partial_histogram
            )
        _wait_at_barrier(buffers)
        for tile_index in range(local.thread_index, len(tiles), len(buffers.totals)):
            first_column = tiles[tile_index] * LANES
            _search_tile(
                binned,
                params,
                split_params,
                trees.gain_multipliers,
                buffers,
                local,
                pair_count,
                leaf_count,
                tile_index,
                first_column,
            )
        _wait_at_barrier(buffers)
        searched_leaf_count = 1 if params.is_symmetric else leaf_count
        min_gain = MIN_RELATIVE_GAIN * _choose_tiles(
            buffers.best_splits[:searched_leaf_count], local.nodes
        )
        if not min_gain > 0:
            return split_count, leaf_count
        pair_count, old_leaf_count = 0, leaf_count
        is_last_level = params.is_symmetric and 4 * leaf_count > params.max_leaf_count
        for leaf in range(old_leaf_count):
            searched_leaf = 0 if params.is_symmetric else leaf
            tile_index = local.nodes[searched_leaf].best_tile
            split = buffers.best_splits[searched_leaf, tile_index]
            if split.gain < min_gain:
                continue
            if leaf == searched_leaf:
                split_index = tree * MAX_LEAF_COUNT + split_count
                trees.splits.columns[split_index] = split.column
                trees.splits.leaves[split_index] = ALL_LEAVES if params.is_symmetric else leaf
                trees.splits.lows[split_index] = split.low
                trees.splits.highs[split_index] = split.high
                split_count += 1
            if is_last_level or leaf_count + 1 == params.max_leaf_count:
                return split_count, 2 * old_leaf_count if params.is_symmetric else leaf_count + 1
            tile = buffers.histograms[local.nodes[leaf].slot, tile_index]
            _partition_leaf(
                binned, split, tile, local, leaf, leaf_count, local.sibling_pairs[pair_count]
            )
            pair_count, leaf_count = pair_count + 1, leaf_count + 1


@jitable
def _search_tile(
    binned: BinnedData,
    params: TreeParams,
    split_params: SplitParams,
    gain_multipliers: Array,
    buffers: SharedBuffers,
    local: ThreadBuffers,
    pair_count: int,
    leaf_count: int,
    tile_index: int,
    first_column: int,
) -> None:
    """Complete one tile of the histograms of `local.sibling_pairs`, and find its best splits."""
    for pair in range(pair_count):
        smaller_tile = buffers.histograms[
            local.nodes[local.sibling_pairs[pair, 0]].slot, tile_index
        ]
        merge_partial_histograms(buffers.partial_histograms, pair, tile_index, smaller_tile)
        for side in range(2 if leaf_count > 1 else 1):
            leaf = local.sibling_pairs[pair, side]
            tile = buffers.histograms[local.nodes[leaf].slot, tile_index]
            if side:
                subtract_histogram(tile, smaller_tile)
            accumulate_gains(tile, binned, first_column, split_params, local.gains)
            if not params.is_symmetric or 2 * pair + side == leaf_count - 1:
                best_split = buffers.best_splits[0 if params.is_symmetric else leaf, tile_index]
                seed_offset = leaf_count * MAX_LEAF_COUNT + leaf
                select_best_split(
                    local.gains,
                    gain_multipliers,
                    binned,
                    first_column,
                    split_params,
                    seed_offset,
                    best_split,
                )


@jitable
def _choose_tiles(best_splits: Array, nodes: Array) -> float:
    """Set each node's `best_tile`, and return the largest gain over all leaves."""
    max_gain = 0.0
    for leaf in range(len(best_splits)):
        best_tile = 0
        for tile_index in range(best_splits.shape[1]):
            if best_splits[leaf, tile_index].gain > best_splits[leaf, best_tile].gain:
                best_tile = tile_index
        nodes[leaf].best_tile = best_tile
        max_gain = max(max_gain, best_splits[leaf, best_tile].gain)
    return max_gain


@jitable
def _partition_leaf(
    binned: BinnedData,
    split: Any,
    tile: Array,
    local: ThreadBuffers,
    leaf: int,
    new_leaf: int,
    pair: Array,
) -> None:
    """Move the rows inside `split` from `leaf` to `new_leaf`, and write both leaves to `pair`.

    The child with the larger hessian sum inherits the histogram, from which its sibling's is later
    subtracted.
    """
    old_node, new_node = local.nodes[leaf], local.nodes[new_leaf]
    rows, bins = local.sampled_rows[old_node.start : old_node.stop], binned.by_column[split.column]
    middle = old_node.start + partition_rows(
        rows, local.partition_buffer, bins, split.low, split.high
    )
    new_node.start, new_node.stop, old_node.stop = middle, old_node.stop, middle
    lane = split.column % LANES
    inside_hessian = sum_bins(tile, lane, split.low + 1, split.high + 1) & HESSIAN_MASK
    if 2 * inside_hessian < sum_bins(tile, lane, 0, BIN_COUNT) & HESSIAN_MASK:
        pair[0], pair[1], new_node.slot = new_leaf, leaf, new_leaf
    else:
        pair[0], pair[1], new_node.slot, old_node.slot = leaf, new_leaf, old_node.slot, new_leaf
