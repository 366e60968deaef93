"""Tree training with model selection on later time blocks, followed by a refit on all rows."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from streamlearn.learners.ensemble.weights import compute_weighted_average
from streamlearn.learners.trees import bagging
from streamlearn.learners.trees.bagging import BaggingConfig, BaggingResult
from streamlearn.learners.trees.binning import fill_bins
from streamlearn.learners.trees.forest import Forest
from streamlearn.learners.trees.predictor import InputSelector
from streamlearn.learners.trees.temporal.blocked_rows import BlockedRows, Variant
from streamlearn.learners.trees.temporal.encoding import TemporalEncoder, TemporalEncoderBuilder
from streamlearn.learners.trees.temporal.variants import select_variants
from streamlearn.learners.trees.window import Window
from streamlearn.learners.trees.workspace import TreeParams
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.limits import count_cores
from streamlearn.runtime.threads import parallel_map_ordered
from streamlearn.validation.splitters import TimeSeriesSplit

REFIT_TREE_FACTOR = 1.15  # the refit has more rows than any fold's model had
# As a fraction of the loss. The validation blocks are few, so near ties favour uniform weights.
UNIFORM_WEIGHT_PRIOR = 0.03


class ValidatedBooster(NamedTuple):
    variant: Variant
    params: TreeParams
    tree_count: int
    validation_scores: Array


def train_temporal_trees(
    window: Window,
    blocks: Array,
    splitter: TimeSeriesSplit,
    inputs: InputSelector,
    context: TrainingContext,
) -> BaggingResult:
    """Train on `window`, which is sorted by time. `blocks` has each row's block of `splitter`."""
    thread_count = context.thread_count or count_cores()
    encoder, rows = _encode_rows(window, blocks, splitter, inputs, context)
    all_params = BaggingConfig.create_full_config(blocks, window.loss.output_count).tree_params
    variants = select_variants(rows, encoder, len(all_params), context)
    boosters = []
    for variant, params in zip(variants, itertools.cycle(all_params)):
        params, max_tree_count = bagging.apply_size_limits(
            window, params, bagging.MAX_TREE_COUNT, bag_count=2, column_count=encoder.column_count
        )
        forests, fold_scores = rows.validate(variant, params, max_tree_count, context)
        tree_count = math.ceil(REFIT_TREE_FACTOR * len(forests[0].split_counts))
        boosters.append(ValidatedBooster(variant, params, tree_count, fold_scores))
    scores = [booster.validation_scores for booster in boosters]
    weights = bagging.fit_forest_weights(window, scores, rows.validation_rows, UNIFORM_WEIGHT_PRIOR)
    for booster, weight in zip(boosters, weights, strict=True):
        context.logger.debug(
            "Trees for later rows: %d of %s, with weight %.1f.",
            booster.tree_count,
            booster.variant,
            weight,
        )

    def refit(index: int) -> Forest:
        forest = _refit_booster(rows, boosters[index], context.seed + index)
        return forest.scale_values(weights[index]).quantize()

    forests = [Forest.from_constant(window.base_scores)]
    forests += parallel_map_ordered(refit, np.flatnonzero(weights).tolist(), thread_count)
    encoder.offset_weight = float(weights[[b.variant.adds_offset for b in boosters]].sum())
    validation_scores = compute_weighted_average(scores, weights)
    return BaggingResult(encoder, Forest.concat(forests), rows.validation_rows, validation_scores)


def _encode_rows(
    window: Window,
    blocks: Array,
    splitter: TimeSeriesSplit,
    inputs: InputSelector,
    context: TrainingContext,
) -> tuple[TemporalEncoder, BlockedRows]:
    """Return the encoder for later rows, and the bins of `window` with only earlier targets."""
    thread_count = context.thread_count or count_cores()
    block_starts = np.searchsorted(blocks, np.arange(splitter.block_count + 1))
    validation_block_count = splitter.count_validation_folds(len(window)) * splitter.blocks_per_fold
    builder = TemporalEncoderBuilder(
        window, block_starts, splitter.block_count - validation_block_count
    )
    builder.build(inputs, thread_count)
    encoder = builder.encoder
    binned = encoder.bin_unseen_rows(window, context.seed, thread_count)
    for index, means in enumerate(builder.row_means):
        first_column = encoder.mean_columns.start + index * encoder.target_count
        fill_bins(binned, np.ascontiguousarray(means.T), len(window), first_column, 0)
    return encoder, BlockedRows(window, binned, blocks, builder.row_means[-1], splitter)


def _refit_booster(rows: BlockedRows, validated: ValidatedBooster, seed: int) -> Forest:
    variant, params, tree_count, _ = validated
    booster = rows.hide_columns(variant.hidden_columns).create_booster(-1, variant, params, seed)
    forests, grown_count = [booster.add_trees(tree_count=0)], 0
    while grown_count < tree_count:
        forests += bagging.boost_round([booster], grown_count, tree_count, thread_count=1)
        grown_count += len(forests[-1].split_counts)
    return Forest.concat(forests)
