"""Splitters, which select the validation rows for all model selection during training."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import Dataset, FilteredDataset, StoredDataset
from streamlearn.dataset.views import map_dataset
from streamlearn.errors import DataError
from streamlearn.runtime.arithmetic import Array, hash_to_uniform, mix64

FOLD_COUNT = 10
MAX_LISTED_ENTITY_COUNT = 1000
BLOCK_COUNT = 12  # of time
HALF_LIVES = (4.0, 1.5)  # in blocks: the candidates for recency weights, besides none
LARGE_ROW_COUNT = 20_000  # from here on, a fold has two blocks, which halves the number of fits
MIN_CROSS_VALIDATION_ROW_COUNT = 50
TARGET_VALIDATION_ROW_COUNT = 2000  # folds are validated until they have this many rows in all


class Split(NamedTuple):
    training: Dataset
    validation: Dataset


class Splitter(ABC):
    """A strategy that splits a dataset into training and validation rows.

    A learner that needs folds of its training rows, as for bagging, uses `cross_validator`.
    """

    is_cross_validation = False  # the validation rows are in the dataset, and are trained on last
    has_validation_rows = True

    @abstractmethod
    def split(self, dataset: Dataset) -> Iterator[Split]:
        """Yield the splits of `dataset`. Each is valid until the next is requested."""

    @property
    @abstractmethod
    def cross_validator(self) -> "CrossValidator": ...

    def supports_early_stopping(self) -> bool:
        """Return whether there are enough validation rows to select the epoch count."""
        return self.has_validation_rows

    def weight_training_rows(self, dataset: Dataset, validation_fold: int = -1) -> Dataset:
        """Return the training rows of `validation_fold`, or of the final model, with weights."""
        return dataset


class CrossValidator(Splitter):
    """Assigns each row to one of FOLD_COUNT folds, and validates on `count_validation_folds`."""

    is_cross_validation = True

    @abstractmethod
    def assign_folds(self, batch: Batch) -> Array:
        """Return each row's fold index: uint8 of shape (row_count,)."""

    @property
    def cross_validator(self) -> "CrossValidator":
        return self

    def count_validation_folds(self, row_count: int) -> int:
        max_count = FOLD_COUNT if row_count <= TARGET_VALIDATION_ROW_COUNT else FOLD_COUNT // 2
        return min(math.ceil(FOLD_COUNT * TARGET_VALIDATION_ROW_COUNT / row_count), max_count)

    def select_training_rows(self, folds: Array, validation_fold: int) -> Array:
        """Return the mask of the rows that a model validated on `validation_fold` may train on."""
        return folds != validation_fold

    def partition_groups(self, group_ids: Array, partition_count: int, seed: int) -> Array:
        """Return an int32 partition index below `partition_count` for each uint64 in `group_ids`.

        Used for splits within one fit, as in target encoding and a stream's window.
        """
        hashes = mix64(group_ids ^ mix64(np.array([seed + 1], np.uint64)))
        return (hashes % np.uint64(partition_count)).astype(np.int32)

    def split(self, dataset: Dataset) -> Iterator[Split]:
        if not isinstance(dataset, StoredDataset):
            raise TypeError(f"dataset is a {type(dataset).__name__}; expected a StoredDataset")
        for fold in range(self.count_validation_folds(dataset.row_count)):
            with dataset.copy_subset(partial(self._is_validation_row, fold)) as validation:
                max_row_count = dataset.row_count - validation.row_count
                is_training_row = partial(self._is_training_row, fold)
                training_data = FilteredDataset(dataset, is_training_row, max_row_count)
                yield Split(self.weight_training_rows(training_data, fold), validation)

    def _is_validation_row(self, fold: int, batch: Batch) -> Array:
        return self.assign_folds(batch) == fold

    def _is_training_row(self, fold: int, batch: Batch) -> Array:
        return self.select_training_rows(self.assign_folds(batch), fold)


@dataclass(frozen=True)
class KFold(CrossValidator):
    """Assigns each block of FOLD_COUNT consecutive rows to distinct folds, for equal fold sizes."""

    seed: int = 0

    def assign_folds(self, batch: Batch) -> Array:
        assert batch.row_ids is not None
        offsets = hash_to_uniform(batch.row_ids // FOLD_COUNT, self.seed) * FOLD_COUNT
        return ((batch.row_ids + offsets.astype(np.int64)) % FOLD_COUNT).astype(np.uint8)


@dataclass(frozen=True)
class GroupKFold(CrossValidator):
    """Assigns rows with the same group ID to the same fold."""

    seed: int = 0
    uses_entities: bool = False  # the group IDs are those of a grouping, not of duplicate rows
    entity_ids: tuple[int, ...] = ()  # all, ascending, if they are so few that a hash is uneven

    def assign_folds(self, batch: Batch) -> Array:
        assert batch.group_ids is not None
        if not self.entity_ids:
            return (hash_to_uniform(batch.group_ids, self.seed) * FOLD_COUNT).astype(np.uint8)
        entity_ids = np.array(self.entity_ids, np.uint64)
        ranks = hash_to_uniform(entity_ids, self.seed).argsort().argsort()
        return (ranks % FOLD_COUNT).astype(np.uint8)[entity_ids.searchsorted(batch.group_ids)]

    def count_validation_folds(self, row_count: int) -> int:
        """Return the validation fold count for `row_count` rows.

        An entity's rows are correlated, so with `entity_ids` the count is raised to at least
        FOLD_COUNT // 2, up to one fold per entity.
        """
        fold_count = super().count_validation_folds(row_count)
        if not self.entity_ids:
            return fold_count
        return min(max(fold_count, FOLD_COUNT // 2), len(self.entity_ids))


@dataclass(frozen=True)
class TimeSeriesSplit(CrossValidator):
    """Validates on the latest blocks of time. Each model trains only on the blocks before its fold.

    Attributes:
        boundaries: Ascending timestamps. Each starts a block, and one more block precedes them.
        blocks_per_fold: Fold 0 has the latest blocks.
        half_life: In blocks. If given, a training row's weight decays with its age.
    """

    boundaries: tuple[float, ...]
    blocks_per_fold: int = 1
    half_life: float | None = None

    @classmethod
    def from_timestamps(cls, timestamps: Array) -> "TimeSeriesSplit":
        """Return a splitter with up to BLOCK_COUNT blocks of similar row counts.

        Equal `timestamps` share a block.
        """
        timestamps = np.sort(timestamps[np.isfinite(timestamps)])
        quantiles = timestamps[np.arange(1, BLOCK_COUNT) * len(timestamps) // BLOCK_COUNT]
        distinct_timestamps = np.unique(timestamps)
        starts = distinct_timestamps if len(distinct_timestamps) <= BLOCK_COUNT else quantiles
        boundaries = np.unique(starts[starts > timestamps[0]])
        is_large = len(timestamps) >= LARGE_ROW_COUNT and len(boundaries) + 1 == BLOCK_COUNT
        return cls(tuple(boundaries.tolist()), blocks_per_fold=2 if is_large else 1)

    @property
    def block_count(self) -> int:
        return len(self.boundaries) + 1

    def assign_blocks(self, batch: Batch) -> Array:
        """Return each row's block index, in time order: uint8 of shape (row_count,)."""
        assert batch.timestamps is not None
        return np.searchsorted(self.boundaries, batch.timestamps, side="right").astype(np.uint8)

    def assign_folds(self, batch: Batch) -> Array:
        return (len(self.boundaries) - self.assign_blocks(batch)) // self.blocks_per_fold

    def count_validation_folds(self, row_count: int) -> int:
        """Return the number of folds in about the last third of the blocks."""
        return math.ceil(self.block_count / 3 / self.blocks_per_fold)

    def select_training_rows(self, folds: Array, validation_fold: int) -> Array:
        return folds > validation_fold

    def compute_block_weights(self, block_count: int) -> Array:
        """Return the recency weights of the first `block_count` blocks: float32, with mean 1."""
        weights = np.exp2((np.arange(block_count) - block_count) / (self.half_life or np.inf))
        return (weights / weights.mean()).astype(np.float32)

    def weight_training_rows(self, dataset: Dataset, validation_fold: int = -1) -> Dataset:
        if not self.half_life:
            return dataset
        block_count = self.block_count - (validation_fold + 1) * self.blocks_per_fold
        block_weights = self.compute_block_weights(block_count)

        def weight_rows(batch: Batch) -> Batch:
            return replace(batch, weights=batch.weights * block_weights[self.assign_blocks(batch)])

        return map_dataset(dataset, weight_rows)


@dataclass(frozen=True)
class ProgressiveValidation(Splitter):
    """No split: each row is scored just before it is trained on."""

    inner: CrossValidator = KFold()

    has_validation_rows = False

    def split(self, dataset: Dataset) -> Iterator[Split]:
        return iter(())

    @property
    def cross_validator(self) -> CrossValidator:
        return self.inner


@dataclass(frozen=True)
class Holdout(Splitter):
    """One split, whose `validation` rows are not in the dataset.

    A stream fills `validation` as it is read, so `is_large_enough` is called only after epoch 0.
    """

    validation: Dataset
    is_large_enough: Callable[[], bool]
    inner: CrossValidator = KFold()

    def split(self, dataset: Dataset) -> Iterator[Split]:
        check_holdout_has_rows(self.validation)
        yield Split(dataset, self.validation)

    @property
    def cross_validator(self) -> CrossValidator:
        return self.inner

    def supports_early_stopping(self) -> bool:
        return self.is_large_enough()


@dataclass(frozen=True)
class ScenarioSplits(Splitter):
    """A cross-validator for each scenario, by name. The first is the primary scenario."""

    splitters: dict[str, CrossValidator]

    is_cross_validation = True

    def split(self, dataset: Dataset) -> Iterator[Split]:
        return self.cross_validator.split(dataset)

    @property
    def cross_validator(self) -> CrossValidator:
        return next(iter(self.splitters.values()))


def check_holdout_has_rows(validation: Dataset) -> None:
    if not validation.row_count:
        raise DataError("no row was held out.\nCheck --holdout or --holdout-where.")
