"""Trees as lists of splits, and their vectorised traversal over a block of rows.

A tree starts as leaf 0. A split tests whether a column is in (`low`, `high`], which is false for a
missing value. A split of one leaf moves the matching rows to the next unused leaf index. A split of
ALL_LEAVES, as in a symmetric tree, doubles the leaf count.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.learners import quantization
from streamlearn.learners.tensors import State, validate_array
from streamlearn.learners.trees.binning import to_unsigned
from streamlearn.runtime.arithmetic import Array, jitable, lengths_to_offsets
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import BLOCK_LANES, LANES
from streamlearn.runtime.jit.kernel import kernel

ALL_LEAVES = -1
MAX_LEAF_COUNT = 256  # a leaf index is one byte
TRAVERSAL_ROW_COUNT = 8 * BLOCK_LANES  # rows that traverse a tree while it is in the cache
SPLIT_FIELD_DTYPES = np.int32, np.int16, np.float32, np.float32


class Splits(NamedTuple):
    """Arrays of shape (split_count,). The field names are part of the tensors' names."""

    columns: Array
    leaves: Array  # the leaf that is split, or ALL_LEAVES
    lows: Array
    highs: Array


class Forest(NamedTuple):
    split_counts: Array  # int32, (tree_count,)
    splits: Splits
    leaf_values: Array  # float32, (total_leaf_count, output_count)

    @classmethod
    def from_constant(cls, scores: Array) -> "Forest":
        """Return one tree without a split, whose leaf is `scores`, of shape (output_count,)."""
        splits = Splits(*(np.empty(0, dtype) for dtype in SPLIT_FIELD_DTYPES))
        return cls(np.zeros(1, np.int32), splits, scores[None].astype(np.float32))

    @classmethod
    def concat(cls, forests: Sequence["Forest"]) -> "Forest":
        split_counts, splits, leaf_values = zip(*forests, strict=True)
        joined_splits = Splits(*map(np.concatenate, zip(*splits, strict=True)))
        return cls(np.concatenate(split_counts), joined_splits, np.concatenate(leaf_values))

    def shift_columns(self, first_column: int, offset: int) -> "Forest":
        """Return the forest with `offset` added to the column indices from `first_column` on."""
        columns = self.splits.columns
        shifted_columns = np.where(columns < first_column, columns, columns + np.int32(offset))
        return self._replace(splits=self.splits._replace(columns=shifted_columns))

    def scale_values(self, factor: float) -> "Forest":
        return self._replace(leaf_values=self.leaf_values * np.float32(factor))

    def quantize(self) -> "Forest":
        """Return the forest with each tree's leaf values rounded to 8 bits."""
        leaf_counts = _compute_leaf_counts(self.split_counts, self.splits)
        return self._replace(leaf_values=quantization.quantize(self.leaf_values, leaf_counts))

    def prune_weakest_trees(self, value_count: int) -> tuple["Forest", "Forest"]:
        """Remove the trees with the smallest mean leaf magnitude, to free `value_count` values.

        Returns:
            The remaining trees, and the removed trees.
        """
        leaf_counts = _compute_leaf_counts(self.split_counts, self.splits)
        magnitudes = np.add.reduceat(
            np.abs(self.leaf_values).sum(axis=1), lengths_to_offsets(leaf_counts)[:-1]
        )
        # Tree 0 is the constant, which is never removed.
        weakest_trees = 1 + np.argsort((magnitudes / leaf_counts)[1:], kind="stable")
        freed_counts = (
            lengths_to_offsets(leaf_counts[weakest_trees])[:-1] * self.leaf_values.shape[1]
        )
        is_removed = np.isin(np.arange(len(leaf_counts)), weakest_trees[freed_counts < value_count])

        def select_trees(mask: Array) -> Forest:
            splits = Splits(*(array[np.repeat(mask, self.split_counts)] for array in self.splits))
            return Forest(
                self.split_counts[mask], splits, self.leaf_values[np.repeat(mask, leaf_counts)]
            )

        return select_trees(~is_removed), select_trees(is_removed)

    def compute_scores(self, columns: Array, row_count: int) -> Array:
        """Return float32, (row_count, output_count). `columns` is from `allocate_columns`."""
        output_count = self.leaf_values.shape[1]
        width = 1 if output_count == 1 else -(-output_count // LANES) * LANES
        scores = np.zeros((row_count, width), np.float32)
        _add_tree_scores(self, columns, scores, np.empty(TRAVERSAL_ROW_COUNT, np.uint8))
        return np.ascontiguousarray(scores[:, :output_count])

    def get_tensors(self) -> State:
        splits = {f"split_{name}": array for name, array in self.splits._asdict().items()}
        leaf_counts = _compute_leaf_counts(self.split_counts, self.splits)
        first_leaves, later_leaves = np.split(self.leaf_values, leaf_counts[:1])
        return {
            "tree_sizes": self.split_counts,
            **splits,
            "base_scores": first_leaves,  # the constant tree is not quantised
            **quantization.pack("leaf_values", later_leaves, leaf_counts[1:]),
        }

    @classmethod
    def from_tensors(cls, state: State, column_count: int, output_count: int) -> "Forest":
        split_counts = validate_array(state, "tree_sizes", np.int32, (None,), below=MAX_LEAF_COUNT)
        shape = (int(lengths_to_offsets(split_counts)[-1]),)
        splits = Splits(*(state[f"split_{name}"] for name in Splits._fields))
        for name, array, dtype in zip(Splits._fields, splits, SPLIT_FIELD_DTYPES, strict=True):
            if array.dtype != dtype or array.shape != shape:
                raise ValueError(
                    f"split_{name} is {array.dtype} of shape {array.shape}; "
                    f"expected {np.dtype(dtype)} {shape}"
                )
        if (
            (split_counts < 0).any()
            or (splits.columns < 0).any()
            or (splits.columns >= column_count).any()
        ):
            raise ValueError(
                "tree_sizes or split_columns is out of range; expected non-negative values, "
                f"and columns below {column_count}"
            )
        if not (
            len(split_counts) and (leaf_counts := _compute_leaf_counts(split_counts, splits)).all()
        ):
            raise ValueError(
                "split_leaves is invalid; expected trees that split only existing leaves"
            )
        first_leaves = validate_array(
            state, "base_scores", np.float32, (int(leaf_counts[0]), output_count)
        )
        later_leaves = quantization.unpack(state, "leaf_values", leaf_counts[1:], output_count)
        return cls(split_counts, splits, np.concatenate([first_leaves, later_leaves]))


def _compute_leaf_counts(split_counts: Array, splits: Splits) -> Array:
    """Return each tree's leaf count. The counts are 0 from the first invalid tree on."""
    leaf_counts = np.zeros(len(split_counts), np.int64)
    _count_leaves(split_counts, splits.leaves, leaf_counts)
    return leaf_counts


@kernel
def _count_leaves(split_counts: Array, split_leaves: Array, leaf_counts: Array) -> None:
    first_split = 0
    for tree in range(len(split_counts)):
        leaf_count = 1
        for leaf in split_leaves[first_split : first_split + split_counts[tree]]:
            new_leaf_count = 2 * leaf_count if leaf == ALL_LEAVES else leaf_count + 1
            if not ALL_LEAVES <= leaf < leaf_count or new_leaf_count > MAX_LEAF_COUNT:
                return
            leaf_count = new_leaf_count
        leaf_counts[tree], first_split = leaf_count, first_split + split_counts[tree]


@jitable
def find_leaves(
    splits: Splits,
    first_split: int,
    stop_split: int,
    columns: Array,
    row: int,
    out: Array,
    out_offset: int,
) -> int:
    """Write the leaves of BLOCK_LANES rows to `out[out_offset:]`, and return the leaf count."""
    leaves, leaf_count = cpu.broadcast_leaf(0), 1
    for split in range(to_unsigned(first_split), to_unsigned(stop_split)):
        offset = splits.columns[split] * columns.shape[1] + row
        leaf, low, high = splits.leaves[split], splits.lows[split], splits.highs[split]
        if leaf == ALL_LEAVES:
            leaves = cpu.split_all_leaves(leaves, columns, offset, low, high, leaf_count)
            leaf_count *= 2
        else:
            leaves = cpu.split_leaf(leaves, columns, offset, low, high, leaf, leaf_count)
            leaf_count += 1
    cpu.store_leaves(out, out_offset, leaves)
    return leaf_count


@jitable
def _find_leaf(
    splits: Splits, first_split: int, stop_split: int, columns: Array, out: Array
) -> int:
    """Write the leaf of a single row to `out[0]`, and return the leaf count."""
    leaf, leaf_count = 0, 1
    for split in range(to_unsigned(first_split), to_unsigned(stop_split)):
        split_leaf = splits.leaves[split]
        if (split_leaf == ALL_LEAVES) | (split_leaf == leaf):
            value = columns[to_unsigned(splits.columns[split]), 0]
            is_inside = (splits.lows[split] < value) & (value <= splits.highs[split])
            leaf += is_inside * (leaf_count if split_leaf == ALL_LEAVES else leaf_count - leaf)
        leaf_count += leaf_count if split_leaf == ALL_LEAVES else 1
    out[0] = leaf
    return leaf_count


@jitable
def add_leaf_values(values: Array, leaves: Array, scores: Array) -> None:
    output_count, width = values.shape[1], scores.shape[1]
    if output_count == 1:
        for row in range(len(scores)):
            scores.flat[row] += values.flat[leaves[row]]
    elif width % LANES:
        for row in range(len(scores)):
            for output in range(output_count):
                scores[row, output] += values[leaves[row], output]
    else:  # the scores are padded to whole vectors
        for first_output in range(0, output_count, LANES):
            for row in range(len(scores)):
                vector = cpu.load_masked(
                    values, leaves[row] * output_count + first_output, output_count - first_output
                )
                offset = row * width + first_output
                cpu.store(scores, offset, cpu.load(scores, offset) + vector)


@kernel
def _add_tree_scores(forest: Forest, columns: Array, scores: Array, leaves: Array) -> None:
    for start in range(0, len(scores), TRAVERSAL_ROW_COUNT):
        chunk_scores = scores[start : start + TRAVERSAL_ROW_COUNT]
        first_split, first_leaf, leaf_count = 0, 0, 0
        for split_count in forest.split_counts:
            stop_split = first_split + split_count
            if len(scores) == 1:
                leaf_count = _find_leaf(forest.splits, first_split, stop_split, columns, leaves)
            else:
                for offset in range(0, len(chunk_scores), BLOCK_LANES):
                    leaf_count = find_leaves(
                        forest.splits,
                        first_split,
                        stop_split,
                        columns,
                        start + offset,
                        leaves,
                        offset,
                    )
            add_leaf_values(forest.leaf_values[first_leaf:], leaves, chunk_scores)
            first_split, first_leaf = stop_split, first_leaf + leaf_count
