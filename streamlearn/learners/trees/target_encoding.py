"""The columns that trees split on: numeric features, frequencies, target means and projections."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from streamlearn.learners.tensors import State, validate_array
from streamlearn.learners.trees.binning import (
    BinnedData,
    allocate_bins,
    allocate_columns,
    fill_bins,
)
from streamlearn.learners.trees.combinations import MAX_KEY_COLUMN_COUNT, KeyColumns
from streamlearn.learners.trees.projections import Projections
from streamlearn.learners.trees.statistics import (
    FREQUENCY,
    MIN_SHARED_ROW_COUNT,
    NO_COLUMN,
    SUMS,
    WEIGHT,
    KeyGroups,
    StatisticsTable,
    compute_out_of_fold_means,
    hash_keys,
    look_up_statistics,
    update_min_weights,
)
from streamlearn.learners.trees.window import MAX_TARGET_COUNT, Window, compute_tokens
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.jit.cpu import LANES
from streamlearn.runtime.threads import parallel_map_ordered

BINNING_SAMPLE_ROW_COUNT = 20_000  # rows from which the bin edges are fitted
RARE_KEY_WEIGHT = 100  # below it, one row's target visibly changes a key's statistic
ENCODING_FOLD_COUNT = 8  # a training row's statistics come from the other folds
# Finer bins would identify a row's fold, whose statistics depend on the fold's targets.
STATISTIC_BIN_COUNT = 16


@dataclass(eq=False)
class TargetEncoder:
    numeric_count: int
    key_columns: Array  # int32, (key_count, MAX_KEY_COLUMN_COUNT): indices in `compute_tokens`
    frequency_key_count: int  # the first keys have their frequency as a column too
    smoothing: Array  # float32, (key_count,)
    table: StatisticsTable
    projections: Projections

    offset_weight = 0.0  # see `add_offsets`
    is_temporal: ClassVar[bool] = False  # its forest is for later rows

    @classmethod
    def create_empty(cls, numeric_count: int, target_count: int = 1) -> "TargetEncoder":
        key_columns = np.empty((0, MAX_KEY_COLUMN_COUNT), np.int32)
        smoothing = np.empty(0, np.float32)
        table = StatisticsTable.allocate(LANES, SUMS + target_count)
        return cls(numeric_count, key_columns, 0, smoothing, table, Projections.create_empty())

    @classmethod
    def from_window(
        cls, window: Window, keys: list[KeyColumns], frequency_key_count: int
    ) -> "TargetEncoder":
        """Return an encoder that holds the statistics of `window` for `keys`."""
        targets = window.get_targets(min(window.loss.output_count, MAX_TARGET_COUNT))
        key_columns = cls.pad_keys(keys)
        empty_encoder = cls.create_empty(window.numeric_features.shape[1], targets.shape[1])
        encoder = replace(
            empty_encoder, key_columns=key_columns, frequency_key_count=frequency_key_count
        )
        encoder.smoothing = np.empty(len(keys), np.float32)
        for key_index, groups in enumerate(encoder.group_rows(window)):
            entries = groups.compute_entries(targets, window.weights)
            encoder.smoothing[key_index] = groups.estimate_smoothing(
                entries, targets, window.weights
            )
            encoder.add_entries(groups, entries)
        return encoder

    @staticmethod
    def pad_keys(keys: list[KeyColumns]) -> Array:
        """Return `keys` in the form of `key_columns`."""
        key_columns = np.full((len(keys), MAX_KEY_COLUMN_COUNT), NO_COLUMN, np.int32)
        for key_index, key in enumerate(keys):
            key_columns[key_index, : len(key)] = key
        return key_columns

    @property
    def target_count(self) -> int:
        return self.table.entries.shape[1] - SUMS

    @property
    def frequency_columns(self) -> slice:
        return slice(self.numeric_count, self.numeric_count + self.frequency_key_count)

    @property
    def mean_columns(self) -> slice:
        start = self.frequency_columns.stop
        return slice(start, start + len(self.key_columns) * self.target_count)

    @property
    def column_count(self) -> int:
        return self.mean_columns.stop + len(self.projections.weights)

    def with_projection_weights(self, weights: Array) -> "TargetEncoder":
        return replace(self, projections=self.projections.with_weights(weights))

    def update_statistics(self, window: Window) -> None:
        targets = window.get_targets(self.target_count)
        for groups in self.group_rows(window):
            entries = groups.compute_entries(targets, window.weights)
            entries[:, FREQUENCY] = 0  # frequencies stay those of the first window
            self.add_entries(groups, entries)

    def add_entries(self, groups: KeyGroups, entries: Array) -> None:
        """Add the `entries` of `groups`, skipping each new key that has a single row."""
        is_shared = np.bincount(groups.group_indices) >= MIN_SHARED_ROW_COUNT
        is_added = is_shared | (self.table.find_entries(groups.keys)[:, WEIGHT] > 0)
        self.table = self.table.add_entries(groups.keys[is_added], entries[is_added])

    def transform(self, numeric_features: Array, categories: Array) -> Array:
        """Return float32, (column_count, padded row_count), for rows that are not in the table.

        Args:
            numeric_features: float32, (row_count, numeric_count).
            categories: uint32, (row_count, category_count).
        """
        columns = allocate_columns(self.column_count, len(numeric_features), np.float32)
        tokens = compute_tokens(numeric_features, categories)
        numeric_columns = tokens[categories.shape[1] :].view(np.float32)
        columns[: self.numeric_count, : len(numeric_features)] = numeric_columns
        keys = self.compute_keys(tokens)
        frequencies, means = columns[self.frequency_columns], columns[self.mean_columns]
        look_up_statistics(self.table, keys, self.smoothing, frequencies, means)
        self.projections.project_columns(columns, columns[self.mean_columns.stop :])
        return columns

    def add_offsets(self, columns: Array, scores: Array) -> Array:
        """Return a forest's `scores` for the result `columns` of `transform`, plus any offset."""
        return scores

    def compute_keys(self, tokens: Array, first_key: int = 0) -> Array:
        """Return the hashes of the keys from `first_key` on: uint32, (key_count, row_count)."""
        keys = np.empty((len(self.key_columns) - first_key, tokens.shape[1]), np.uint32)
        hash_keys(tokens, self.key_columns[first_key:], keys)
        return keys

    def group_rows(self, window: Window) -> Iterator[KeyGroups]:
        """Return the rows of `window` grouped by key, separately for each key."""
        keys = np.empty((len(self.key_columns), len(window)), np.uint32)
        for start, chunk in window.iter_chunks() if len(keys) else ():
            keys[:, start : start + len(chunk)] = self.compute_keys(chunk.compute_tokens())
        return map(KeyGroups.from_keys, keys)

    def has_rare_key(self, window: Window) -> Array:
        """Return the mask of rows that have a key whose weight is below RARE_KEY_WEIGHT."""
        min_weights = np.full(len(window), RARE_KEY_WEIGHT, np.float32)
        for start, chunk in window.iter_chunks():
            update_min_weights(
                self.table,
                self.compute_keys(chunk.compute_tokens()),
                min_weights[start:],
            )
        return min_weights < RARE_KEY_WEIGHT

    def bin_unseen_rows(self, window: Window, seed: int, thread_count: int) -> BinnedData:
        """Return the bins of `window`, whose targets are not in the statistics table."""
        return self._bin_rows(window, self._sample_sorted_columns(window, seed), seed, thread_count)

    def bin_out_of_fold(
        self,
        window: Window,
        key_groups: Iterable[KeyGroups],
        weights: Array,
        seed: int,
        thread_count: int,
    ) -> BinnedData:
        """Bin rows whose targets are in the table, with statistics from the other folds alone.

        A row whose item of `weights` is 0 adds to no statistic, and is encoded from all folds.
        """
        sample = self._sample_sorted_columns(window, seed)
        bin_indices = np.arange(sample.shape[1]) * STATISTIC_BIN_COUNT // sample.shape[1]
        bin_centers = (2 * bin_indices + 1) * sample.shape[1] // (2 * STATISTIC_BIN_COUNT)
        sample[self.mean_columns] = sample[self.mean_columns][:, bin_centers]
        binned = self._bin_rows(window, sample, seed, thread_count)
        folds = np.where(
            weights > 0,
            window.assign_folds(ENCODING_FOLD_COUNT, seed),
            np.int32(ENCODING_FOLD_COUNT),
        )
        targets = window.get_targets(self.target_count)
        means = np.empty((self.target_count, len(window)), np.float32)
        for key_index, groups in enumerate(key_groups):
            sums = np.zeros(
                (len(groups.keys), ENCODING_FOLD_COUNT + 2, self.target_count + 2), np.float32
            )
            smoothing = float(self.smoothing[key_index])
            compute_out_of_fold_means(
                groups.group_indices, folds, targets, weights, smoothing, sums, means
            )
            first_column = self.mean_columns.start + key_index * self.target_count
            fill_bins(binned, means, len(window), first_column, 0)
        return binned

    def _sample_sorted_columns(self, window: Window, seed: int) -> Array:
        sample_window = window.sample_rows(BINNING_SAMPLE_ROW_COUNT, seed)
        columns = self.transform(sample_window.numeric_features, sample_window.categories)
        return np.sort(columns[:, : len(sample_window)], axis=1)

    def _bin_rows(self, window: Window, sample: Array, seed: int, thread_count: int) -> BinnedData:
        is_ordered = np.ones(self.column_count, bool)
        is_ordered[self.frequency_columns] = False
        binned = allocate_bins(
            sample, len(window), is_ordered, np.random.default_rng(seed).random()
        )

        def bin_chunk(start_and_chunk: tuple[int, Window]) -> None:
            start, chunk = start_and_chunk
            columns = self.transform(chunk.numeric_features, chunk.categories)
            fill_bins(binned, columns, len(chunk), 0, start)

        list(parallel_map_ordered(bin_chunk, window.iter_chunks(), thread_count))
        return binned

    def get_tensors(self) -> State:
        keys, entries = self.table.get_used_entries()
        return {
            "key_members": self.key_columns,
            "key_counted": np.array([self.frequency_key_count]),
            "key_smoothing": self.smoothing,
            "key_slot_count": np.array([len(self.table.keys)]),
            "keys": keys,
            "key_entries": entries,
            **{f"projection_{name}": array for name, array in self.projections._asdict().items()},
        }

    @classmethod
    def from_tensors(cls, state: State, numeric_count: int, category_count: int) -> "TargetEncoder":
        def validate_indices(
            name: str, shape: tuple[int | None, ...], min_value: int, upper_bound: int
        ) -> Array:
            array = validate_array(state, name, np.int32, shape)
            if array.size and not min_value <= array.min() <= array.max() < upper_bound:
                raise ValueError(
                    f"{name} is out of range; expected {min_value} to {upper_bound - 1}"
                )
            return array

        key_columns = validate_indices(
            "key_members", (None, MAX_KEY_COLUMN_COUNT), NO_COLUMN, numeric_count + category_count
        )
        (frequency_key_count,) = validate_array(state, "key_counted", np.int64, (1,)).tolist()
        smoothing = validate_array(state, "key_smoothing", np.float32, (len(key_columns),))
        keys = validate_array(state, "keys", np.uint32, (None,))
        entries = validate_array(state, "key_entries", np.float32, (len(keys), None))
        if not (
            0 <= frequency_key_count <= len(key_columns)
            and SUMS < entries.shape[1] <= SUMS + MAX_TARGET_COUNT
        ):
            raise ValueError(
                f"key_counted is {frequency_key_count} and key_entries has shape {entries.shape}; "
                f"expected 0 to {len(key_columns)}, and 1 to {MAX_TARGET_COUNT} target sums"
            )
        if (smoothing <= 0).any() or (entries[:, WEIGHT] < 0).any():
            raise ValueError(
                "key_smoothing or key_entries is out of range; expected positive smoothing "
                "and non-negative weights"
            )
        sources = validate_indices("projection_sources", (None,), 0, numeric_count)
        projections = Projections(
            sources,
            validate_array(state, "projection_scaling", np.float32, (len(sources), 3)),
            validate_array(state, "projection_weights", np.float32, (None, len(sources))),
        )
        (slot_count,) = validate_array(state, "key_slot_count", np.int64, (1,)).tolist()
        table = StatisticsTable.from_entries(slot_count, keys, entries)
        return cls(numeric_count, key_columns, frequency_key_count, smoothing, table, projections)
