"""A bounded uniform sample of a stream of rows, which does not depend on the batch sizes."""

import numpy as np

from streamlearn.runtime.arithmetic import Array

# 2^32 divided by the golden ratio. Its multiples are equidistributed and match no period.
GOLDEN_RATIO_MULTIPLIER = np.uint32(0x9E3779B9)


class Reservoir:
    """Keeps the rows whose priority, a hash of the row index, is at most `max_priority`.

    `max_priority` is halved whenever the sample exceeds `capacity` rows.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.max_priority = 2**32 - 1
        self.seen_count = 0
        self.size = 0
        self._chunks: list[tuple[Array, ...]] = []  # the priorities, then the columns

    def add(self, *columns: Array) -> None:
        """Add a batch of rows. Each of `columns` has the rows on its first axis."""
        indices = np.arange(len(columns[0]), dtype=np.uint32) + np.uint32(self.seen_count % 2**32)
        self.seen_count += len(indices)
        self._insert(indices * GOLDEN_RATIO_MULTIPLIER, *columns)

    def merge(self, other: "Reservoir") -> None:
        chunks = [*self._chunks, *other._chunks]
        self._chunks, self.size = [], 0
        self.max_priority = min(self.max_priority, other.max_priority)
        self.seen_count += other.seen_count
        for chunk in chunks:
            self._insert(*chunk)

    def get_columns(self) -> list[Array]:
        """Return the sampled rows of each column of `add`, or [] if the sample is empty."""
        return self._concatenate_chunks()[1:]

    def _concatenate_chunks(self) -> list[Array]:
        return [np.concatenate(column) for column in zip(*self._chunks, strict=True)]

    def _insert(self, priorities: Array, *columns: Array) -> None:
        if len(indices := np.flatnonzero(priorities <= self.max_priority)):
            self._chunks.append(tuple(column[indices] for column in (priorities, *columns)))
            self.size += len(indices)
        if self.size > self.capacity:
            candidates = self._concatenate_chunks()
            self._chunks, self.size = [], 0
            self.max_priority //= 2
            self._insert(*candidates)
