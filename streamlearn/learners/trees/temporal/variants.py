"""Selection of temporal booster variants by the validation loss of small probe models."""

import numpy as np

from streamlearn.learners.trees.bagging import compute_loss
from streamlearn.learners.trees.temporal.blocked_rows import BlockedRows, Variant
from streamlearn.learners.trees.temporal.encoding import TemporalEncoder, compute_targets
from streamlearn.learners.trees.workspace import TreeParams
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.context import TrainingContext
from streamlearn.validation.splitters import HALF_LIVES

PROBE_ROW_COUNT, PROBE_TREE_COUNT = 25_000, 100
PROBE_PARAMS = TreeParams(is_symmetric=True, max_leaf_count=32, learning_rate=0.2, column_noise=1.0)
# The validation blocks are few, so variants whose losses are this close are averaged, not ranked.
MAX_RELATIVE_LOSS = 1.03
# The error from binning the offsets, over the residuals'. Above the first limit, boosting from the
# offsets is one of the variants. Above the second, no other variant could match it.
MIN_BINNING_ERROR, MAX_BINNING_ERROR = 0.01, 0.05
MIN_TREND_SCORE, MIN_SEASON_SCORE, MIN_SMOOTHNESS = 0.9, 0.5, 0.95
TREND_BUCKET_COUNT, SEASON_BUCKET_COUNT = 12, 24


def select_variants(
    rows: BlockedRows, encoder: TemporalEncoder, count: int, context: TrainingContext
) -> list[Variant]:
    """Return `count` variants, the best first.

    A variant with an offset is appended if the offsets' binning error is inconclusive: between
    MIN_BINNING_ERROR and MAX_BINNING_ERROR.
    """
    has_stages = len(encoder.stage_columns) > encoder.target_count
    can_add_offset = has_stages and rows.window.loss.is_translation_invariant
    binning_error = _measure_binning_error(rows, encoder) if can_add_offset else 0.0
    rows = _sample_probe_rows(rows, context.seed)
    losses: dict[Variant, float] = {}

    def measure_loss(variant: Variant) -> float:
        if variant not in losses:
            result = rows.validate(variant, PROBE_PARAMS, PROBE_TREE_COUNT, context)
            losses[variant] = compute_loss(
                rows.window, rows.validation_rows, result.validation_scores
            )
        return losses[variant]

    numeric_bins = rows.binned.by_column[: encoder.numeric_count]
    trends, seasons = _find_time_columns(numeric_bins, len(rows.window))
    adds_offset = binning_error > MAX_BINNING_ERROR
    candidates = [Variant(columns, None, adds_offset) for columns in (seasons, trends, ())]
    best_variant = min(candidates, key=measure_loss)
    for half_life in HALF_LIVES:
        if measure_loss(candidate := best_variant._replace(half_life=half_life)) >= measure_loss(
            best_variant
        ):
            break
        best_variant = candidate

    candidates = [
        best_variant,
        *(variant for variant in sorted(losses, key=measure_loss) if variant != best_variant),
    ]
    if has_stages and not adds_offset:  # the stages were selected on these validation rows
        candidates.insert(
            1,
            best_variant._replace(
                hidden_columns=(*best_variant.hidden_columns, *encoder.stage_columns)
            ),
        )
    max_loss = MAX_RELATIVE_LOSS * measure_loss(best_variant)
    candidates = [
        variant for variant in candidates[: count + 1] if not measure_loss(variant) > max_loss
    ]
    variants = (candidates * count)[:count]
    if MIN_BINNING_ERROR < binning_error <= MAX_BINNING_ERROR:
        variants.append(Variant(seasons, best_variant.half_life, adds_offset=True))
    return variants


def _sample_probe_rows(rows: BlockedRows, seed: int) -> BlockedRows:
    row_count = PROBE_ROW_COUNT // max(rows.window.loss.output_count // 5, 1)
    if len(rows.window) <= row_count:
        return rows
    indices = np.random.default_rng(seed).choice(len(rows.window), row_count, replace=False)
    return rows.take(np.sort(indices))


def _measure_binning_error(rows: BlockedRows, encoder: TemporalEncoder) -> float:
    """Return the offsets' variance within their bins, over the variance of the residuals."""
    validation_rows = rows.validation_rows
    offsets = rows.offsets[validation_rows, 0]
    bins = rows.binned.by_column[encoder.sum_columns.start, validation_rows]
    bin_means = np.bincount(bins, offsets) / np.maximum(np.bincount(bins), 1)
    residuals = compute_targets(rows.window, encoder.target_count)[validation_rows, 0] - offsets
    return float(np.square(offsets - bin_means[bins]).sum() / (np.square(residuals).sum() + 1e-30))


def _find_time_columns(bins: Array, row_count: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the indices of the trend columns, and of the trend and seasonal columns combined.

    With such a column, a tree can overfit to individual days. `bins` is by column, in time order.
    """
    trends, seasons = [], []
    for column, column_bins in enumerate(bins):
        values = column_bins[:row_count] - column_bins[:row_count].mean()
        if not (sum_of_squares := np.square(values).sum()):
            continue
        is_smooth = np.square(np.diff(values)).sum() / 2 < (1 - MIN_SMOOTHNESS) * sum_of_squares
        if _sum_bucket_squares(values, TREND_BUCKET_COUNT) > MIN_TREND_SCORE * sum_of_squares:
            trends.append(column)
        elif (
            is_smooth
            and _sum_bucket_squares(values, SEASON_BUCKET_COUNT) > MIN_SEASON_SCORE * sum_of_squares
        ):
            seasons.append(column)
    return tuple(trends), tuple(sorted(trends + seasons))


def _sum_bucket_squares(values: Array, bucket_count: int) -> float:
    """Return the between-bucket sum of squares of `values` in `bucket_count` contiguous buckets."""
    starts = np.arange(bucket_count) * len(values) // bucket_count
    return np.square(np.add.reduceat(values, starts)).sum() * bucket_count / len(values)
