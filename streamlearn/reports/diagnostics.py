"""Model diagnostics, computed on a sample of the training rows and saved in the model file."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamlearn.dataset.reader import RowReader
from streamlearn.dataset.sample import DIAGNOSTIC_SAMPLE_CELL_COUNT, ReservoirSample
from streamlearn.errors import DataError
from streamlearn.io.source import SourceLike
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import InputOptions
from streamlearn.reports.json_types import convert_to_json_types
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.encode import FeatureEncoder
from streamlearn.schema.names import FeatureNamer, FrequentFeatures
from streamlearn.scoring.drift import compute_drift_reference
from streamlearn.scoring.explanations import compute_explanation_reference
from streamlearn.scoring.scorer import Scorer
from streamlearn.tasks.information import compute_column_information

MAX_NAMED_FEATURE_COUNT = 1000
MAX_IMPORTANCE_COLUMN_COUNT = 100
MIN_SAMPLE_ROW_COUNT = 100
MAX_SCORED_ROW_COUNT = 2000
SCORED_FEATURE_BUDGET = 1_000_000  # rows times features per row, for each diagnostic


def compute_diagnostics(
    model: Scorer, cells: TextBatch, labels: Array, include_feature_names: bool
) -> dict[str, Any]:
    """Return the model file's `insights`, from sampled training `cells` and encoded `labels`."""
    encoder = FeatureEncoder(model.schema)
    features, names = encoder.encode(cells), model.schema.names
    strata = model.task.label_encoder.assign_strata(labels)
    information = compute_column_information(encoder, cells, features, strata)
    column_ranking = np.argsort(-information.gains, kind="stable")
    diagnostics: dict[str, Any] = {
        "leaks": [names[index] for index in np.flatnonzero(information.is_leak)],
        "importance": _compute_permutation_importance(model, cells, column_ranking),
    }
    row_budget = SCORED_FEATURE_BUDGET / model.hyperparameters.features_per_row
    row_count = int(np.clip(row_budget, MIN_SAMPLE_ROW_COUNT, MAX_SCORED_ROW_COUNT))
    scored_batch = model.score_batch(cells.take(sample_row_indices(cells, row_count)))
    ranked_names = [names[index] for index in column_ranking]
    diagnostics["drift"] = compute_drift_reference(
        model.schema, ranked_names, features, scored_batch.predictions
    )
    diagnostics["typical"] = compute_explanation_reference(model, scored_batch)
    if include_feature_names and model.predictor.get_linear_model():
        namer = FeatureNamer(model.schema, encoder, cells, features)
        diagnostics["features"] = find_top_features(model, namer, model.summary["rows"])
    return convert_to_json_types(diagnostics)


def find_top_features_in_source(
    model: Scorer, source: SourceLike, options: InputOptions
) -> list[dict[str, Any]]:
    """Return the result of `find_top_features` on a sample of `source`.

    The result contains rare values, so it must not be saved in the model file.
    """
    names, reader = model.schema.names, RowReader(None, options.threads)
    sample_row_count = max(DIAGNOSTIC_SAMPLE_CELL_COUNT // len(names), MIN_SAMPLE_ROW_COUNT)
    sample = ReservoirSample(
        names, sample_row_count, min_input_row_count=0, is_row_count_exact=False
    )
    for batch in model.read_batches(source, options, reader, lambda cells: None):
        sample.add(batch.cells, batch.cells.get_valid_row_mask())
    if not (sampled_rows := sample.select_rows(lambda is_valid: is_valid)):
        raise DataError("the input has no rows.")
    encoder, cells = FeatureEncoder(model.schema), sampled_rows[0]
    namer = FeatureNamer(model.schema, encoder, cells, encoder.encode(cells), includes_private=True)
    row_count = reader.row_counts.read_count - reader.row_counts.skipped_count
    return find_top_features(model, namer, row_count)


def sample_row_indices(cells: TextBatch, row_count: int) -> Array:
    return np.random.default_rng(0).permutation(len(cells))[:row_count]


def _compute_permutation_importance(
    model: Scorer, cells: TextBatch, column_ranking: Array
) -> dict[str, float]:
    """Return the mean change in prediction when a column is permuted, normalized to sum to 1.

    Only the first columns of `column_ranking` are measured.
    """
    max_column_count = min(MAX_IMPORTANCE_COLUMN_COUNT, max(50_000 // len(column_ranking), 3))
    column_indices = column_ranking[:max_column_count]
    column_count, output_count = len(column_indices), model.task.loss.output_count
    row_cost = column_count * model.hyperparameters.features_per_row * output_count**0.5
    row_indices = sample_row_indices(cells, int(np.clip(SCORED_FEATURE_BUDGET / row_cost, 30, 500)))
    # Copy 0 of the rows is unchanged. In each other copy, one column is rotated by one row.
    tiled_cells = cells.take(np.tile(row_indices, column_count + 1))
    for cell_offsets in (tiled_cells.starts, tiled_cells.ends):
        blocks = cell_offsets.reshape(column_count + 1, len(row_indices), -1)
        rotated_offsets = np.roll(blocks[0], 1, axis=0).T[column_indices]
        blocks[np.arange(1, column_count + 1), :, column_indices] = rotated_offsets
    predictions = model.predict_batch(replace(tiled_cells, skipped_lines={}))
    predictions = predictions.reshape(column_count + 1, -1)
    changes = np.abs(predictions[1:] - predictions[0]).mean(axis=1, dtype=np.float64)
    importances = changes / (changes.sum() or 1)
    return {
        model.schema.names[column_indices[index]]: round(float(importances[index]), 4)
        for index in np.argsort(-importances, kind="stable")
    }


def find_top_features(model: Scorer, namer: FeatureNamer, row_count: int) -> list[dict[str, Any]]:
    """Return the named features with the largest absolute weights in the linear model.

    Their support is extrapolated from the sample in `namer` to `row_count` rows.
    """
    features, output_names = namer.find_frequent_features(), model.task.formatter.output_names
    linear_model, score_unit = model.predictor.get_linear_model(), model.task.attribution.score_unit
    assert linear_model
    weights = linear_model.get_weights(features.hashes)
    weights = weights * namer.get_feature_values(features)[:, None]
    output_indices = np.abs(weights).argmax(axis=1)
    weights = weights[np.arange(len(weights)), output_indices]
    top_count = min(MAX_NAMED_FEATURE_COUNT, np.count_nonzero(weights))
    top_indices = np.argsort(-np.abs(weights), kind="stable")[:top_count]
    names = namer.iter_names(FrequentFeatures(*(array[top_indices] for array in features)))
    return [
        {
            "name": name,
            "weight": float(f"{round(float(weights[index]), 5) * score_unit:.7g}"),
            "support": round(float(features.row_fractions[index]) * row_count),
            **({"class": output_names[output_indices[index]]} if len(output_names) > 1 else {}),
        }
        for index, name in zip(top_indices, names, strict=True)
    ]
