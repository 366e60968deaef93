"""Feature attributions: each column's effect on a row's prediction, on the link scale.

The method is Baseline Shapley (Sundararajan and Najmi, 2020) from one antithetic pair of
permutations. The baseline row is turned into the explained row one column at a time, first to last
and last to first, and a column's effect is the mean of its two marginal contributions. The effects
sum to the prediction for any model. They are the exact Shapley values if no interaction has more
than two columns. A linear model without crosses needs only its weights.

Each column's mean effect on the training rows is then moved into the baseline. So effects are
relative to the mean prediction, and a column at its baseline value can have a nonzero effect.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.errors import UsageError
from streamlearn.runtime.arithmetic import Array, lengths_to_offsets
from streamlearn.scoring.baseline import (
    compute_baseline_row,
    create_empty_row,
    load_baseline_features,
)
from streamlearn.scoring.masking import FeatureMasker, TextMasker
from streamlearn.scoring.scorer import ScoredBatch, Scorer

MAX_COLUMNS = 1000  # for a model that is not additive, whose cost is quadratic in the columns
CHUNK_VALUE_COUNT = 1 << 18  # a chunk of this many values fits in the CPU cache
CENTERING_FEATURE_BUDGET = 1_000_000  # features that may be scored to estimate the mean effects
MIN_CENTERING_ROW_COUNT = 20
VW_COST_FACTOR = 4  # the relative cost of scoring a feature through Vowpal Wabbit's text format
MAX_STORED_MEAN_COUNT = 20_000


class Explanation(NamedTuple):
    """Feature attributions of a batch of rows.

    In each row, the baseline and the effects sum to the prediction on the link scale.
    """

    columns: list[str]
    effects: Array  # float32, (row_count, column_count)
    baselines: Array  # float64, (row_count,): the baseline of the output that is explained
    outputs: Array  # str objects, (row_count,): the name of that output, such as a class

    @classmethod
    def concat(cls, columns: list[str], batches: list["Explanation"]) -> "Explanation":
        empty_arrays = np.empty((0, len(columns)), np.float32), np.empty(0), np.empty(0, object)
        arrays = zip(empty_arrays, *(batch[1:] for batch in batches), strict=True)
        return cls(columns, *map(np.concatenate, arrays))


class Explainer:
    """Computes the feature attributions of `model`'s predictions.

    `reference` is from `compute_explanation_reference`. With None, the baseline row is empty.
    """

    def __init__(self, model: Scorer, reference: dict[str, Any] | None) -> None:
        self.model, self.reference = model, reference or {}
        self.layout, self.column_names = model.schema.layout, model.schema.names

    @classmethod
    def from_model(cls, model: Scorer) -> Self:
        """Create an explainer from the reference stored in `model`.

        Raises UsageError if `model` is not additive and has more than MAX_COLUMNS columns.
        """
        explainer = cls(model, model.diagnostics.get("typical"))
        column_count = len(model.schema.columns)
        if column_count > MAX_COLUMNS and not explainer.is_additive:
            raise UsageError(
                f"the model has {column_count:,} columns, and the limit for explanations is "
                f"{MAX_COLUMNS:,}.\nTrain with fewer, or with --model linear and no crosses."
            )
        return explainer

    @cached_property
    def is_additive(self) -> bool:
        """Whether the raw score is a sum of one term for each column."""
        return self.model.predictor.is_linear and not self.model.schema.crosses

    @cached_property
    def baselines(self) -> Array:
        """The baseline on the link scale: float64, shape (output_count,)."""
        scores = self._baseline_scores.astype(np.float64) + self._mean_contributions.sum(axis=0)
        attribution = self.model.task.attribution
        return attribution.convert_to_link_scale(scores)[0] + attribution.link_origin

    @cached_property
    def masker(self) -> FeatureMasker | TextMasker:
        if self.model.has_layout:
            return FeatureMasker(self.model, self._baseline_features)
        return TextMasker(self.model)

    def explain(self, batch: ScoredBatch) -> Explanation:
        """Explain one output for each row of `batch`. A skipped row's effects are NaN."""
        task, cells, column_count = self.model.task, batch.cells, len(self.column_names)
        output_indices = task.attribution.select_explained_outputs(batch.predictions)
        effects = np.empty((len(cells), column_count), np.float32)
        row_size = max(len(self.layout.slots), column_count) * task.loss.output_count
        row_slices = _split_into_chunks(len(cells), row_size if self.is_additive else row_size / 4)
        for row_slice in row_slices:
            contributions = (
                self.compute_contributions(batch.take(row_slice)) - self._mean_contributions
            )
            all_effects = task.attribution.convert_to_link_scale(contributions)
            if all_effects.shape[2] == 1:
                effects[row_slice] = all_effects[:, :, 0]
            else:
                row_indices = np.arange(len(all_effects))
                effects[row_slice] = all_effects[row_indices, :, output_indices[row_slice]]
        if cells.skipped_lines:
            effects[~cells.get_valid_row_mask()] = np.nan
        output_names = np.array(task.formatter.output_names, object)[output_indices]
        return Explanation(self.column_names, effects, self.baselines[output_indices], output_names)

    def compute_contributions(self, batch: ScoredBatch) -> Array:
        """Return each column's contribution to `batch`'s raw scores, relative to the baseline row.

        The result is float32, with shape (row_count, column_count, output_count).
        """
        if self._scenario_explainers:
            return self._compute_scenario_contributions(batch)
        if self.is_additive:
            return self._sum_weights_by_column(batch.features) - self._baseline_weights
        return self._compute_shapley_values(batch)

    def _compute_scenario_contributions(self, batch: ScoredBatch) -> Array:
        """Return the contributions for `batch`, each row's from its scenario's model.

        That model's difference at the baseline row is attributed to `_scenario_column`.
        """
        contributions = np.empty((len(batch.cells), *self._mean_contributions.shape), np.float32)
        scenario_indices = self.model.predictor.assign_scenarios(batch.features)
        for index, explainer in enumerate(self._scenario_explainers):
            if len(rows := np.flatnonzero(scenario_indices == index)):
                contributions[rows] = explainer.compute_contributions(batch.take(rows))
                difference = explainer._baseline_scores - self._baseline_scores
                contributions[rows, self._scenario_column] += difference
        return contributions

    @cached_property
    def _scenario_explainers(self) -> list["Explainer"]:
        return [
            Explainer(replace(self.model, predictor=predictor), self.reference)
            for predictor in self.model.predictor.list_scenarios()
        ]

    @cached_property
    def _scenario_column(self) -> int:
        """The index of the time column, or else of the first column of the groups' key."""
        time_axis, grouping = self.model.schema.time_axis, self.model.schema.grouping
        names = [time_axis.column.name] if time_axis else grouping.key_names if grouping else []
        return self.column_names.index(names[0])

    @cached_property
    def _baseline_features(self) -> Features:
        empty_row = create_empty_row(self.column_names)
        features: Features = self.model.encoder.encode(empty_row)
        if "row" in self.reference:
            return load_baseline_features(self.reference["row"], features)
        return features

    @cached_property
    def _baseline_scores(self) -> Array:
        return self._compute_raw_scores(self._baseline_features)

    @cached_property
    def _baseline_weights(self) -> Array:
        return self._sum_weights_by_column(self._baseline_features)

    @cached_property
    def _mean_contributions(self) -> Array:
        shape = len(self.column_names), self.model.task.loss.output_count
        return np.array(self.reference.get("means", np.zeros(shape)), np.float32).reshape(shape)

    def _compute_raw_scores(self, features: Features) -> Array:
        task = self.model.task
        return task.loss.compute_scores(
            task.calibrator.adjust_predictions(self.model.predictor.predict(features))
        )

    def _sum_weights_by_column(self, features: Features) -> Array:
        """Return each column's sum of weight * value: (row_count, column_count, output_count)."""
        linear_model = self.model.predictor.get_linear_model()
        assert linear_model
        features, trend_scores = self.model.predictor.split_linear_inputs(features)
        field_count, output_count = self.layout.field_count, self.model.task.loss.output_count
        weights = linear_model.get_weights(features.hashes.ravel())
        weights = weights.reshape(*features.hashes.shape, output_count)
        sums = np.zeros((features.row_count, len(self.column_names), output_count), np.float32)
        np.multiply(weights[:, :field_count], self._field_values, out=sums[:, :field_count])
        value_terms = weights[:, field_count:] * features.values[:, :, None]
        for value_indices, column_indices in self._value_index_groups:
            sums[:, column_indices] += value_terms[:, value_indices]
        if len(features.word_hashes):
            token_weights = linear_model.get_weights(features.word_hashes)
            token_terms = token_weights * features.word_values[:, None]
            cell_sums = np.add.reduceat(
                token_terms, lengths_to_offsets(features.word_counts.ravel())[:-1]
            )
            sums[:, field_count:] = cell_sums.reshape(features.row_count, -1, output_count)
        if np.ndim(trend_scores):
            sums[:, self._scenario_column] += trend_scores
        return sums

    @cached_property
    def _field_values(self) -> Array:
        return np.array(self.model.schema.field_values, np.float32)[:, None]

    @cached_property
    def _value_index_groups(self) -> list[tuple[Array, Array]]:
        """Indices into `Features.values` and their columns, in groups that repeat no column.

        An indexed `+=` would add only one of the terms of a repeated column.
        """
        value_columns, groups = self.layout.slot_columns[self.layout.field_count :], []
        remaining_indices = np.arange(len(value_columns))
        while len(remaining_indices):
            column_indices, first_indices = np.unique(
                value_columns[remaining_indices], return_index=True
            )
            groups.append((remaining_indices[first_indices], column_indices))
            remaining_indices = np.delete(remaining_indices, first_indices)
        return groups

    def _compute_shapley_values(self, batch: ScoredBatch) -> Array:
        """Return the Shapley values of `batch`, shape (row_count, column_count, output_count).

        A cell equal to the baseline contributes 0, so its permutation step is skipped.
        """
        signatures = self.masker.compute_signatures(batch)[:, self._permutation]
        rows, steps = np.nonzero(signatures)
        prefix_scores, suffix_scores = self._score_masked_rows(
            batch, signatures.cumsum(axis=1), rows, steps
        )
        # Over a row's steps, `differences` goes from (baseline - row) to (row - baseline).
        differences = prefix_scores - suffix_scores
        is_first_step = np.diff(rows, prepend=-1) > 0
        previous_differences = np.roll(differences, 1, axis=0)
        previous_differences[is_first_step] = -differences[np.roll(is_first_step, -1)]
        values = np.zeros((len(signatures), *self._mean_contributions.shape), np.float32)
        values[rows, self._permutation[steps]] = (differences - previous_differences) / 2
        return values

    def _score_masked_rows(
        self, batch: ScoredBatch, signature_sums: Array, rows: Array, steps: Array
    ) -> list[Array]:
        """Return the raw scores of two masked rows for each pair of `rows` and `steps`.

        The first keeps the row's columns up to and including that step of the permutation, and the
        second keeps those after it. `signature_sums`, shape (row_count, column_count), are the
        cumulative signatures. They identify duplicates, so each distinct row is scored only once.
        """
        loss, row_count = self.model.task.loss, len(signature_sums)
        prefix_keys, row_keys = signature_sums[rows, steps], signature_sums[:, -1]
        keys = np.concatenate([row_keys, prefix_keys, row_keys[rows] - prefix_keys])
        _, first_indices, inverse_indices = np.unique(keys, return_index=True, return_inverse=True)
        scores = np.empty((len(first_indices), loss.output_count), np.float32)
        is_scored = first_indices < row_count
        scores[is_scored] = loss.compute_scores(batch.predictions[first_indices[is_scored]])
        unscored_indices, column_steps = np.flatnonzero(~is_scored), np.argsort(self._permutation)
        row_size = _estimate_row_size(batch, self.model)
        for chunk in _split_into_chunks(len(unscored_indices), row_size):
            is_suffix, pair_indices = np.divmod(
                first_indices[unscored_indices[chunk]] - row_count, len(rows)
            )
            is_later_column = column_steps > steps[pair_indices, None]
            keep_mask = is_later_column == is_suffix[:, None].astype(bool)
            masked_rows = self.masker.mask_rows(batch, rows[pair_indices], keep_mask)
            scores[unscored_indices[chunk]] = self._compute_raw_scores(masked_rows)
        return np.split(scores[inverse_indices[row_count:]], 2)

    @cached_property
    def _permutation(self) -> Array:
        """The index of the column at each step."""
        return np.argsort(self.reference.get("places", range(len(self.column_names))))


def _split_into_chunks(row_count: int, row_size: float) -> list[slice]:
    chunk_size = max(int(CHUNK_VALUE_COUNT / row_size), 1)
    return [slice(start, start + chunk_size) for start in range(0, row_count, chunk_size)]


def _estimate_row_size(batch: ScoredBatch, model: Scorer) -> float:
    """Return the estimated value count of a row of `batch`, assuming 8 bytes of text per token."""
    token_count = batch.cells.count_text_bytes() / len(batch.cells) / 8
    return max(len(model.schema.layout.slots), token_count) + model.task.loss.output_count


def compute_explanation_reference(model: Scorer, batch: ScoredBatch) -> dict[str, Any]:
    """Return the explanation reference of `model`, from `batch` of shuffled training rows.

    Each key is optional: "row" is the baseline row, "places" is each column's step in the
    permutation, and "means" are the mean contributions, shape (column_count, output_count).
    """
    if (column_count := len(model.schema.names)) > MAX_COLUMNS:
        return {}
    reference: dict[str, Any] = {}
    if model.has_layout:
        reference["row"] = compute_baseline_row(model.schema.layout, batch.features)
    explainer, row_cost = Explainer(model, reference), model.hyperparameters.features_per_row
    if not explainer.is_additive:
        reference["places"] = _choose_column_steps(explainer.masker.compute_signatures(batch))
        row_cost *= column_count * (1 if model.has_layout else VW_COST_FACTOR)
    mean_count = column_count * model.task.loss.output_count
    row_count = int(CENTERING_FEATURE_BUDGET / (row_cost + mean_count))
    if row_count >= MIN_CENTERING_ROW_COUNT and mean_count <= MAX_STORED_MEAN_COUNT:
        sample = batch.take(slice(row_count))
        contributions = Explainer(model, reference).compute_contributions(sample)
        reference["means"] = contributions.mean(axis=0, dtype=np.float64).round(4).tolist()
    return reference


def _choose_column_steps(signatures: Array) -> list[int]:
    """Return each column's step in the permutation, from `signatures`, (row_count, column_count).

    The lowest-entropy columns go at both ends, so that many masked rows are duplicates.
    """
    value_counts = (np.unique(column, return_counts=True)[1] for column in signatures.T)
    ranking = np.argsort([-np.square(counts).sum() for counts in value_counts], kind="stable")
    return np.argsort(np.append(ranking[::2], ranking[1::2][::-1])).tolist()
