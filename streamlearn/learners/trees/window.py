"""A window: the rows in memory on which trees are grown at one time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from streamlearn.learners.trees.statistics import FREQUENT_KEY_ROW_COUNT, KeyGroups
from streamlearn.runtime.arithmetic import Array, mix64, take_rows
from streamlearn.runtime.jit.cpu import BLOCK_LANES
from streamlearn.runtime.jit.kernel import kernel
from streamlearn.tasks.loss import Loss
from streamlearn.validation.splitters import CrossValidator, KFold

CHUNK_ROW_COUNT = 4096
MAX_TARGET_COUNT = 8  # more outputs are randomly projected to this many targets


def compute_tokens(numeric_features: Array, categories: Array) -> Array:
    """Return uint32, (category_count + numeric_count, row_count), to compare for equality."""
    tokens = np.empty(
        (categories.shape[1] + numeric_features.shape[1], len(numeric_features)), np.uint32
    )
    _transpose(categories, tokens)
    _transpose(numeric_features.view(np.uint32), tokens[categories.shape[1] :])
    return tokens


@kernel
def _transpose(rows: Array, columns: Array) -> None:
    for start in range(0, len(rows), BLOCK_LANES):
        block = rows[start : start + BLOCK_LANES]
        for column in range(rows.shape[1]):
            column_values = columns[column, start:]
            for row in range(len(block)):
                column_values[row] = block[row, column]


@kernel
def _hash_rows(rows: Array, hashes: Array) -> None:
    for row in range(len(rows)):
        total = hashes[row]
        for column in range(rows.shape[1]):
            total += mix64(np.uint64(column + 1) << np.uint64(32) | np.uint64(rows[row, column]))
        hashes[row] = mix64(total)


@dataclass(eq=False)
class Window:
    numeric_features: Array  # float32, (row_count, numeric_count)
    categories: Array  # uint32, (row_count, category_count): text columns, then numeric codes
    labels: Array
    weights: Array
    group_ids: Array  # uint64, (row_count, 1) if the rows belong to entities, else (row_count, 0)
    loss: Loss
    cross_validator: CrossValidator = field(default_factory=KFold)
    _targets: dict[int, Array] = field(default_factory=dict, init=False)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.numeric_features, self.categories, self.labels, self.weights, self.group_ids

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array | slice) -> "Window":
        return self._with_arrays([take_rows(array, rows) for array in self.arrays])

    def allocate_like(self, row_count: int) -> "Window":
        """Return an uninitialised window of `row_count` rows. Pages are committed on write."""
        return self._with_arrays(
            [np.empty((row_count, *array.shape[1:]), array.dtype) for array in self.arrays]
        )

    def _with_arrays(self, arrays: list[Array]) -> "Window":
        numeric_features, categories, labels, weights, group_ids = arrays
        return Window(
            numeric_features,
            categories,
            labels,
            weights,
            group_ids,
            self.loss,
            self.cross_validator,
        )

    def iter_chunks(self) -> Iterator[tuple[int, "Window"]]:
        """Yield pairs of a start index and a chunk of rows that fits the cache."""
        for start in range(0, max(len(self), 1), CHUNK_ROW_COUNT):
            yield start, self.take(slice(start, start + CHUNK_ROW_COUNT))

    def sample_rows(self, row_count: int, seed: int) -> "Window":
        if len(self) <= row_count:
            return self
        return self.take(
            np.sort(np.random.default_rng(seed).choice(len(self), row_count, replace=False))
        )

    def compute_tokens(self) -> Array:
        return compute_tokens(self.numeric_features, self.categories)

    @cached_property
    def fingerprints(self) -> Array:
        """A uint64 hash of each row's features. Duplicates share it, whatever their labels."""
        hashes = np.zeros(len(self), np.uint64)
        _hash_rows(self.categories, hashes)
        _hash_rows(self.numeric_features.view(np.uint32), hashes)
        return hashes

    @cached_property
    def duplicate_group_ids(self) -> Array:
        """Each row's entity, or else its fingerprint, or its index if equal rows are independent.

        Equal rows are independent if their fingerprint is frequent and they differ in their labels
        or make up 1% of the window, as in a table with few distinct feature values.
        """
        if self.group_ids.size:
            return self.group_ids[:, 0]
        sorted_fingerprints = np.sort(self.fingerprints)
        lag = FREQUENT_KEY_ROW_COUNT - 1
        if not (sorted_fingerprints[lag:] == sorted_fingerprints[:-lag]).any():  # none is frequent
            return self.fingerprints
        groups = KeyGroups.from_keys(self.fingerprints)
        counts = np.bincount(groups.group_indices)
        group_labels = np.empty(len(groups.keys), self.labels.dtype)
        group_labels[groups.group_indices] = self.labels
        has_distinct_labels = (
            groups.sum_by_group(self.labels != group_labels[groups.group_indices]) > 0
        )
        is_frequent = counts >= FREQUENT_KEY_ROW_COUNT
        is_independent = is_frequent & (has_distinct_labels | (counts >= len(self) / 100))
        row_indices = np.arange(len(self), dtype=np.uint64)
        return np.where(is_independent[groups.group_indices], row_indices, self.fingerprints)

    def assign_folds(self, fold_count: int, seed: int) -> Array:
        """Return a random int32 below `fold_count` for each row. Duplicates get the same one."""
        return self.cross_validator.partition_groups(self.duplicate_group_ids, fold_count, seed)

    @cached_property
    def base_scores(self) -> Array:
        """The initial scores, (output_count,): from the mean targets, or 0 if lower in loss."""
        shape = len(self), self.loss.output_count
        targets = np.broadcast_to(self.loss.compute_targets(self.labels), shape)
        prior = 1 / (targets.shape[1] + 1)  # a pseudo-row, which keeps the scores finite
        means = (self._compute_weighted_sum(targets) + prior) / (self.weights.sum(dtype=float) + 1)
        candidates = (
            self.loss.compute_scores(means[None].astype(np.float32)),
            np.zeros_like(targets[:1]),
        )
        return min(candidates, key=self._compute_constant_loss)[0]

    def _compute_constant_loss(self, scores: Array) -> float:
        predictions = self.loss.compute_predictions(scores)
        row_predictions = np.broadcast_to(predictions, (len(self), self.loss.output_count))
        return self.loss.compute_total(row_predictions, self.labels, self.weights)

    def _compute_weighted_sum(self, values: Array) -> Array:
        return np.einsum("r,rc->c", self.weights, values, dtype=float)

    def get_targets(self, target_count: int) -> Array:
        """Return the centred residuals of `base_scores`: float32, (row_count, target_count)."""
        if target_count not in self._targets:
            predictions = self.loss.compute_predictions(self.base_scores[None])
            targets = self.project_outputs(
                -self.loss.compute_gradients(predictions, self.labels), target_count
            )
            means = self._compute_weighted_sum(targets) / (self.weights.sum(dtype=float) + 1e-9)
            self._targets[target_count] = targets - means.astype(np.float32)
        return self._targets[target_count]

    @staticmethod
    def project_outputs(values: Array, target_count: int) -> Array:
        """Reduce `values` to `target_count` columns. Later outputs are randomly projected."""
        if values.shape[1] <= target_count:
            return values
        projection = np.random.default_rng(0).normal(
            0, target_count**-0.5, (values.shape[1], target_count)
        )
        projection[:target_count] = np.eye(target_count)
        return np.einsum("ro,ot->rt", values, projection.astype(np.float32))
