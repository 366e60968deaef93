"""Target encodings that are computed from earlier time blocks only.

Each text column is a key that encodes the target. Further keys are stages: each encodes the
residual of the stages before it, such as a shop's recent level and then its season. The sum of the
stages is a column too, and a regression may boost from it.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamlearn.learners.tensors import State, validate_array
from streamlearn.learners.trees.combinations import KeyColumns
from streamlearn.learners.trees.predictor import InputSelector
from streamlearn.learners.trees.statistics import (
    FREQUENCY,
    FREQUENT_KEY_ROW_COUNT,
    MIN_SHARED_ROW_COUNT,
    SUMS,
    WEIGHT,
    KeyGroups,
)
from streamlearn.learners.trees.target_encoding import TargetEncoder
from streamlearn.learners.trees.temporal.history import BlockedTargets, compute_smoothed_means
from streamlearn.learners.trees.temporal.key_search import KeySearch
from streamlearn.learners.trees.window import MAX_TARGET_COUNT, Window
from streamlearn.runtime.arithmetic import Array, mix64

MAX_STAGE_COUNT = 6
# Of the remaining sum of squares. Trees can ignore a weak stage, but not one that is in an offset.
MIN_STAGE_GAIN, MIN_OFFSET_STAGE_GAIN = 0.002, 0.02
MIN_IMPROVED_FRACTION = 0.7  # of the validation blocks


@dataclass(eq=False)
class TemporalEncoder(TargetEncoder):
    """A temporal target encoder. The keys after the first `frequency_key_count` are stages."""

    decays: Array  # float32, (key_count,): the factor on a key's entry when a window adds to it
    steps: Array  # float32, (key_count,): the factor on a key's targets
    offset_weight: float = 0.0  # the factor with which the sum of the stages adds to the scores

    is_temporal = True

    @property
    def mean_columns(self) -> slice:
        """The means of each key, and then the sums of the stages."""
        return slice(super().mean_columns.start, super().mean_columns.stop + self.target_count)

    @property
    def sum_columns(self) -> slice:
        return slice(super().mean_columns.stop, self.mean_columns.stop)

    @property
    def stage_columns(self) -> range:
        """The columns of the stages' means and of their sums."""
        start = self.mean_columns.start + self.frequency_key_count * self.target_count
        return range(start, self.mean_columns.stop)

    def transform(self, numeric_features: Array, categories: Array) -> Array:
        columns = super().transform(numeric_features, categories)
        for first_column in self.stage_columns[: -self.target_count : self.target_count]:
            columns[self.sum_columns] += columns[first_column : first_column + self.target_count]
        return columns

    def compute_keys(self, tokens: Array, first_key: int = 0) -> Array:
        """Salt the hashes with each key's index, since two keys may have the same columns."""
        keys = super().compute_keys(tokens, first_key)
        salts = mix64(np.arange(first_key, len(self.key_columns), dtype=np.uint64))
        keys ^= salts.astype(np.uint32)[:, None]
        return np.maximum(keys, 1, out=keys)

    def add_offsets(self, columns: Array, scores: Array) -> Array:
        if self.offset_weight:
            scores += np.float32(self.offset_weight) * columns[self.sum_columns, : len(scores)].T
        return scores

    def update_statistics(self, window: Window) -> None:
        """Add the targets of `window` to the statistics as a new time block."""
        targets = residuals = compute_targets(window, self.target_count)
        for key_index, groups in enumerate(self.group_rows(window)):
            is_stage = key_index >= self.frequency_key_count
            old_entries = self.table.find_entries(groups.keys)
            key_targets = residuals * self.steps[key_index] if is_stage else targets
            entries = groups.compute_entries(key_targets, window.weights)
            entries[:, :WEIGHT] = 0
            entries[:, WEIGHT:] += (self.decays[key_index] - 1) * old_entries[:, WEIGHT:]
            self.add_entries(groups, entries)
            if is_stage:
                means = old_entries[:, SUMS:] / (
                    old_entries[:, [WEIGHT]] + self.smoothing[key_index]
                )
                residuals = residuals - means[groups.group_indices]

    def get_tensors(self) -> State:
        tensors = super().get_tensors()
        entries = tensors.pop("key_entries")
        frequent_indices = np.flatnonzero(entries[:, FREQUENCY])  # few, so they are stored apart
        return tensors | {
            "key_sums": np.ascontiguousarray(entries[:, WEIGHT:]),
            "frequent_keys": frequent_indices.astype(np.uint32),
            "key_frequencies": entries[frequent_indices, FREQUENCY],
            "key_decays": self.decays,
            "key_steps": self.steps,
            "offset_weight": np.array([self.offset_weight], float),
        }

    @classmethod
    def from_tensors(
        cls, state: State, numeric_count: int, category_count: int
    ) -> "TemporalEncoder":
        sums = validate_array(state, "key_sums", np.float32, (None, None))
        indices = validate_array(state, "frequent_keys", np.uint32, (None,), below=len(sums) or 1)
        entries = np.pad(sums, ((0, 0), (WEIGHT, 0)))
        entries[indices, FREQUENCY] = validate_array(
            state, "key_frequencies", np.float32, indices.shape
        )
        encoder = TargetEncoder.from_tensors(
            state | {"key_entries": entries}, numeric_count, category_count
        )
        shape = encoder.smoothing.shape
        decays = validate_array(state, "key_decays", np.float32, shape, below=1.001)
        steps = validate_array(state, "key_steps", np.float32, shape, below=1.001)
        (weight,) = validate_array(state, "offset_weight", np.float64, (1,), below=1.001).tolist()
        if weight and encoder.target_count != 1:
            raise ValueError(f"offset_weight is set for {encoder.target_count} targets; expected 1")
        return cls(**vars(encoder), decays=decays, steps=steps, offset_weight=weight)


def compute_targets(window: Window, target_count: int) -> Array:
    """Return float32, (row_count, target_count). A standardised numeric label is its own target."""
    if not window.loss.is_translation_invariant:
        return window.get_targets(target_count)
    limit = np.float32(window.loss.label_limit)
    return window.labels.clip(-limit, limit)[:, None]


def _list_seeds(stages: list[KeyColumns]) -> list[KeyColumns]:
    """Return the first stage, which is the entity, and its leading column, which is coarser."""
    return list(dict.fromkeys([stages[0][:1], stages[0]])) if stages else []


class TemporalEncoderBuilder:
    """Selects the keys of `window`, whose rows are sorted by block.

    Attributes:
        encoder: Holds the statistics of all blocks, for later rows.
        row_means: The encoder's `mean_columns` for the rows of `window`, from earlier blocks alone.
            Each item is float32 of shape (row_count, target_count).
    """

    def __init__(self, window: Window, block_starts: Array, first_validation_block: int) -> None:
        loss, self.tokens = window.loss, window.compute_tokens()
        target_count = 1 if loss.is_translation_invariant else loss.output_count
        targets = compute_targets(window, min(target_count, MAX_TARGET_COUNT))
        self.targets = BlockedTargets(
            targets, window.weights, window.weights, block_starts, first_validation_block
        )
        encoder = TargetEncoder.create_empty(window.numeric_features.shape[1], targets.shape[1])
        self.encoder = TemporalEncoder(
            **vars(encoder), decays=encoder.smoothing, steps=encoder.smoothing
        )
        self.row_means: list[Array] = []
        self.min_stage_gain = (
            MIN_OFFSET_STAGE_GAIN if loss.is_translation_invariant else MIN_STAGE_GAIN
        )

    def build(self, inputs: InputSelector, thread_count: int) -> None:
        for column in range(inputs.text_count):
            self._add_text_key(column)
        self.encoder.frequency_key_count = inputs.text_count
        first_numeric = len(inputs.category_indices)
        measurement_columns = {first_numeric + index for index in inputs.measurement_indices}
        search = KeySearch(self.tokens, self.targets, measurement_columns, thread_count)
        residuals, stages = self.targets, list[KeyColumns]()
        while len(stages) < MAX_STAGE_COUNT:
            if not (key := search.find_key(residuals, _list_seeds(stages))):
                break
            is_consistent = key.score.improved_fraction >= MIN_IMPROVED_FRACTION
            min_gain = self.min_stage_gain * residuals.compute_sum_of_squares()
            if key.score.gain <= min_gain or not is_consistent:
                break
            residuals = self._add_stage(key.columns, residuals, is_first=not stages)
            stages.append(key.columns)
        self.row_means.append(self.targets.targets - residuals.targets)

    def _add_text_key(self, column: int) -> None:
        groups, targets = self._append_key((column,)), self.targets
        indices, group_count = groups.group_indices, len(groups.keys)
        score = targets.score_key(indices, group_count)
        history, sums = targets.compute_history(indices, group_count, score.decay)
        frequencies = groups.compute_frequencies()
        # A rare value's frequency counts the row itself and later rows, which a new row's does not.
        frequencies[frequencies < FREQUENT_KEY_ROW_COUNT] = 0
        self._store_key(groups, frequencies, sums, score.decay, max(score.smoothing, 1), step=1.0)
        self.row_means.append(compute_smoothed_means(history, max(score.smoothing, 1)))

    def _add_stage(
        self, columns: KeyColumns, residuals: BlockedTargets, is_first: bool
    ) -> BlockedTargets:
        """Add the key `columns`, and return `residuals` minus the key's predictions."""
        groups = self._append_key(columns)
        score = residuals.score_key(groups.group_indices, len(groups.keys))
        history, sums = residuals.compute_history(
            groups.group_indices, len(groups.keys), score.decay
        )
        self._store_key(groups, np.zeros(len(sums)), sums, score.decay, score.smoothing, score.step)
        self.row_means.append(score.step * compute_smoothed_means(history, score.smoothing))
        # The residual of a row without a history is its whole target, and would mislead later keys.
        weights = residuals.weights * (history[:, 0] > 0) if is_first else residuals.weights
        targets = residuals.targets - self.row_means[-1]
        # Where a later stage proves to have no entry, the first still predicts the row.
        return replace(residuals, targets=targets, weights=weights, anticipates_recurrence=True)

    def _append_key(self, columns: KeyColumns) -> KeyGroups:
        key_columns = self.encoder.pad_keys([columns])
        self.encoder.key_columns = np.vstack([self.encoder.key_columns, key_columns])
        last_key = len(self.encoder.key_columns) - 1
        return KeyGroups.from_keys(self.encoder.compute_keys(self.tokens, last_key)[0])

    def _store_key(
        self,
        groups: KeyGroups,
        frequencies: Array,
        sums: Array,
        decay: float,
        smoothing: float,
        step: float,
    ) -> None:
        encoder = self.encoder
        entries = np.column_stack([frequencies, sums[:, 0], step * sums[:, 1:-1]])
        entries[sums[:, -1] < MIN_SHARED_ROW_COUNT] = 0
        encoder.add_entries(groups, entries.astype(np.float32))
        encoder.decays = np.append(encoder.decays, np.float32(decay))
        encoder.smoothing = np.append(encoder.smoothing, np.float32(smoothing))
        encoder.steps = np.append(encoder.steps, np.float32(step))
