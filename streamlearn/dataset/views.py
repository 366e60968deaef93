"""Dataset views that lazily transform each batch of a parent dataset."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import Dataset, RowPredicate, StoredDataset

BatchTransform = Callable[[Batch], Batch]  # keeps all rows, in their order


class MappedDataset(Dataset):
    def __init__(self, parent: Dataset, transform: BatchTransform) -> None:
        self.parent, self.transform, self.row_count = parent, transform, parent.row_count
        self.is_chronological = parent.is_chronological

    def iter_batches(self, epoch: int = 0, thread_count: int | None = None) -> Iterator[Batch]:
        return map(self.transform, self.parent.iter_batches(epoch, thread_count))


class MappedStoredDataset(MappedDataset, StoredDataset):
    parent: StoredDataset

    def iter_unshuffled(self) -> Iterator[Batch]:
        return map(self.transform, self.parent.iter_unshuffled())

    def copy_subset(self, predicate: RowPredicate) -> AbstractContextManager[StoredDataset]:
        @contextmanager
        def open_subset() -> Iterator[StoredDataset]:
            with self.parent.copy_subset(lambda batch: predicate(self.transform(batch))) as subset:
                yield MappedStoredDataset(subset, self.transform)

        return open_subset()


def map_dataset(dataset: Dataset, transform: BatchTransform) -> Dataset:
    """Return a view of `dataset`, which is a StoredDataset if `dataset` is one."""
    view_type = MappedStoredDataset if isinstance(dataset, StoredDataset) else MappedDataset
    return view_type(dataset, transform)
