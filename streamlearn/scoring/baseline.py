"""The baseline row, from which feature attributions are measured.

Each column's value is chosen separately, so the stored row is not a copy of any training row.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from streamlearn.columns.features import Features
from streamlearn.columns.privacy import MIN_STORED_ROW_COUNT, compute_min_stored_row_count
from streamlearn.io.text.batch import InputContext, TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.layout import FeatureLayout


def create_empty_row(names: list[str]) -> TextBatch:
    """Return a batch of one row in which the columns `names` are all missing."""
    texts, input_context = pa.array([""] * len(names)), InputContext("an empty row")
    return TextBatch.from_stacked(names, texts, np.ones(1, np.int64), input_context)


def compute_baseline_row(layout: FeatureLayout, features: Features) -> dict[str, Any]:
    """Return the features of each column's median or mode in `features`, as JSON types.

    For privacy, a rare hash is stored as missing, and a rare number is smoothed and rounded.
    The keys of the result are part of the model file.
    """
    field_count, row_indices = layout.field_count, _find_baseline_row_indices(layout, features)
    hashes, is_frequent = _select_values(features.hashes, row_indices[layout.slot_columns])
    value_rows = row_indices[layout.slot_columns[field_count:]]
    values, is_frequent_value = _select_values(features.values, value_rows)
    hashes = np.where(
        is_frequent, hashes, np.append(layout.missing_hashes, np.zeros_like(values, "u4"))
    )
    smoothed_values = np.nan_to_num(_smooth_rare_values(features.values, values, is_frequent_value))
    values = (
        np.where(is_frequent_value, values, smoothed_values.round(2)) * is_frequent[field_count:]
    )

    numeric_columns = layout.numeric_slot_columns[: features.numeric_features.shape[1]]
    numeric_columns = numeric_columns[numeric_columns < field_count]
    numeric_features = features.numeric_features[:, : len(numeric_columns)]
    numeric_values = _smooth_rare_values(
        numeric_features, *_select_values(numeric_features, row_indices[numeric_columns])
    )
    return {
        "hashes": hashes.tolist(),
        "values": values.tolist(),
        "ordinals": [
            None if np.isnan(value) else float(f"{value:.3g}") for value in numeric_values
        ],
    }


def load_baseline_features(baseline_row: dict[str, Any], empty_row: Features) -> Features:
    """Decode a result of `compute_baseline_row`. Token columns stay as in `empty_row`."""

    def load_array(key: str, default: Array) -> Array:
        array = default.copy()
        array[0, : len(baseline_row[key])] = np.array(baseline_row[key], array.dtype)
        return array

    return empty_row._replace(
        hashes=load_array("hashes", empty_row.hashes),
        values=load_array("values", empty_row.values),
        numeric_features=load_array("ordinals", empty_row.numeric_features),
    )


def _find_baseline_row_indices(layout: FeatureLayout, features: Features) -> Array:
    """Return, for each field, the index of a row that has its median (if numeric) or its mode."""
    rank_indices = {
        slot.column_index: index - layout.field_count
        for index, slot in enumerate(layout.slots)
        if slot.feature_name == "rank"
    }
    row_indices = []
    for column_index, missing_hash in enumerate(layout.missing_hashes):
        hashes = features.hashes[:, column_index]
        present_rows = np.flatnonzero(hashes != missing_hash)
        if column_index in rank_indices and 2 * len(present_rows) > len(hashes):
            order = features.values[present_rows, rank_indices[column_index]].argsort(kind="stable")
            row_indices.append(present_rows[order[len(order) // 2]])
        else:
            _, first_rows, counts = np.unique(hashes, return_index=True, return_counts=True)
            row_indices.append(first_rows[counts.argmax()])
    return np.array(row_indices, np.intp)


def _smooth_rare_values(array: Array, values: Array, is_frequent: Array) -> Array:
    """Replace each rare item of `values` by the mean of its nearest neighbours in `array`'s column.

    Otherwise a median would reveal one row's value. A column with under two values gives NaN.
    """
    smoothed_values = values.copy()
    for index in np.flatnonzero(~is_frequent & np.isfinite(values)):
        column = array[np.isfinite(array[:, index]), index].astype(np.float64)
        distance_order = np.abs(column - values[index]).argsort(kind="stable")
        neighbours = column[distance_order[:MIN_STORED_ROW_COUNT]]
        smoothed_values[index] = neighbours.mean() if len(neighbours) > 1 else np.nan
    return smoothed_values


def _select_values(array: Array, row_indices: Array) -> tuple[Array, Array]:
    """Return `array[row_indices[j], j]` for each column j, and a mask of the frequent values."""
    values = array[row_indices, np.arange(array.shape[1])]
    return values, (array == values).sum(axis=0) >= compute_min_stored_row_count(len(array))
