"""A batch of encoded rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamlearn.columns.features import RowIndexer
from streamlearn.runtime.arithmetic import Array, take_rows


@dataclass(eq=False)
class Batch:
    """Encoded rows. Every array has shape (row_count,). The last three fields are optional.

    Attributes:
        features: `Features`, or another engine's rows with the same methods.
        labels: As the task encodes them: int32 class indices, or float32.
        weights: float32.
        row_ids: int64. Each row's index in its dataset, in the order of reading.
        timestamps: float64. The time at which each row is predicted.
        group_ids: uint64. Rows with equal IDs must be in the same fold of a split.
    """

    features: Any
    labels: Array
    weights: Array
    row_ids: Array | None = None
    timestamps: Array | None = None
    group_ids: Array | None = None

    @classmethod
    def concat(cls, batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        features = batches[0].features.concat([batch.features for batch in batches])
        arrays = {
            name: np.concatenate([getattr(batch, name) for batch in batches])
            for name in batches[0].get_row_arrays()
        }
        return cls(features, **arrays)

    def __len__(self) -> int:
        return len(self.labels)

    def get_row_arrays(self) -> dict[str, Array]:
        """Return the fields other than `features` that are not None, by name."""
        fields = vars(self).items()
        return {name: array for name, array in fields if array is not None and name != "features"}

    def take(self, rows: RowIndexer) -> "Batch":
        arrays = {name: take_rows(array, rows) for name, array in self.get_row_arrays().items()}
        return Batch(self.features.take(rows), **arrays)

    def filter(self, mask: Array) -> "Batch":
        return self if mask.all() else self.take(np.flatnonzero(mask))
