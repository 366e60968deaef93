"""A neural network of one hidden layer over hashed embeddings.

Each feature adds its row of the table into the hidden layer. Half of the units are squared, which
makes products of features easy to learn; the others are linear or ReLU.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.learners import quantization
from streamlearn.learners.base import Predictor
from streamlearn.learners.hashed import KernelRunner
from streamlearn.learners.kernel_batch import KernelBatch, round_up_to_lanes
from streamlearn.learners.network import kernels
from streamlearn.learners.network.kernels import MIN_UPDATE_COUNT, Layers, NetworkParams
from streamlearn.learners.tensors import State, Tensors
from streamlearn.runtime import tables
from streamlearn.runtime.arithmetic import Array, allocate_aligned
from streamlearn.schema.crosses import FeatureCrosses
from streamlearn.tasks.loss import Loss

SAVED_OWNER_FIELDS = ("hash", "lead", "squares")


@dataclass(frozen=True, eq=False)
class NetworkPredictor(Predictor):
    weights: Array  # float32, (table_row_count, width): the quantised running average
    owners: Array  # kernels.OWNER_DTYPE, (table_row_count,)
    embedding_count: int  # the table's first rows; the outputs' weights follow
    params: NetworkParams
    crosses: FeatureCrosses
    loss: Loss
    counters: Array  # int64: the rows trained on, and the snapshots averaged
    slot_count: int  # 2**bits

    def predict(self, features: Features) -> Array:
        weights = self.weights.reshape(-1)
        layers = Layers(weights, weights, self.owners, self.embedding_count)
        run_kernel = partial(run_network, layers, self.params)
        return KernelRunner(run_kernel, self.crosses, self.loss).predict(features)

    def get_tensors(self) -> Tensors:
        is_saved = self.owners["update_count"] >= MIN_UPDATE_COUNT
        is_saved[self.embedding_count :] = True
        indices = tables.find_nonzero_slots(is_saved & (self.owners["squares"] != 0))
        weights = self.weights.take(indices, axis=0)
        return {
            **select_owners(self.owners, indices, SAVED_OWNER_FIELDS),
            **quantization.pack("weights", weights, np.ones(len(indices), np.int64)),
            "counters": self.counters,
        }

    def get_table_stats(self) -> dict[str, int]:
        used_row_count = np.count_nonzero(self.owners["squares"][: self.embedding_count])
        return {"slots": self.slot_count, "used": int(used_row_count) * self.weights.shape[1]}


def select_owners(owners: Array, indices: Array, fields: Sequence[str]) -> State:
    return {"claimed": indices} | {f"owner_{field}": owners[field][indices] for field in fields}


def run_network(layers: Layers, params: NetworkParams, batch: KernelBatch) -> None:
    """Allocate the kernel's scratch arrays, and train on or predict `batch`."""
    scores = allocate_aligned(round_up_to_lanes(batch.loss.output_count), np.float32)
    hidden = allocate_aligned(3 * len(params.lower_bounds), np.float32)
    values, norms = np.ones((2, batch.row_capacity), np.float32)
    active_features = np.empty(batch.row_capacity, np.int64), values, norms
    kernels.run_batch(batch, layers, params, active_features, scores, hidden)
