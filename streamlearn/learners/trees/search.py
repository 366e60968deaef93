"""Select a window's keys and projections by their gain over a small probe model."""

import itertools
from dataclasses import replace

import numpy as np

from streamlearn.learners.trees.binning import BinnedData
from streamlearn.learners.trees.boosting import Booster
from streamlearn.learners.trees.combinations import KeyColumns, find_keys
from streamlearn.learners.trees.projections import Projections, compute_principal_components
from streamlearn.learners.trees.statistics import SUMS, WEIGHT, KeyGroups
from streamlearn.learners.trees.target_encoding import TargetEncoder
from streamlearn.learners.trees.window import MAX_TARGET_COUNT, Window
from streamlearn.learners.trees.workspace import TrainingRows, TreeParams
from streamlearn.runtime.arithmetic import Array

KEY_SAMPLE_ROW_COUNT, PROJECTION_SAMPLE_ROW_COUNT = 300_000, 20_000
MAX_SEARCHED_COLUMN_COUNT = 16  # for the statistics of selected keys; doubled for several outputs
MAX_SOURCE_COUNT, PAIRED_SOURCE_COUNT, EXTENDED_PROJECTION_COUNT = 48, 12, 4
MAX_PROJECTION_COUNT = 12
PROBE_TREE_COUNT = 50
MAX_DISTINCT_FRACTION = 0.7  # of the rows; a column with more distinct values is part of no key


def list_text_keys(text_column_count: int) -> list[KeyColumns]:
    return [(column,) for column in range(text_column_count)]


def search_encoder(
    window: Window, text_column_count: int, seed: int, thread_count: int
) -> TargetEncoder:
    """Return an encoder with a key for each text column, and the search's keys and projections."""
    text_keys = list_text_keys(text_column_count)
    keys = _choose_keys(
        window.sample_rows(KEY_SAMPLE_ROW_COUNT, seed), text_keys, seed, thread_count
    )
    encoder = TargetEncoder.from_window(
        window, text_keys + [key for key in keys if key not in text_keys], len(text_keys)
    )
    sample = window.sample_rows(PROJECTION_SAMPLE_ROW_COUNT, seed)
    return replace(encoder, projections=choose_projections(sample, text_keys, seed))


def create_training_rows(window: Window, binned: BinnedData, weights: Array) -> TrainingRows:
    """Return the TrainingRows of `window`, with scores initialised to its base scores."""
    scores = np.tile(window.base_scores, (len(window), 1))
    return TrainingRows(binned, window.labels, weights, scores, int(np.count_nonzero(weights)))


def _create_probe_booster(
    window: Window, encoder: TargetEncoder, seed: int, thread_count: int = 1
) -> Booster:
    binned = encoder.bin_out_of_fold(
        window, encoder.group_rows(window), window.weights, seed, thread_count
    )
    rows = create_training_rows(window, binned, window.weights)
    params = TreeParams(
        is_symmetric=True, max_leaf_count=16 if len(window) < 10_000 else 64, learning_rate=0.2
    )
    return Booster(rows, window.loss, params, seed, thread_count)


def _choose_keys(
    window: Window, text_keys: list[KeyColumns], seed: int, thread_count: int
) -> list[KeyColumns]:
    targets = window.get_targets(min(window.loss.output_count, MAX_TARGET_COUNT))
    tokens, scores, cardinalities, seen_groupings = window.compute_tokens(), {}, {}, set()
    for column in range(len(tokens)):
        groups = KeyGroups.from_keys(tokens[column])
        # A numeric code is both a category and a number, so it gives the same grouping twice.
        grouping = hash(groups.group_indices.tobytes())
        has_repeated_values = 1 < len(groups.keys) < MAX_DISTINCT_FRACTION * len(window)
        if grouping not in seen_groupings and has_repeated_values:
            seen_groupings.add(grouping)
            cardinalities[column] = len(groups.keys)
            entries = groups.compute_entries(targets, window.weights)
            sums_of_squares = groups.sum_by_group(
                np.square(targets * window.weights[:, None]).sum(axis=1)
            )
            covariances = np.square(entries[:, SUMS:]).sum(axis=1) - sums_of_squares
            scores[column] = (covariances / (entries[:, WEIGHT] + 8)).sum()
    if not scores:
        return []
    probe = _create_probe_booster(
        window, TargetEncoder.from_window(window, text_keys, len(text_keys)), seed, thread_count
    )
    probe.add_trees(PROBE_TREE_COUNT)
    distinct_rows = np.sort(np.unique(window.duplicate_group_ids, return_index=True)[1])
    residuals = window.project_outputs(probe.compute_gradients(distinct_rows), targets.shape[1])
    ranked_cardinalities = {
        column: cardinalities[column]
        for column in sorted(scores, key=lambda column: -scores[column])
    }
    max_key_count = MAX_SEARCHED_COLUMN_COUNT * min(targets.shape[1], 2) // targets.shape[1]
    return find_keys(
        tokens.take(distinct_rows, axis=1), ranked_cardinalities, residuals, max_key_count
    )


def choose_projections(window: Window, text_keys: list[KeyColumns], seed: int) -> Projections:
    """Return the projections with the highest importance on `window`.

    Candidates are principal components and signed sums of two sources. The best are then extended
    by a third source.
    """
    projections = Projections.fit_scaling(window.numeric_features)
    encoder = replace(
        TargetEncoder.from_window(window, text_keys, len(text_keys)), projections=projections
    )
    if len(projections.sources) < 2:
        return Projections.create_empty()
    source_importances = _compute_importances(window, encoder, seed)[projections.sources]
    best_sources = _argsort_descending(source_importances)[:MAX_SOURCE_COUNT]
    identity = np.eye(len(best_sources), dtype=np.float32)
    encoder.projections = Projections(
        projections.sources[best_sources], projections.scaling[best_sources], identity
    )

    def select_best(candidates: list[Array]) -> Array:
        weights = np.array(candidates)
        candidate_encoder = encoder.with_projection_weights(weights)
        importances = _compute_importances(window, candidate_encoder, seed)
        importances = importances[encoder.mean_columns.stop :]
        selected_count = min(MAX_PROJECTION_COUNT, np.count_nonzero(importances))
        return weights[_argsort_descending(importances)[:selected_count]]

    def list_sums_and_differences(pairs: list[tuple[Array, Array]]) -> list[Array]:
        return [left + sign * right for left, right in pairs for sign in (1, -1)]

    leading_sources = identity[:PAIRED_SOURCE_COUNT]
    components = compute_principal_components(
        standardize_sources(window, encoder.projections), MAX_PROJECTION_COUNT
    )
    pairs = list(itertools.combinations(leading_sources, 2))
    best_weights = select_best([*components, *list_sums_and_differences(pairs)])
    triples = itertools.product(best_weights[:EXTENDED_PROJECTION_COUNT], leading_sources)
    if len(best_weights) and len(best_sources) > 2:
        pairs = [(weights, source) for weights, source in triples if not weights @ source]
        best_weights = select_best([*best_weights, *list_sums_and_differences(pairs)])
    return encoder.projections.with_weights(best_weights)


def standardize_sources(window: Window, projections: Projections) -> Array:
    """Return the standardised sources: float32, (source_count, row_count)."""
    source_count = len(projections.sources)
    out = np.empty((source_count, len(window)), np.float32)
    columns = np.ascontiguousarray(window.numeric_features.T)
    projections.with_weights(np.eye(source_count)).project_columns(columns, out)
    return out


def _compute_importances(window: Window, encoder: TargetEncoder, seed: int) -> Array:
    """Return each column's split count in a probe model, with more weight on early trees."""
    forest = _create_probe_booster(window, encoder, seed).add_trees(2 * PROBE_TREE_COUNT)
    split_weights = np.repeat(1 / (np.arange(len(forest.split_counts)) + 10), forest.split_counts)
    return np.bincount(forest.splits.columns, split_weights, encoder.column_count)


def _argsort_descending(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")
