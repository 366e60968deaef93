"""Encode numeric labels as standardized float32 values, with NaN for no label."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from streamlearn.errors import DataError, quote
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import TargetOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.label_encoder import LabelEncoder, LabelMapping
from streamlearn.tasks.regression.losses import LOSS_CLASSES
from streamlearn.tasks.regression.reservoir import Reservoir
from streamlearn.tasks.regression.scale import MAX_LABEL, LabelScale
from streamlearn.tasks.regression.state import RegressionState
from streamlearn.tasks.task_inference import read_numeric_label

LABEL_SAMPLE_SIZE = 100_000
REPORTED_QUANTILES = {"p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95}


class RegressionLabelEncoder(LabelEncoder):
    """Standardizes numeric labels.

    The scale is fitted on the inference sample, and refitted by `finalize_encoding`.
    """

    may_drift = True

    def __init__(self, state: RegressionState) -> None:
        self.state = state
        self.label_statistics: dict[str, float] = {}  # set by `finalize_encoding`
        self._sample: Reservoir | None = None  # of unscaled labels; None if the scale is final

    def fit_initial_scale(self, sample_batches: Sequence[TextBatch]) -> None:
        """Fit the scale on `sample_batches`, and start sampling the labels passed to `encode`."""
        initial_sample = Reservoir(LABEL_SAMPLE_SIZE)
        for cells in sample_batches:
            initial_sample.add(self.parse(cells))
        self._fit_scale(initial_sample)
        self._sample = Reservoir(LABEL_SAMPLE_SIZE)

    @property
    def has_distinct_labels(self) -> bool:
        return bool(self.state.scale.stratum_edges)

    def parse(self, cells: TextBatch) -> Array:
        """Return the unscaled float64 labels of `cells`, and reject rows with invalid labels."""
        values, unparsed_indices = read_numeric_label(cells, self.state.name, self.state.na)
        negative_indices = np.flatnonzero(values < LOSS_CLASSES[self.state.loss_name].min_label)
        overflow_indices = np.flatnonzero(np.abs(values) > MAX_LABEL)
        for row_indices, reason, hint in (
            (
                unparsed_indices,
                "which is not a number",
                "Correct the row, name the value with --na",
            ),
            (negative_indices, "but a count cannot be negative", "Change --loss"),
            (overflow_indices, f"which is past {MAX_LABEL}", "Correct it"),
        ):
            if len(row_indices):
                self._reject_rows(cells, row_indices, reason, hint)
                values[row_indices] = np.nan
        return values

    def encode(self, cells: TextBatch, scoring: bool = False, parsed: Array | None = None) -> Array:
        values = self.parse(cells) if parsed is None else parsed
        if cells.skipped_lines:
            values = np.where(cells.get_valid_row_mask(), values, np.nan)
        if self._sample and not scoring:
            self._sample.add(values[~np.isnan(values)])
        return self.state.scale.standardize(values)

    def is_labelled(self, labels: Array) -> Array:
        return ~np.isnan(labels)

    def assign_strata(self, labels: Array) -> Array:
        strata = np.zeros(len(labels), np.int32)
        for edge in self.state.scale.stratum_edges or (0,):
            strata += labels > edge
        return strata

    def finalize_encoding(
        self, options: TargetOptions, is_partial_sample: bool = False
    ) -> LabelMapping:
        state = self.state
        if not self._sample:
            return lambda labels: labels
        if not self._sample.seen_count:
            raise DataError(f"the label {quote(state.name)} is empty in every row.\nCheck --label.")
        self.label_statistics = _compute_label_statistics(*self._sample.get_columns())
        initial_scale = state.scale
        self._fit_scale(self._sample)
        self._sample = None
        return lambda labels: state.scale.standardize(initial_scale.unstandardize(labels))

    def merge_state(self, other: Self) -> Array:
        if self._sample and other._sample:
            self._sample.merge(other._sample)
        return np.arange(max(len(self.state.scale.stratum_edges), 1) + 1)

    def encode_vw_labels(self, cells: TextBatch, labels: Array) -> Array:
        """Return the unscaled labels of `cells`, since the scale differs between files."""
        return self.parse(cells)

    def _fit_scale(self, sample: Reservoir) -> None:
        state = self.state
        (values,) = sample.get_columns() or [np.empty(0)]
        loss_class = LOSS_CLASSES[state.loss_name]
        state.scale = LabelScale.from_labels(values[~np.isnan(values)], loss_class, state.quantiles)

    def _reject_rows(self, cells: TextBatch, row_indices: Array, reason: str, hint: str) -> None:
        name = self.state.name
        column_index = cells.get_column_indices([name])[0]

        def format_cause(row_index: int) -> str:
            label_text = cells.get_row(row_index)[column_index]
            return f"label {quote(name)} is {quote(label_text)}, {reason}"

        cells.reject_rows(row_indices, format_cause, hint)


def _compute_label_statistics(labels: Array) -> dict[str, float]:
    values = np.quantile(labels, list(REPORTED_QUANTILES.values()), method="inverted_cdf").tolist()
    moments = {"mean": float(labels.mean()), "deviation": float(labels.std())}
    return moments | dict(zip(REPORTED_QUANTILES, values, strict=True))
