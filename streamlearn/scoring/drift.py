"""Detect that the rows being scored have a different distribution from the training rows.

Both samples are summarized as fractions: of missing cells, of unseen values, and of numbers above
each bin edge. A fraction has drifted if the effect size, Cohen's h, exceeds MIN_EFFECT_SIZE by at
least MIN_Z_SCORE standard errors. The model file stores those fractions, and no cell values.
"""

import base64
from typing import Any, NamedTuple, Self, cast

import numpy as np

from streamlearn.columns import privacy
from streamlearn.columns.features import Features
from streamlearn.columns.murmur import hash_with_seeds
from streamlearn.columns.number.scaled import ScaledColumn
from streamlearn.columns.number.scales import Scales
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, hash_to_uniform
from streamlearn.schema.encode import FeatureEncoder
from streamlearn.schema.layout import FeatureSlot
from streamlearn.schema.schema import Schema
from streamlearn.tasks.task import Task

MIN_EFFECT_SIZE = 0.5  # Cohen's h for a fraction, and Cohen's d for a mean
MIN_Z_SCORE = 4
MAX_MONITORED_COLUMNS = 200
MIN_ROW_COUNT = 30
SAMPLE_ROW_COUNT = 1000
MAX_REFERENCE_ROWS = 4000
# A batch is sampled only if 1/24 of all rows arrived since the last sample, so most are skipped.
SAMPLING_GROWTH_DIVISOR = 24
BUCKET_COUNT = 4096  # bits in the bitmap of a column's repeated values
BLOCK_COUNT = 32  # a value confined to one contiguous block of the rows counts as unseen
MAX_DETAILED_COLUMNS = 4  # in the message
MAX_LISTED_COLUMNS = 8  # in the message, by name only

# An item of `drift` in `evaluate --json`, with the keys column, change, training and now.
Finding = dict[str, Any]


class DriftSample(NamedTuple):
    """The feature hashes, numeric ranks and predictions of the rows sampled for drift tests."""

    hashes: Array  # uint32, (row_count, monitored column count)
    ranks: Array  # float32, (row_count, monitored numeric column count)
    predictions: Array  # (row_count, output_count)


class MonitoredColumns:
    """The columns `names` of `schema` that are monitored for drift.

    Dates always increase, so only their missing rate is tested.
    """

    def __init__(self, schema: Schema, names: list[str]) -> None:
        layout, name_set = schema.layout, set(names)
        self.layout = layout
        self.schema_indices = np.flatnonzero([column.name in name_set for column in schema.columns])
        self.columns = [schema.columns[index] for index in self.schema_indices]
        self.missing_hashes = hash_with_seeds(
            "", np.array([column.seed for column in self.columns])
        )
        # `categorical_indices` and `numeric_indices` index `self.columns`.
        self.categorical_indices = np.flatnonzero(
            [column.is_category or bool(column.word_squared_norm) for column in self.columns]
        )
        self.numeric_indices = np.flatnonzero(
            [
                isinstance(column, ScaledColumn)
                and "rank" in column.feature_names
                and not column.is_time
                for column in self.columns
            ]
        )
        value_indices = {
            slot: index - layout.field_count for index, slot in enumerate(layout.slots)
        }
        self.rank_indices = [
            value_indices[FeatureSlot(index, "rank")]
            for index in self.schema_indices[self.numeric_indices]
        ]
        numeric_columns = [self.columns[index] for index in self.numeric_indices]
        self.scales = Scales.from_columns(cast(list[ScaledColumn], numeric_columns))

    def extract_sample(self, features: Features, predictions: Array) -> DriftSample:
        hashes = features.hashes[:, : self.layout.field_count]
        if features.word_counts.size:  # a token cell is represented by its minimum hash
            counts = features.word_counts
            min_hashes = features.word_hashes[np.cumsum(counts) - counts.ravel()]
            hashes = np.hstack([hashes, min_hashes.reshape(counts.shape)])
        ranks = features.values[:, self.rank_indices]
        return DriftSample(hashes[:, self.schema_indices], ranks, predictions)

    def compute_tail_fractions(self, sample: DriftSample) -> tuple[Array, Array]:
        """Return the tail fractions and non-missing cell counts of `sample`'s numeric columns.

        The first, shape (column_count, knot_count), is the fraction of the cells above each knot.
        The second, shape (column_count, 1), is the number of the cells.
        """
        is_present = (sample.hashes != self.missing_hashes)[:, self.numeric_indices].T
        sorted_ranks = np.sort(np.where(is_present, sample.ranks.T, -np.inf), axis=1)
        tail_counts = [
            len(ranks) - ranks.searchsorted(edges + 1e-5)
            for ranks, edges in zip(sorted_ranks, self.scales.ranks, strict=True)
        ]
        present_counts = is_present.sum(axis=1, keepdims=True)
        fractions = np.reshape(tail_counts, self.scales.ranks.shape) / np.maximum(present_counts, 1)
        return fractions, present_counts


def compute_drift_reference(
    schema: Schema, names: list[str], features: Features, predictions: Array
) -> dict[str, Any]:
    """Return the statistics of the columns `names` in the training rows, for the model file.

    `predictions` has shape (row_count, output_count), and may cover fewer rows than `features`.
    """
    monitored_columns = MonitoredColumns(schema, names[:MAX_MONITORED_COLUMNS])
    sample = monitored_columns.extract_sample(features, predictions)
    bitmaps, unseen_fractions = [], []
    for index in monitored_columns.categorical_indices:
        is_seen, unseen_fraction = _summarize_values(
            sample.hashes[:, index], monitored_columns.missing_hashes[index]
        )
        unseen_fractions.append(unseen_fraction)
        bitmaps.append(base64.b64encode(np.packbits(is_seen).tobytes()).decode())
    stride = features.row_count // MAX_REFERENCE_ROWS + 1
    tail_fractions, present_counts = monitored_columns.compute_tail_fractions(
        DriftSample(sample.hashes[::stride], sample.ranks[::stride], predictions)
    )
    # The fractions of a sparse column would reveal single values.
    is_too_sparse = present_counts.ravel() < privacy.MIN_STORED_ROW_COUNT
    tail_fractions[is_too_sparse], present_counts[is_too_sparse] = 0, 0
    return {
        "rows": min(features.row_count, MAX_REFERENCE_ROWS),
        "columns": [column.name for column in monitored_columns.columns],
        "missing": (sample.hashes == monitored_columns.missing_hashes)
        .mean(axis=0)
        .round(4)
        .tolist(),
        "seen": bitmaps,
        "new": np.round(unseen_fractions, 4).tolist(),
        "above": tail_fractions.round(3).tolist(),
        "filled": present_counts.ravel().tolist(),
        "predicted_rows": len(predictions),
        "mean": predictions.mean(axis=0, dtype=np.float64).tolist(),
        "variance": predictions.var(axis=0, dtype=np.float64).tolist(),
    }


def _summarize_values(hashes: Array, missing_hash: int) -> tuple[Array, float]:
    """Return the bucket mask of repeated `hashes`, and the expected fraction of unseen values.

    A value that occurs once sets no bit, as that would reveal that its row was in the training set.
    The fraction is a leave-one-out estimate: the rows whose bucket would be empty without them.
    """
    # One sort of packed (hash, row) pairs is 8 times as fast as np.unique's stable argsort.
    pairs = np.sort(hashes.astype(np.int64) << 31 | np.arange(len(hashes)))
    sorted_hashes, rows = pairs >> 31, pairs & (1 << 31) - 1
    starts = np.flatnonzero(np.diff(sorted_hashes, prepend=-1))
    values, counts = sorted_hashes[starts], np.diff(starts, append=len(hashes))
    first_rows, last_rows = rows[starts], rows[starts + counts - 1]
    buckets, is_stored = values % BUCKET_COUNT, counts > 1
    stored_counts = np.bincount(buckets[is_stored], minlength=BUCKET_COUNT)
    is_unseen = (counts <= 2) | (last_rows - first_rows < len(hashes) / BLOCK_COUNT)
    is_unseen &= (stored_counts[buckets] == is_stored) & (values != missing_hash)
    return stored_counts > 0, counts[is_unseen].sum() / len(hashes)


class DriftDetector:
    """Keeps a reservoir sample, with replacement, of the scored rows and tests it for drift.

    Args:
        schema: The model's schema.
        reference: A result of `compute_drift_reference`. With None, nothing is detected.
        has_layout: Whether the model's features follow `schema.layout`. If not, the sampled rows
            are encoded again.
    """

    def __init__(self, schema: Schema, reference: dict[str, Any] | None, has_layout: bool) -> None:
        self.reference = reference or {}
        self.monitored = MonitoredColumns(schema, reference["columns"]) if reference else None
        self.encoder = None if has_layout else FeatureEncoder(schema)
        self.sample: DriftSample | None = None
        self.row_count = 0
        self.represented_row_count = 0  # `row_count` when a batch was last sampled
        self.squared_weight_sum = 0.0  # over the rows of the sampled batches

    def add(self, cells: TextBatch, features: Features, predictions: Array) -> None:
        """Count the scored rows of `cells`, and sample them into the reservoir.

        `features` is read only if the model has a layout.
        """
        batch_row_count = len(cells) - len(cells.skipped_lines)
        self.row_count += batch_row_count
        batch_weight = self.row_count - self.represented_row_count
        if not self.monitored or not batch_row_count:
            return
        if batch_weight < self.row_count / SAMPLING_GROWTH_DIVISOR:
            return
        self.represented_row_count = self.row_count
        self.squared_weight_sum += batch_weight**2 / batch_row_count
        sample_indices, draws = self._draw_sample_indices(batch_weight / self.row_count)
        row_indices = (draws * batch_row_count).astype(np.intp)
        if cells.skipped_lines:
            row_indices = np.flatnonzero(cells.get_valid_row_mask())[row_indices]
        features = (
            self.encoder.encode(cells.take(row_indices))
            if self.encoder
            else features.take(row_indices)
        )
        new_rows = self.monitored.extract_sample(features, predictions[row_indices])
        self._replace_rows(sample_indices, new_rows)

    def merge(self, other: Self) -> None:
        self.row_count += other.row_count
        self.represented_row_count += other.represented_row_count
        self.squared_weight_sum += other.squared_weight_sum
        if other.sample:
            fraction = other.represented_row_count / self.represented_row_count
            indices, _ = self._draw_sample_indices(fraction)
            self._replace_rows(indices, DriftSample(*(array[indices] for array in other.sample)))

    def _draw_sample_indices(self, fraction: float) -> tuple[Array, Array]:
        """Return reservoir indices sampled at rate `fraction`, and a uniform [0, 1) value each."""
        draws = hash_to_uniform(np.arange(SAMPLE_ROW_COUNT), self.row_count)
        indices = np.flatnonzero(draws < fraction)
        return indices, draws[indices] / fraction

    def _replace_rows(self, indices: Array, new_rows: DriftSample) -> None:
        if self.sample is None:
            self.sample = new_rows
            return
        for array, new_values in zip(self.sample, new_rows, strict=True):
            array[indices] = new_values

    def detect_drift(self, task: Task) -> list[Finding]:
        """Return the drift findings: the mean prediction's, if any, then each column's largest.

        The column findings are sorted by descending margin over the threshold.
        """
        if not (self.monitored and self.sample) or self.row_count < MIN_ROW_COUNT:
            return []
        inverse_row_count = self.squared_weight_sum / self.represented_row_count**2
        effective_row_count = 1 / (1 / SAMPLE_ROW_COUNT + inverse_row_count)
        tests = _DriftTests(self.monitored, self.reference, self.sample, effective_row_count)
        shifts = [
            *tests.find_missing_rate_shifts(),
            *tests.find_unseen_value_shifts(),
            *tests.find_numeric_shifts(),
        ]
        findings_by_column: dict[str, Finding] = {}
        for shift in sorted(shifts, key=lambda shift: -shift.margin):
            findings_by_column.setdefault(shift.finding["column"], shift.finding)
        return [*tests.find_prediction_shift(task), *findings_by_column.values()]


class _Shift(NamedTuple):
    margin: float  # by which the effect size exceeds the threshold
    finding: Finding


class _DriftTests(NamedTuple):
    """The two-sample tests of `sample` against the training rows' `reference`."""

    monitored: MonitoredColumns
    reference: dict[str, Any]
    sample: DriftSample
    effective_row_count: float  # the size of an equally precise sample of independent rows

    def find_missing_rate_shifts(self) -> list[_Shift]:
        expected_rates = np.array(self.reference["missing"])
        observed_rates = (self.sample.hashes == self.monitored.missing_hashes).mean(axis=0)
        margins = _compute_margin(
            expected_rates, self.reference["rows"], observed_rates, self.effective_row_count
        )
        return [
            self._create_shift(
                margins[index], index, "missing", expected_rates[index], observed_rates[index]
            )
            for index in np.flatnonzero(margins > 0)
        ]

    def find_unseen_value_shifts(self) -> list[_Shift]:
        monitored_columns, reference, shifts = self.monitored, self.reference, []
        for index, bitmap, expected_fraction in zip(
            monitored_columns.categorical_indices, reference["seen"], reference["new"], strict=True
        ):
            is_unseen = np.unpackbits(np.frombuffer(base64.b64decode(bitmap), np.uint8)) == 0
            hashes = self.sample.hashes[:, index]
            is_present = hashes != monitored_columns.missing_hashes[index]
            observed_fraction = (is_unseen[hashes % BUCKET_COUNT] & is_present).mean()
            margin = float(
                _compute_margin(
                    expected_fraction,
                    reference["rows"],
                    observed_fraction,
                    self.effective_row_count,
                )
            )
            if margin > 0 and observed_fraction > expected_fraction:
                shifts.append(
                    self._create_shift(
                        margin, index, "new values", expected_fraction, observed_fraction
                    )
                )
        return shifts

    def find_numeric_shifts(self) -> list[_Shift]:
        observed, present_counts = self.monitored.compute_tail_fractions(self.sample)
        expected = np.reshape(self.reference["above"], observed.shape)
        reference_counts = np.reshape(self.reference["filled"], present_counts.shape)
        effective_counts = present_counts * self.effective_row_count / SAMPLE_ROW_COUNT
        margins = _compute_margin(expected, reference_counts, observed, effective_counts)
        knots = self.monitored.scales.knots
        margins[~np.isfinite(knots)] = 0
        shifts = []
        for numeric_index in np.flatnonzero(margins.max(axis=1) > 0):
            knot = numeric_index, margins[numeric_index].argmax()
            index, change = (
                self.monitored.numeric_indices[numeric_index],
                f"above {knots[knot]:.6g}",
            )
            shifts.append(
                self._create_shift(margins[knot], index, change, expected[knot], observed[knot])
            )
        return shifts

    def find_prediction_shift(self, task: Task) -> list[Finding]:
        """Return a finding for the output with the largest mean shift, if one has drifted."""
        predictions = self.sample.predictions.astype(np.float64)
        expected_means, observed_means = np.array(self.reference["mean"]), predictions.mean(axis=0)
        reference_variance, variance = np.array(self.reference["variance"]), predictions.var(axis=0)
        standard_error = np.sqrt(
            reference_variance / self.reference["predicted_rows"]
            + variance / self.effective_row_count
        )
        pooled_std = np.sqrt((reference_variance + variance) / 2)
        threshold = MIN_EFFECT_SIZE * pooled_std + MIN_Z_SCORE * standard_error + 1e-5
        margins = np.abs(observed_means - expected_means) - threshold
        if not margins[index := int(margins.argmax())] > 0:
            return []
        means = task.formatter.decode_predictions(
            np.stack([expected_means, observed_means])
        ).reshape(2, -1)[:, index]
        change = (
            f"mean of {task.formatter.output_names[index]}"
            if len(expected_means) > 1
            else "mean prediction"
        )
        training_mean, current_mean = (float(f"{mean:.3g}") for mean in means)
        return [{"column": None, "change": change, "training": training_mean, "now": current_mean}]

    def _create_shift(
        self, margin: float, index: int | np.intp, change: str, expected: float, observed: float
    ) -> _Shift:
        finding = {
            "column": self.monitored.columns[index].name,
            "change": change,
            "training": round(float(expected), 3),
            "now": round(float(observed), 3),
        }
        return _Shift(margin, finding)


def _compute_margin(
    expected: Array | float,
    reference_row_count: Array | float,
    observed: Array | float,
    sample_row_count: Array | float,
) -> Array:
    """Return Cohen's h between the fractions `expected` and `observed`, minus the threshold."""
    effect_size = 2 * np.abs(np.arcsin(np.sqrt(observed)) - np.arcsin(np.sqrt(expected)))
    standard_error = np.sqrt(
        1 / np.maximum(reference_row_count, 1e-9) + 1 / np.maximum(sample_row_count, 1e-9)
    )
    return np.asarray(effect_size - MIN_EFFECT_SIZE - MIN_Z_SCORE * standard_error)


def format_drift(findings: list[Finding]) -> list[str]:
    """Return one line for the columns in `findings` and one for the mean prediction, if present."""
    column_findings = [finding for finding in findings if finding["column"] is not None]
    lines = [_format_column_drift(column_findings)] if column_findings else []
    return lines + [
        "Drift: the {change} is {now:g}, and was {training:g} in training.".format_map(finding)
        for finding in findings
        if finding["column"] is None
    ]


def _format_column_drift(findings: list[Finding]) -> str:
    text = "; ".join(
        "{column}: {now:.0%} {change}, was {training:.0%}".format_map(finding)
        for finding in findings[:MAX_DETAILED_COLUMNS]
    )
    if other_names := [finding["column"] for finding in findings[MAX_DETAILED_COLUMNS:]]:
        text += f"; also {', '.join(other_names[:MAX_LISTED_COLUMNS])}"
    if len(other_names) > MAX_LISTED_COLUMNS:
        text += f" and {len(other_names) - MAX_LISTED_COLUMNS} more"
    return f"Drift from the training rows. {text}."
