"""Slow reference implementations of the tree kernels."""

import numpy as np

from streamlearn.learners.trees.growing import MIN_RELATIVE_GAIN


def predict_row(forest, row):
    """Return the raw scores of `forest` for the feature vector `row`."""
    scores, split_offset, leaf_offset = 0, 0, 0
    for split_count in forest.split_counts:
        leaf, leaf_count = 0, 1
        for column, split_leaf, low, high in list(zip(*forest.splits, strict=True))[split_offset:][
            :split_count
        ]:
            if low < row[column] <= high and split_leaf in (-1, leaf):
                leaf = leaf + leaf_count if split_leaf == -1 else leaf_count
            leaf_count += leaf_count if split_leaf == -1 else 1
        scores = scores + forest.leaf_values[leaf_offset + leaf]
        split_offset, leaf_offset = split_offset + split_count, leaf_offset + leaf_count
    return scores


def iter_candidate_splits(table, is_ordered):
    """Yield a boolean row mask for each candidate split of each column of `table`."""
    for column, is_column_ordered in zip(table.T, is_ordered, strict=True):
        for value in np.unique(column[~np.isnan(column)]):
            yield column > value
            yield column <= value if is_column_ordered else column == value
        yield ~np.isnan(column)


def compute_gain(row_mask, inside_mask, gradients, hessians, params):
    child_masks = row_mask & inside_mask, row_mask & ~inside_mask
    if min(hessians[child_mask].sum() for child_mask in child_masks) <= params.min_child_hessian:
        return 0.0
    left_score, right_score, parent_score = (
        gradients[mask].sum() ** 2 / (hessians[mask].sum() + params.l2)
        for mask in (*child_masks, row_mask)
    )
    return left_score + right_score - parent_score


def grow_tree(splits, gradients, hessians, params):
    """Return each leaf's row mask. A leaf-wise tree must stop before `max_leaf_count`."""
    leaf_masks = [np.ones(len(gradients), bool)]
    while len(leaf_masks) < params.max_leaf_count:
        gains = np.array(
            [
                [compute_gain(leaf, split, gradients, hessians, params) for split in splits]
                for leaf in leaf_masks
            ]
        )
        if params.is_symmetric:
            gains[:] = gains.sum(axis=0)
        if gains.max() <= 0:
            break
        new_leaf_masks = []
        for row_mask, leaf_gains in zip(leaf_masks, gains, strict=True):
            inside_mask = splits[leaf_gains.argmax()]
            is_split = leaf_gains.max() >= MIN_RELATIVE_GAIN**2 * gains.max()
            new_leaf_masks += (
                [row_mask & inside_mask, row_mask & ~inside_mask] if is_split else [row_mask]
            )
        leaf_masks = new_leaf_masks
    return leaf_masks


def boost(table, is_ordered, labels, weights, loss, params, tree_count):
    """Return the rows' scores after `tree_count` trees, for a loss with one output."""
    splits = list(iter_candidate_splits(table, is_ordered))
    scores = np.zeros((len(table), 1), np.float32)
    for _ in range(tree_count):
        predictions = loss.compute_predictions(scores)
        gradients = loss.compute_gradients(predictions, labels)[:, 0] * weights.astype(float)
        hessians = loss.compute_hessians(predictions, labels)[:, 0] * weights.astype(float)
        for row_mask in grow_tree(splits, gradients, hessians, params):
            if row_mask.sum() < 2:
                continue
            scores[row_mask] -= (
                params.learning_rate
                * gradients[row_mask].sum()
                / (hessians[row_mask].sum() + params.l2)
            )
    return scores
