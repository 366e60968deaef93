"""The hash table of `--model counts`, for class counts and for label means.

It uses open addressing, and each entry stores a fingerprint, so colliding keys stay distinct. A
key's prediction is smoothed towards the next key's, with a strength that is learned online.
"""

from typing import Any, NamedTuple

import numpy as np

from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.jit import cpu

MAX_PROBE_COUNT = 64  # if all probed slots are used, the entry with the lowest weight is evicted
CLASS_BIT_COUNT = np.uint64(10)  # the low bits of a fingerprint, which may hold a class index
PREFETCH_ROW_COUNT = 8


class CountsTable(NamedTuple):
    fingerprints: Array  # uint64, (slot_count,); 0 is an empty slot
    weights: Array  # float64, (slot_count,)
    sums: Array  # float64, (slot_count,): weighted label sums, for a numeric label only
    totals: Array  # float64: sums over all rows
    strengths: Array  # float64, (key_count, 2): the smoothing strength, and its update count
    dropped: Array  # int64, (1,): the number of evicted entries


@jitable
def _get_first_slot(table: CountsTable, fingerprint: np.uint64) -> Any:
    return np.int64(fingerprint >> CLASS_BIT_COUNT) & (len(table.fingerprints) - 1)


@jitable
def prefetch_entry(table: CountsTable, fingerprint: np.uint64) -> None:
    cpu.prefetch(table.fingerprints, _get_first_slot(table, fingerprint))
    cpu.prefetch(table.weights, _get_first_slot(table, fingerprint))


@jitable
def find_slot(table: CountsTable, fingerprint: np.uint64) -> int:
    """Return the slot of `fingerprint`, or -1."""
    for step in range(MAX_PROBE_COUNT):
        slot = (_get_first_slot(table, fingerprint) + step) & (len(table.fingerprints) - 1)
        if table.fingerprints[slot] == 0:
            break
        if table.fingerprints[slot] >> CLASS_BIT_COUNT == fingerprint >> CLASS_BIT_COUNT:
            return slot
    return -1


@jitable
def insert_entry(table: CountsTable, fingerprint: np.uint64, weight: float) -> int:
    """Store a new entry in the probed slot with the lowest weight, and return that slot."""
    best_slot = _get_first_slot(table, fingerprint)
    for step in range(MAX_PROBE_COUNT):
        slot = (_get_first_slot(table, fingerprint) + step) & (len(table.fingerprints) - 1)
        if table.weights[slot] < table.weights[best_slot]:
            best_slot = slot
        if table.fingerprints[best_slot] == 0:
            break
    table.dropped[0] += table.fingerprints[best_slot] != 0
    table.fingerprints[best_slot], table.weights[best_slot] = fingerprint, weight
    return best_slot


@jitable
def update_strength(table: CountsTable, key_index: int, gradient: float) -> None:
    """Take a gradient ascent step. `gradient` is with respect to the strength's logarithm."""
    strength, update_count = table.strengths[key_index, 0], table.strengths[key_index, 1] + 1
    strength *= 1 + gradient * 2 / np.sqrt(update_count + 100)
    table.strengths[key_index, 0] = min(max(strength, 0.05), 1000.0)
    table.strengths[key_index, 1] = update_count
