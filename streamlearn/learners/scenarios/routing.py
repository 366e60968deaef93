"""Detection, from features, of rows outside the training period or in an unseen group."""

from typing import NamedTuple

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.runtime.arithmetic import Array, find_unique_sorted, mix64
from streamlearn.schema.schema import Schema

MAX_GROUP_COUNT, MAX_COUNTED_ROW_COUNT = 1 << 20, 1 << 22  # further groups count as new


class TimeFeature(NamedTuple):
    """The numeric feature that increases with time, and the training period in its units."""

    feature_index: int  # in `Features.numeric_features`
    start: float
    end: float

    @classmethod
    def from_schema(cls, schema: Schema) -> "TimeFeature | None":
        """Return the time feature of `schema`, or None without an ordered timestamp feature."""
        axis = schema.time_axis
        if not (axis and axis.period and axis.column.name in schema.names):
            return None
        column_index = schema.names.index(axis.column.name)
        if not (column := schema.columns[column_index]).is_ordered:
            return None
        start, end = column.compute_numeric_feature(np.array(axis.period)).astype(np.float32)
        index = schema.layout.numeric_slot_columns.tolist().index(column_index)
        return cls(index, float(start), float(end))

    def read(self, features: Features) -> Array:
        return features.numeric_features[:, self.feature_index]

    def is_inside_period(self, features: Features) -> Array:
        times = self.read(features)
        return (times >= self.start) & (times <= self.end)


class GroupKey:
    """The features that identify a row's group."""

    def __init__(self, schema: Schema) -> None:
        assert schema.grouping
        layout, names = schema.layout, schema.names
        columns = [names.index(name) for name in schema.grouping.key_names]
        self.field_indices = [index for index in columns if index < layout.field_count]
        self.numeric_indices = np.flatnonzero(np.isin(layout.numeric_slot_columns, columns))
        self.missing_hashes = layout.missing_hashes

    def compute_hashes(self, features: Features) -> Array:
        """Return uint64 of shape (row_count,), with 0 for a row whose key is missing."""
        fields = features.hashes[:, self.field_indices]
        values = np.nan_to_num(features.numeric_features[:, self.numeric_indices]) + np.float32(0)
        hashes = np.zeros(features.row_count, np.uint64)
        for tokens in (*fields.T, *values.view(np.uint32).T):
            hashes = mix64(hashes + tokens + np.uint64(1))
        return hashes * (fields != self.missing_hashes[self.field_indices]).any(axis=1)

    def is_known(self, known_hashes: Array, features: Features) -> Array:
        hashes = self.compute_hashes(features)
        if not len(known_hashes):
            return np.zeros(len(hashes), bool)
        return known_hashes.take(known_hashes.searchsorted(hashes), mode="clip") == hashes


class KnownGroups:
    """Hashes of groups with at least two rows. A single-row group's hash would leak that row."""

    def __init__(self, hashes: Array) -> None:
        self._hashes = find_unique_sorted(hashes)
        self._row_hashes: list[Array] = []
        self._row_count = 0

    def add(self, row_hashes: Array) -> None:
        """Record the group hashes `row_hashes`, up to MAX_COUNTED_ROW_COUNT rows in total."""
        if self._row_count < MAX_COUNTED_ROW_COUNT:
            self._row_hashes.append(row_hashes[: MAX_COUNTED_ROW_COUNT - self._row_count])
        self._row_count += len(row_hashes)

    def get_hashes(self) -> Array:
        """Return up to MAX_GROUP_COUNT sorted uint64 hashes."""
        if not self._row_hashes:
            return self._hashes
        self._row_hashes = [hashes := np.sort(np.concatenate(self._row_hashes))]
        repeated_hashes = hashes[1:][(hashes[1:] == hashes[:-1]) & (hashes[1:] != 0)]
        return find_unique_sorted(np.append(self._hashes, repeated_hashes))[:MAX_GROUP_COUNT]
