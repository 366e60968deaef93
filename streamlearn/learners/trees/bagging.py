"""Train the trees of one window: a booster for each TreeParams and fold, all averaged.

The boosters that share a TreeParams add trees in lockstep, and stop early together on their pooled
validation loss. The same validation rows then determine each TreeParams's weight.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamlearn.learners.ensemble.weights import compute_weighted_average, list_candidate_weights
from streamlearn.learners.trees.binning import BinnedData
from streamlearn.learners.trees.boosting import MAX_TILE_COUNT, MIN_ROWS_PER_THREAD, Booster
from streamlearn.learners.trees.forest import Forest
from streamlearn.learners.trees.projections import fit_ridge_weights
from streamlearn.learners.trees.search import create_training_rows, standardize_sources
from streamlearn.learners.trees.statistics import KeyGroups
from streamlearn.learners.trees.target_encoding import TargetEncoder
from streamlearn.learners.trees.window import Window
from streamlearn.learners.trees.workspace import TreeParams
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.jit.cpu import LANES
from streamlearn.runtime.threads import parallel_map_ordered

RIDGE_SAMPLE_ROW_COUNT = 50_000  # rows on which each bag fits its ridge projections
MIN_ROWS_PER_COEFFICIENT = 10  # with fewer, the ridge projections would only fit noise
MAX_TREE_COUNT = 800  # of one booster
# For each TreeParams, over all bags. They bound the time to score a row.
MAX_SPLIT_COUNT, MAX_VALUE_COUNT = 120_000, 1_500_000
MIN_TREE_CAPACITY = 300  # max_leaf_count is halved until this many trees fit MAX_VALUE_COUNT
MIN_TOTAL_LEARNING_RATE = 30.0  # the learning rate times the maximum tree count
MAX_BOOSTING_COST = 2e10  # rows times columns times trees, for each TreeParams
OUTPUT_COST = 8  # an output costs as much as this many columns
EARLY_STOPPING_TOLERANCE = 3e-4  # the smallest relative decrease of the loss that counts
WARMUP_TREE_COUNT = 100  # the rate's multiplier rises by 1 over this many trees
MAX_LEARNING_RATE = 0.25  # the rate at which the warm-up ends


class Bag(NamedTuple):
    binned: BinnedData
    weights: Array
    validation_rows: Array  # row indices; their `weights` are 0
    projection_weights: Array  # its ridge projections, whose columns follow the encoder's


class BoostingResult(NamedTuple):
    forests: list[Forest]  # one for each booster
    validation_scores: Array  # (validation_row_count, output_count), concatenated over the boosters


class BaggingResult(NamedTuple):
    encoder: TargetEncoder
    forest: Forest
    validation_rows: Array  # row indices, concatenated over the bags
    validation_scores: Array  # float32, (len(validation_rows), output_count)


class BaggingConfig(NamedTuple):
    folds: Array  # each row's fold index
    bag_count: int  # bag i validates on fold i
    tree_params: Sequence[TreeParams]
    max_tree_count: int = MAX_TREE_COUNT  # of one booster, at most
    searches_features: bool = True  # for feature combinations and projections

    @classmethod
    def create_full_config(
        cls, row_folds: Array, output_count: int, min_validation_fold_count: int = 1
    ) -> "BaggingConfig":
        """Return a config whose TreeParams and bag counts decrease with `len(row_folds)`.

        `row_folds` has fold indices below 10. Small trees suit noisy targets, random thresholds
        suit smooth targets, and deep trees suit discontinuous targets.
        """
        row_count = len(row_folds)
        if row_count < 10_000:
            folds, bag_count = row_folds % 5, 5
            tree_params = [
                TreeParams(
                    is_symmetric=True,
                    max_leaf_count=64,
                    learning_rate=0.05,
                    l2=1.0,
                    threshold_subsample=0.1,
                ),
                TreeParams(is_symmetric=True, max_leaf_count=16, learning_rate=0.05),
                TreeParams(
                    is_symmetric=False, max_leaf_count=16, learning_rate=0.05, min_child_hessian=1.0
                ),
            ]
        else:
            folds = row_folds
            bag_count = max(min_validation_fold_count, 4 if row_count < 30_000 else 2)
            learning_rate = 0.08 if row_count < 60_000 else 0.15
            tree_params = [
                TreeParams(
                    is_symmetric=True,
                    max_leaf_count=256,
                    learning_rate=learning_rate,
                    l2=max(row_count / 10_000, 3.0),
                    threshold_subsample=0.2,
                ),
                TreeParams(
                    is_symmetric=False,
                    max_leaf_count=256,
                    learning_rate=learning_rate,
                    l2=10.0,
                    min_child_hessian=1.0,
                    column_subsample=0.5,
                    threshold_subsample=0.2,
                ),
                TreeParams(is_symmetric=True, max_leaf_count=64, learning_rate=learning_rate),
            ]
        scaled_row_count = row_count * max(output_count / 5, 1)
        params_count = 3 if scaled_row_count < 60_000 else 2 if scaled_row_count < 300_000 else 1
        return cls(folds, bag_count, tree_params[:params_count])

    @classmethod
    def create_streaming_config(
        cls, window: Window, params: TreeParams, max_tree_count: int, searches_features: bool
    ) -> "BaggingConfig":
        row_count = len(window)
        return cls(
            folds=window.assign_folds(choose_fold_count(row_count), seed=0),
            bag_count=1,
            tree_params=[scale_tree_params(params, row_count)],
            max_tree_count=max_tree_count,
            searches_features=searches_features,
        )


def choose_fold_count(row_count: int) -> int:
    """Return the fold count at which one fold is a large enough validation set."""
    return min(max(row_count // 5000, 4), 16)


def scale_tree_params(params: TreeParams, row_count: int) -> TreeParams:
    """Return `params`, which are tuned for a full window, scaled to `row_count` rows."""
    max_leaf_count = min(max(1 << (row_count // 2000).bit_length(), 16), params.max_leaf_count)
    return params._replace(max_leaf_count=max_leaf_count, l2=min(params.l2, row_count**0.5 / 4))


@dataclass
class BaggingTrainer:
    window: Window
    encoder: TargetEncoder
    seed: int
    thread_count: int
    should_stop: Callable[[], bool] = lambda: False

    def fit(self, config: BaggingConfig) -> BaggingResult:
        key_groups = list(self.encoder.group_rows(self.window))
        bags = [
            self._create_bag(key_groups, config.folds, fold) for fold in range(config.bag_count)
        ]
        key_groups.clear()  # lowers the peak memory of boosting
        validation_rows = np.concatenate([bag.validation_rows for bag in bags])
        results = [
            self._boost_bags(bags, params, config.max_tree_count) for params in config.tree_params
        ]
        scores = [result.validation_scores for result in results]
        weights = fit_forest_weights(self.window, scores, validation_rows)
        forests = [Forest.from_constant(self.window.base_scores)]
        for result, weight in zip(results, weights, strict=True):
            for bag_index, forest in enumerate(result.forests if weight else []):
                shifted_forest = forest.shift_columns(
                    self.encoder.column_count, bag_index * len(bags[0].projection_weights)
                )
                forests.append(shifted_forest.scale_values(weight / len(bags)).quantize())
        projections = [self.encoder.projections.weights, *(bag.projection_weights for bag in bags)]
        encoder = self.encoder.with_projection_weights(np.vstack(projections))
        validation_scores = compute_weighted_average(scores, weights)
        return BaggingResult(encoder, Forest.concat(forests), validation_rows, validation_scores)

    def _create_bag(self, key_groups: list[KeyGroups], folds: Array, fold: int) -> Bag:
        window, projections = self.window, self.encoder.projections
        weights = window.weights * (folds != fold)
        ridge_weights = projections.weights[:0]
        coefficient_count = len(projections.sources) * self.encoder.target_count
        if 0 < MIN_ROWS_PER_COEFFICIENT * coefficient_count <= len(window):
            sample = replace(window, weights=weights).sample_rows(RIDGE_SAMPLE_ROW_COUNT, self.seed)
            targets = sample.get_targets(self.encoder.target_count)
            ridge_weights = fit_ridge_weights(
                standardize_sources(sample, projections), targets, sample.weights
            )
        encoder = self.encoder.with_projection_weights(
            np.vstack([projections.weights, ridge_weights])
        )
        binned = encoder.bin_out_of_fold(
            window, key_groups, weights, self.seed + fold, self.thread_count
        )
        return Bag(binned, weights, np.flatnonzero(folds == fold), ridge_weights)

    def _boost_bags(
        self, bags: list[Bag], params: TreeParams, max_tree_count: int
    ) -> BoostingResult:
        window = self.window
        params, max_tree_count = apply_size_limits(
            window, params, max_tree_count, len(bags), len(bags[0].binned.edges)
        )
        # Each thread runs one booster, unless there are enough rows to parallelise each booster.
        is_row_parallel = (
            len(bags) < self.thread_count and len(window) >= len(bags) * MIN_ROWS_PER_THREAD
        )
        threads_per_booster = self.thread_count if is_row_parallel else 1
        parallel_booster_count = 1 if is_row_parallel else self.thread_count
        boosters = [
            Booster(
                create_training_rows(window, bag.binned, bag.weights),
                window.loss,
                params,
                self.seed + params.max_leaf_count + 1000 * bag_index,
                threads_per_booster,
            )
            for bag_index, bag in enumerate(bags)
        ]
        validation_rows = [bag.validation_rows for bag in bags]
        return boost_with_early_stopping(
            boosters,
            validation_rows,
            window,
            max_tree_count,
            parallel_booster_count,
            self.should_stop,
        )


def apply_size_limits(
    window: Window, params: TreeParams, max_tree_count: int, bag_count: int, column_count: int
) -> tuple[TreeParams, int]:
    """Return `params` and `max_tree_count` reduced to the model size and cost limits.

    The learning rate of symmetric trees is raised to compensate for a low tree count.
    """
    output_count, leaf_count = window.loss.output_count, params.max_leaf_count
    max_total_leaf_count = MAX_VALUE_COUNT * min(output_count, 2) / bag_count / output_count
    while leaf_count > 16 and max_total_leaf_count / leaf_count < MIN_TREE_CAPACITY:
        leaf_count //= 2
    splits_per_tree = leaf_count.bit_length() if params.is_symmetric else leaf_count
    cost_per_tree = len(window) * (
        min(column_count, MAX_TILE_COUNT * LANES) + OUTPUT_COST * output_count
    )
    max_tree_count = math.ceil(
        min(
            max_tree_count,
            max_total_leaf_count / leaf_count,
            MAX_SPLIT_COUNT / bag_count / splits_per_tree,
            MAX_BOOSTING_COST / bag_count / cost_per_tree,
        )
    )
    learning_rate = params.learning_rate
    if params.is_symmetric:
        learning_rate = max(learning_rate, min(MIN_TOTAL_LEARNING_RATE / max_tree_count, 0.5))
    params = params._replace(max_leaf_count=leaf_count, learning_rate=learning_rate)
    return params, max_tree_count


def fit_forest_weights(
    window: Window, scores: list[Array], validation_rows: Array, uniform_prior: float = 0.0
) -> Array:
    """Return the weights of `scores` that minimise the loss, regularised towards uniform.

    The penalty for a single forest is one row's loss, plus the fraction `uniform_prior` of the
    total loss.
    """
    candidates = list_candidate_weights(len(scores))
    losses = np.array(
        [
            compute_loss(window, validation_rows, compute_weighted_average(scores, weights))
            for weights in candidates
        ]
    )
    penalties = np.square(candidates).sum(axis=1) * np.abs(losses).min()
    objectives = losses + penalties / max(len(validation_rows), 1) + penalties * uniform_prior
    return candidates[objectives.argmin()]


def compute_loss(window: Window, rows: Array, scores: Array) -> float:
    """Return the total loss of raw `scores` for the row indices `rows` of `window`."""
    predictions = window.loss.compute_predictions(scores)
    return window.loss.compute_total(predictions, window.labels[rows], window.weights[rows])


def boost_round(
    boosters: list[Booster], tree_count: int, max_tree_count: int, thread_count: int
) -> list[Forest]:
    """Return the next trees of each of `boosters`, which have `tree_count` trees so far."""
    new_tree_count = min(max(tree_count // 10, 10), max_tree_count - tree_count)
    max_multiplier = MAX_LEARNING_RATE / boosters[0].params.learning_rate
    multiplier = max(min(1 + tree_count / WARMUP_TREE_COUNT, max_multiplier), 1.0)
    add_trees = functools.partial(
        Booster.add_trees, tree_count=new_tree_count, learning_rate_multiplier=multiplier
    )
    return list(parallel_map_ordered(add_trees, boosters, thread_count))


def boost_with_early_stopping(
    boosters: list[Booster],
    validation_rows: list[Array],
    window: Window,
    max_tree_count: int,
    thread_count: int = 1,
    should_stop: Callable[[], bool] = lambda: False,
    tolerance: float = EARLY_STOPPING_TOLERANCE,
) -> BoostingResult:
    """Add up to `max_tree_count` trees to each booster, and return those up to the best round.

    `validation_rows` has each booster's row indices in `window`. A round counts as an improvement
    if it lowers their pooled loss by the fraction `tolerance`.
    """

    def get_validation_scores() -> Array:
        pairs = zip(boosters, validation_rows, strict=True)
        return np.concatenate([booster.rows.scores[rows] for booster, rows in pairs])

    rows, best_scores = np.concatenate(validation_rows), get_validation_scores()
    best_loss = compute_loss(window, rows, best_scores)
    rounds = [[booster.add_trees(tree_count=0) for booster in boosters]]
    tree_count, best_round_count, stopping_tree_count = 0, 1, 30
    while tree_count < min(max_tree_count, stopping_tree_count) and not should_stop():
        rounds.append(boost_round(boosters, tree_count, max_tree_count, thread_count))
        tree_count += len(rounds[-1][0].split_counts)
        scores = get_validation_scores()
        if (loss := compute_loss(window, rows, scores)) < best_loss - tolerance * abs(best_loss):
            best_loss = loss
            best_scores = scores
            best_round_count = len(rounds)
            stopping_tree_count = tree_count + tree_count // 5 + 20
    return BoostingResult(
        [Forest.concat(forests) for forests in zip(*rounds[:best_round_count], strict=True)],
        best_scores,
    )
