"""The dataset interface. A dataset holds rows, and no policy for splitting or training."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from streamlearn.dataset.batch import Batch
from streamlearn.runtime.arithmetic import Array

RowPredicate = Callable[[Batch], Array]  # returns a boolean mask of shape (row_count,)


class Dataset(ABC):
    row_count: int  # for a stream, the number of rows read so far
    is_chronological = False  # the rows are in time order, so a learner should follow their drift

    @abstractmethod
    def iter_batches(self, epoch: int = 0, thread_count: int | None = None) -> Iterator[Batch]:
        """Yield all rows. If the dataset is shuffled, `epoch` determines the order."""


class StoredDataset(Dataset):
    """A dataset whose rows have all been read, and which any number of threads may iterate."""

    @abstractmethod
    def iter_unshuffled(self) -> Iterator[Batch]:
        """Yield all rows in the order of storage, which is the fastest to read."""

    @abstractmethod
    def copy_subset(self, predicate: RowPredicate) -> AbstractContextManager["StoredDataset"]:
        """Store the rows that `predicate` selects, unshuffled, until the context exits."""


@dataclass(eq=False)
class FilteredDataset(Dataset):
    """A view of the `row_count` rows of `parent` that `predicate` selects."""

    parent: Dataset
    predicate: RowPredicate
    row_count: int

    def iter_batches(self, epoch: int = 0, thread_count: int | None = None) -> Iterator[Batch]:
        for batch in self.parent.iter_batches(epoch, thread_count):
            if len(batch := batch.filter(self.predicate(batch))):
                yield batch


class StreamingDataset(Dataset):
    """Epoch 0 consumes `batches`. Later epochs read `cache`, which that iterator must fill."""

    def __init__(self, batches: Iterable[Batch], cache: Dataset | None = None) -> None:
        self.row_count = 0
        self._batches, self._cache = batches, cache
        self._has_started = False

    def iter_batches(self, epoch: int = 0, thread_count: int | None = None) -> Iterator[Batch]:
        if not self._has_started:
            self._has_started = True
            return self._count_rows()
        if self._cache is None:
            raise RuntimeError(f"epoch {epoch} was requested from a stream that has no cache")
        return self._cache.iter_batches(epoch, thread_count)

    def _count_rows(self) -> Iterator[Batch]:
        for batch in self._batches:
            self.row_count += len(batch)
            yield batch
