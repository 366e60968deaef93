"""The linear model's table of hashed weights, which both engines share.

With many outputs, a feature's weights are the consecutive slots that start at its hash. They occupy
adjacent cache lines, and a new class needs no new table.

A slot that only one row has updated would disclose that row's label. Its norm is stored negated.
Training uses such a slot, but predictions and the model file do not.
"""

from typing import NamedTuple

import numpy as np

from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.linear.rules import UPDATE_RULES, mask_single_row
from streamlearn.learners.tensors import State, Tensors, validate_array
from streamlearn.runtime import tables
from streamlearn.runtime.arithmetic import Array

PADDING_SLOT_COUNT = 1024  # past the end, for the runs that start near it
SCAN_SLOT_COUNT = 1 << 16  # slots per chunk in `compute_stats`


class LinearParams(NamedTuple):
    bits: int
    optimizer: str
    learning_rate: float
    l1: float
    l2: float
    feature_count: float  # the effective feature count per row

    @classmethod
    def from_hyperparameters(cls, values: Hyperparameters) -> "LinearParams":
        return cls(
            bits=values.linear_bits,
            optimizer=str(values.optimizer),
            learning_rate=values.learning_rate or 0.0,
            l1=values.l1,
            l2=values.l2,
            feature_count=values.features_per_row,
        )


class WeightTable:
    """A table of hashed weights.

    `slots` is uint64. Each item packs two float32, so that a slot costs one cache miss: the
    optimiser's accumulator, and the signed root of the sum of the squared gradients.
    """

    def __init__(self, params: LinearParams) -> None:
        self.params = params
        self.mask = (1 << params.bits) - 1
        rule_params = np.clip([params.learning_rate, params.l1, params.l2], 0, 1e30)
        self.rule = UPDATE_RULES[params.optimizer](*rule_params.astype(np.float32))
        self.slots = tables.allocate_zero_pages(self.mask + 1 + PADDING_SLOT_COUNT, np.uint64)

    @property
    def pairs(self) -> Array:
        """A float32 view of shape (slot_count, 2)."""
        return self.slots.view(np.float32).reshape(-1, 2)

    def read(self, indices: Array, snapshot: Array | None = None) -> tuple[Array, Array]:
        """Return the accumulators and signed norms at `indices`, of `slots` or an earlier copy."""
        packed_slots = (self.slots if snapshot is None else snapshot).take(indices)
        pairs = packed_slots[..., None].view(np.float32)
        return pairs[..., 0], pairs[..., 1]

    def write(self, indices: Array, accumulators: Array, signed_norms: Array) -> None:
        pairs = np.stack([accumulators, signed_norms], axis=-1, dtype=np.float32)
        self.slots[indices] = pairs.view(np.uint64)[..., 0]

    def get_indices(self, hashes: Array, output_count: int) -> Array:
        """Return the slots of uint32 `hashes`, with shape (len(hashes), output_count)."""
        return (hashes & np.uint32(self.mask)).astype(np.intp)[:, None] + np.arange(output_count)

    def compute_weights(self, accumulators: Array, signed_norms: Array) -> Array:
        """Return the weights for prediction, which are 0 in single-row slots."""
        return mask_single_row(
            self.rule.compute_weight(accumulators, abs(signed_norms)), signed_norms
        )

    def get_tensors(self, includes_single_rows: bool) -> Tensors:
        indices = tables.find_nonzero_slots(self.slots)
        if not includes_single_rows:  # the norm's sign is the top bit
            indices = np.compress(self.slots.view(np.int64)[indices] > 0, indices)
        return {"slots": indices, "pairs": tables.RowSelection(self.pairs, indices)}

    def load_tensors(self, state: State) -> None:
        """Validate the tensors in `state`, and load them into this empty table."""
        dtype = np.uint32 if len(self.slots) <= 2**32 else np.uint64
        indices = validate_array(state, "slots", dtype, (None,), below=len(self.slots))
        pairs = validate_array(state, "pairs", np.float32, (len(indices), 2))
        self.slots[indices] = np.ascontiguousarray(pairs).view(np.uint64)[:, 0]

    def compute_stats(self) -> dict[str, int]:
        slot_count, used_count, nonzero_count = self.mask + 1, 0, 0
        for start in range(0, slot_count, SCAN_SLOT_COUNT):
            slots = self.slots[start : min(start + SCAN_SLOT_COUNT, slot_count)]
            if count := int(np.count_nonzero(slots)):
                pairs = (slots if 4 * count > len(slots) else slots[slots != 0]).view(np.float32)
                used_count += count
                nonzero_count += int(
                    np.count_nonzero(self.compute_weights(pairs[::2], pairs[1::2]))
                )
        return {"slots": slot_count, "used": used_count, "nonzero": nonzero_count}
