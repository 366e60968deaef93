"""MurmurHash3 (x86, 32 bits) and its steps, for numpy arrays and for kernels."""

import mmh3
import numpy as np

from streamlearn.columns.kernel_types import Elementwise
from streamlearn.runtime.arithmetic import Array, jitable

SALT = 0x5BD1E995  # XORed into the seed for the second half of a 64-bit hash


def combine_hashes(low: Array, high: Array) -> Array:
    return low | high.astype(np.uint64) << np.uint64(32)


def hash_with_seeds(text: str, seeds: Array) -> Array:
    return np.array([mmh3.hash(text, seed, False) for seed in seeds.tolist()], np.uint32)


# Numba widens each result to 64 bits, so the casts truncate it to 32 again.


@jitable
def _rotate_left(x: Elementwise, bit_count: int) -> Elementwise:
    return np.uint32(x << np.uint32(bit_count)) | np.uint32(x >> np.uint32(32 - bit_count))


@jitable
def mix_block(state: Elementwise, block: Elementwise) -> Elementwise:
    block = _rotate_left(np.uint32(block * np.uint32(0xCC9E2D51)), 15)
    return np.uint32(state ^ np.uint32(block * np.uint32(0x1B873593)))


@jitable
def mix_state(state: Elementwise) -> Elementwise:
    """Return `state` after the mixing step that follows `mix_block` for a full 4-byte block."""
    return np.uint32(_rotate_left(state, 13) * np.uint32(5) + np.uint32(0xE6546B64))


@jitable
def finalize_hash(state: Elementwise) -> Elementwise:
    state = np.uint32((state ^ (state >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    state = np.uint32((state ^ (state >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(state ^ (state >> np.uint32(16)))


@jitable
def hash_number(x: Elementwise, seed: Elementwise) -> Elementwise:
    """Hash the 8 bytes of the float64 `x`, so that `12`, `12.0` and `1.2e1` are equal."""
    bits = np.float64(x + 0.0).view(np.uint64)  # adding zero turns -0 into 0
    state = mix_state(
        mix_block(mix_state(mix_block(seed, np.uint32(bits))), np.uint32(bits >> np.uint64(32)))
    )
    return finalize_hash(np.uint32(state ^ np.uint32(8)))


@jitable
def hash_feature(index: Elementwise, feature_id: int, seed: Elementwise) -> Elementwise:
    """Hash the value `index` of the feature `feature_id`, such as bin 3 or month 12."""
    key = np.uint32(np.uint32(index) + np.uint32((feature_id + 1) << 20))
    return finalize_hash(np.uint32(seed + np.uint32(key * np.uint32(0x9E3779B1))))
