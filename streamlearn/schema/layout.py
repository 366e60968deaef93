"""The mapping from positions in a row of features to columns."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamlearn.columns.column import Column, ColumnEncoder, FeatureOffsets
from streamlearn.columns.features import Features
from streamlearn.columns.murmur import hash_with_seeds
from streamlearn.runtime.arithmetic import Array


class FeatureSlot(NamedTuple):
    column_index: int  # in `Schema.columns`
    feature_name: str


@dataclass(frozen=True, eq=False)
class FeatureLayout:
    """The order of the features in a row.

    A row of hashes starts with `field_count` fields: the primary feature of each column except
    token columns, in schema order. The features that have values follow, by column type.
    """

    columns: Sequence[Column]
    field_count: int
    slots: list[FeatureSlot]  # of `Features.hashes`
    numeric_slots: list[FeatureSlot]  # of `Features.numeric_features`
    encoders: list[ColumnEncoder]

    @classmethod
    def from_columns(cls, columns: Sequence[Column], na: Sequence[str]) -> "FeatureLayout":
        slots = [
            FeatureSlot(index, column.feature_names[0])
            for index, column in enumerate(columns)
            if column.feature_names
        ]
        field_count, numeric_slots, encoders, first_index = len(slots), list[FeatureSlot](), [], 0
        for encoder_class, column_group in itertools.groupby(
            columns, lambda column: column.encoder_class
        ):
            group_columns = list(column_group)
            offsets = FeatureOffsets(
                first_index, len(slots), len(slots) - field_count, len(numeric_slots)
            )
            encoders.append(encoder_class(group_columns, na, offsets))
            slots += [
                FeatureSlot(first_index + index, name)
                for index, name in encoder_class.list_valued_features(group_columns)
            ]
            numeric_slots += [
                FeatureSlot(index, name)
                for index, column in enumerate(group_columns, first_index)
                for name in column.numeric_feature_names
            ]
            first_index += len(group_columns)
        return cls(columns, field_count, slots, numeric_slots, encoders)

    @property
    def slot_columns(self) -> Array:
        """The column index of each hash in a row: int64 of shape (slot_count,)."""
        return np.array([slot.column_index for slot in self.slots], np.int64)

    @property
    def numeric_slot_columns(self) -> Array:
        """The column index of each numeric feature in a row."""
        return np.array([slot.column_index for slot in self.numeric_slots], np.int64)

    @property
    def token_columns(self) -> Array:
        """The indices of the token columns, in the order of `Features.word_counts`."""
        return np.arange(self.field_count, len(self.columns))

    @property
    def category_columns(self) -> Array:
        """The indices of the columns whose field is their exact value: text, booleans and codes."""
        return np.flatnonzero([column.is_category for column in self.columns])

    @property
    def missing_hashes(self) -> Array:
        """The hash of each field for a missing cell: uint32 of shape (field_count,)."""
        return hash_with_seeds(
            "", np.array([column.seed for column in self.columns[: self.field_count]])
        )

    def get_column_of_each_token(self, features: Features) -> Array:
        """Return the column index of each of `features.word_hashes`."""
        return np.repeat(
            np.tile(self.token_columns, features.row_count), features.word_counts.ravel()
        )

    def mask_absent_hashes(self, features: Features) -> Array:
        """Return a copy of `features.hashes`, with 0 where a feature's value is 0."""
        hashes = features.hashes.copy()
        hashes[:, self.field_count :] *= features.values != 0
        return hashes

    def get_representative_hashes(self, features: Features) -> tuple[Array, Array]:
        """Return one or two hashes for each cell of `features`, and each hash's column index.

        The shapes are (row_count, hash_count) and (hash_count,). A token column is represented by
        its lowest hash.
        """
        secondary_slots = {
            FeatureSlot(index, column.feature_names[column.secondary_feature_index])
            for index, column in enumerate(self.columns)
            if column.secondary_feature_index
        }
        slot_indices = [
            index
            for index, slot in enumerate(self.slots)
            if index < self.field_count or slot in secondary_slots
        ]
        token_starts = np.cumsum(features.word_counts) - features.word_counts.ravel()
        lowest_hashes = features.word_hashes[token_starts].reshape(features.word_counts.shape)
        hashes = np.hstack([self.mask_absent_hashes(features)[:, slot_indices], lowest_hashes])
        return hashes, np.append(self.slot_columns[slot_indices], self.token_columns)
