"""Target statistics: the smoothed mean target of the other rows that share a key.

A key is a hash of the values of one or more columns. Targets are centred, so an unknown key's
statistic is 0. A row's statistic depends neither on its own target nor on a duplicate's
(Prokhorenkova et al., CatBoost, 2018).
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlearn.runtime.arithmetic import Array, allocate_aligned, jitable, mix64
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES
from streamlearn.runtime.jit.kernel import kernel

NO_COLUMN = -1
FREQUENCY, WEIGHT, SUMS = range(3)  # an entry's fields: the sums of its targets come last
# An entry with this weight is not updated: a small change could cross a split's threshold.
FROZEN_ENTRY_WEIGHT = 1000
MAX_SMOOTHING = 50.0
MAX_TABLE_BYTES = 64 << 20
MIN_SHARED_ROW_COUNT = 2  # a statistic or a leaf of fewer rows would disclose a row's label
FREQUENT_KEY_ROW_COUNT = 20  # from this count on, a key's frequency is perturbed to be unique


class KeyGroups(NamedTuple):
    """Rows grouped by key."""

    group_indices: Array  # int32, (row_count,)
    keys: Array  # uint32 or uint64, (group_count,)

    @classmethod
    def from_keys(cls, keys: Array) -> "KeyGroups":
        encoded_keys = pa.array(keys).dictionary_encode()
        return cls(encoded_keys.indices.to_numpy(), encoded_keys.dictionary.to_numpy())

    def sum_by_group(self, values: Array) -> Array:
        return np.bincount(self.group_indices, values, len(self.keys))

    def compute_frequencies(self) -> Array:
        counts = np.bincount(self.group_indices)
        jitter = (counts >= FREQUENT_KEY_ROW_COUNT) * self.keys / 2.0**32 / 64
        return (counts * (1 + jitter)).astype(np.float32)

    def compute_entries(self, targets: Array, weights: Array) -> Array:
        """Return float32, (group_count, SUMS + target_count): each group's table entry."""
        sums = [self.sum_by_group(target * weights) for target in targets.T]
        return np.column_stack(
            [self.compute_frequencies(), self.sum_by_group(weights), *sums]
        ).astype(np.float32)

    def estimate_smoothing(self, entries: Array, targets: Array, weights: Array) -> float:
        """Return the prior's weight in rows: within-group over between-group variance."""
        entries = entries.astype(float)
        squared_sums = self.sum_by_group(np.square(targets * weights[:, None]).sum(axis=1))
        pair_weights = np.square(entries[:, WEIGHT]) - self.sum_by_group(np.square(weights))
        group_weights = 1 / (entries[:, WEIGHT] + 10) ** 2
        between_variance = (
            group_weights * (np.square(entries[:, SUMS:]).sum(axis=1) - squared_sums)
        ).sum()
        if between_variance <= 0:
            return MAX_SMOOTHING
        variance = np.average(np.square(targets).sum(axis=1), weights=weights)
        smoothing = variance * (group_weights * pair_weights).sum() / between_variance - 1
        return float(np.clip(smoothing, 1, MAX_SMOOTHING))


class StatisticsTable(NamedTuple):
    """A hash table with buckets of LANES slots. A full bucket evicts its lowest weight."""

    keys: Array  # uint32, (slot_count,); 0 is a free slot
    entries: Array  # float32, (slot_count, SUMS + target_count)

    @classmethod
    def allocate(cls, slot_count: int, field_count: int) -> "StatisticsTable":
        return cls(
            allocate_aligned(slot_count, np.uint32), np.zeros((slot_count, field_count), np.float32)
        )

    @classmethod
    def from_entries(cls, slot_count: int, keys: Array, entries: Array) -> "StatisticsTable":
        """Rebuild a table of `slot_count` slots. A smaller table could evict entries."""
        field_count = entries.shape[1]
        max_slot_count = MAX_TABLE_BYTES // (4 + 4 * field_count)
        if slot_count.bit_count() != 1 or not LANES <= slot_count <= max_slot_count:
            raise ValueError(f"key_slot_count is {slot_count}; expected a power of two")
        table = cls.allocate(slot_count, field_count)
        _add_entries(table, keys, entries)
        return table

    def get_used_entries(self) -> tuple[Array, Array]:
        used_slots = np.flatnonzero(self.keys)
        return self.keys[used_slots], self.entries.take(used_slots, axis=0)

    def find_entries(self, keys: Array) -> Array:
        """Return each key's entry, shape (len(keys), field_count). An unknown key's is zeros."""
        entries = np.zeros((len(keys), self.entries.shape[1]), np.float32)
        _copy_entries(self, keys, entries)
        return entries

    def add_entries(self, keys: Array, entries: Array) -> "StatisticsTable":
        """Add `entries`, and return this table or a larger copy of up to MAX_TABLE_BYTES."""
        table, field_count = self, self.entries.shape[1]
        required_slot_count = 2 * (int(np.count_nonzero(self.keys)) + len(keys))
        max_slot_count = MAX_TABLE_BYTES // (4 + 4 * field_count)
        slot_count = 1 << min(required_slot_count.bit_length(), max_slot_count.bit_length() - 1)
        if slot_count > len(self.keys):
            table = StatisticsTable.from_entries(slot_count, *self.get_used_entries())
        _add_entries(table, keys, entries)
        return table


@jitable
def _get_bucket_start(table: StatisticsTable, key: int) -> int:
    return (key * LANES) & (len(table.keys) - 1)


@kernel
def _add_entries(table: StatisticsTable, keys: Array, entries: Array) -> None:
    for index in range(len(keys)):
        bucket_start = _get_bucket_start(table, keys[index])
        slot = bucket_start + cpu.find_item(table.keys, bucket_start, keys[index])
        if slot < bucket_start + LANES:
            if table.entries[slot, WEIGHT] < FROZEN_ENTRY_WEIGHT:
                for field in range(WEIGHT, entries.shape[1]):
                    table.entries[slot, field] += entries[index, field]
            continue
        slot = bucket_start + cpu.find_item(table.keys, bucket_start, 0)
        if slot == bucket_start + LANES:
            slot = bucket_start
            for other_slot in range(bucket_start, bucket_start + LANES):
                if table.entries[other_slot, WEIGHT] < table.entries[slot, WEIGHT]:
                    slot = other_slot
        table.keys[slot] = keys[index]
        for field in range(entries.shape[1]):
            table.entries[slot, field] = entries[index, field]


@kernel
def _copy_entries(table: StatisticsTable, keys: Array, entries: Array) -> None:
    for index in range(len(keys)):
        bucket_start = _get_bucket_start(table, keys[index])
        offset = cpu.find_item(table.keys, bucket_start, keys[index])
        for field in range(entries.shape[1] if offset < LANES else 0):
            entries[index, field] = table.entries[bucket_start + offset, field]


@kernel
def hash_keys(tokens: Array, key_columns: Array, keys: Array) -> None:
    """Write a non-zero hash of each key's columns for each row.

    Args:
        tokens: uint32, (column_count, row_count).
        key_columns: int32, (key_count, width). Indices in `tokens`, padded with NO_COLUMN.
        keys: uint32, (key_count, row_count). The output.
    """
    for key_index in range(len(key_columns)):
        out = keys[key_index]
        for row in range(len(out)):
            out[row] = 0
        for column in key_columns[key_index]:
            if column != NO_COLUMN:
                column_tokens, salt = tokens[column], mix64(np.uint64(column + 1))
                for row in range(len(out)):
                    high_bits = np.uint64(out[row]) << np.uint64(32)
                    combined_bits = high_bits | np.uint64(column_tokens[row])
                    out[row] = max(np.uint32(mix64(combined_bits ^ salt)), np.uint32(1))


@kernel
def look_up_statistics(
    table: StatisticsTable, keys: Array, smoothing: Array, frequencies: Array, means: Array
) -> None:
    """Write the statistics of `keys`, uint32 of shape (key_count, row_count).

    `means` has key_count * target_count columns, and `frequencies` one for each of the first keys.
    Both are float32, indexed by column and then by row.
    """
    target_count = table.entries.shape[1] - SUMS
    for key_index in range(len(keys)):
        for row in range(keys.shape[1]):
            cpu.prefetch(
                table.keys,
                _get_bucket_start(table, keys[key_index, min(row + 16, keys.shape[1] - 1)]),
            )
            bucket_start = _get_bucket_start(table, keys[key_index, row])
            offset = cpu.find_item(table.keys, bucket_start, keys[key_index, row])
            entry = table.entries[bucket_start + offset % LANES]
            is_known = np.float32(offset < LANES)
            if key_index < len(frequencies):
                frequencies[key_index, row] = is_known * entry[FREQUENCY]
            scale = is_known / (entry[WEIGHT] + smoothing[key_index])
            for target in range(target_count):
                means[key_index * target_count + target, row] = scale * entry[SUMS + target]


@kernel
def update_min_weights(table: StatisticsTable, keys: Array, min_weights: Array) -> None:
    """Reduce each row's element of `min_weights` to the minimum weight of the row's `keys`."""
    for key_index in range(len(keys)):
        for row in range(keys.shape[1]):
            bucket_start = _get_bucket_start(table, keys[key_index, row])
            offset = cpu.find_item(table.keys, bucket_start, keys[key_index, row])
            is_known = np.float32(offset < LANES)
            weight = table.entries[bucket_start + offset % LANES, WEIGHT] * is_known
            min_weights[row] = min(min_weights[row], weight)


@kernel
def compute_out_of_fold_means(
    group_indices: Array,
    folds: Array,
    targets: Array,
    weights: Array,
    smoothing: float,
    sums: Array,
    means: Array,
) -> None:
    """Write each row's statistics, from the rows of other folds, to `means`.

    As in the table, a statistic of fewer than MIN_SHARED_ROW_COUNT rows is 0.

    Args:
        sums: Zeros of shape (group_count, fold_count + 1, target_count + 2), as scratch. The last
            fold is the total. The last axis has the target sums, the weight and the row count.
        means: float32, (target_count, row_count).
    """
    target_count, total_index = targets.shape[1], sums.shape[1] - 1
    for row in range(len(group_indices)):
        for fold in (np.int64(folds[row]), total_index):
            fold_sums = sums[group_indices[row], fold]
            fold_sums[target_count] += weights[row]
            fold_sums[target_count + 1] += weights[row] > 0
            for target in range(target_count):
                fold_sums[target] += weights[row] * targets[row, target]
    for row in range(len(group_indices)):
        total_sums = sums[group_indices[row], total_index]
        fold_sums = sums[group_indices[row], folds[row]]
        is_shared = (
            total_sums[target_count + 1] - fold_sums[target_count + 1] >= MIN_SHARED_ROW_COUNT
        )
        scale = is_shared / (total_sums[target_count] - fold_sums[target_count] + smoothing)
        for target in range(target_count):
            means[target, row] = scale * (total_sums[target] - fold_sums[target])
