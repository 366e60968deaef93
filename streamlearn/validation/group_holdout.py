"""A splitter that validates on held-out groups during a single pass over a shuffled dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import Dataset, FilteredDataset, StoredDataset
from streamlearn.runtime.arithmetic import Array, hash_to_uniform
from streamlearn.validation.splitters import CrossValidator, Split, Splitter

MAX_VALIDATION_FRACTION, TARGET_VALIDATION_ROW_COUNT = 0.1, 500_000
# Of the other groups' rows. A pass that ended on the held-out groups alone would overfit them.
DEFERRED_FRACTION = 0.3


@dataclass(frozen=True)
class GroupHoldout(Splitter):
    """A single split by group. The learner then completes its epoch on `select_remaining_rows`."""

    inner: CrossValidator
    seed: int = 0

    @property
    def cross_validator(self) -> CrossValidator:
        return self.inner

    def split(self, dataset: Dataset) -> Iterator[Split]:
        if not isinstance(dataset, StoredDataset):
            raise TypeError(f"dataset is a {type(dataset).__name__}; expected a StoredDataset")
        with dataset.copy_subset(partial(self._is_held_out, dataset.row_count)) as validation:
            row_count = round((dataset.row_count - validation.row_count) * (1 - DEFERRED_FRACTION))
            is_remaining = partial(self._is_remaining, dataset.row_count)
            training_data = FilteredDataset(dataset, lambda batch: ~is_remaining(batch), row_count)
            yield Split(training_data, validation)

    def select_remaining_rows(self, dataset: Dataset, trained_row_count: int) -> Dataset:
        """Return the rows of `dataset` other than the `trained_row_count` training rows."""
        is_remaining = partial(self._is_remaining, dataset.row_count)
        return FilteredDataset(dataset, is_remaining, dataset.row_count - trained_row_count)

    def _is_held_out(self, row_count: int, batch: Batch) -> Array:
        assert batch.group_ids is not None
        fraction = min(MAX_VALIDATION_FRACTION, TARGET_VALIDATION_ROW_COUNT / row_count)
        return hash_to_uniform(batch.group_ids, self.seed) < fraction

    def _is_remaining(self, row_count: int, batch: Batch) -> Array:
        assert batch.row_ids is not None
        is_deferred = hash_to_uniform(batch.row_ids, self.seed) < DEFERRED_FRACTION
        return is_deferred | self._is_held_out(row_count, batch)
