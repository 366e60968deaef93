"""Train the network by AdaGrad, with one accumulator for each row of its table.

Predictions come from a running average of the weights, and only that average is saved.
"""

from functools import partial

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.learners import quantization
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.hashed import KernelRunner
from streamlearn.learners.history import ProgressiveValidator
from streamlearn.learners.hyperparameters import (
    REFERENCE_FEATURE_COUNT,
    Hyperparameters,
    get_default_learning_rate,
)
from streamlearn.learners.incremental import IncrementalLearner
from streamlearn.learners.network import kernels
from streamlearn.learners.network.kernels import (
    INITIAL_ACCUMULATOR,
    INITIAL_EMBEDDING_COUNT,
    MIN_UPDATE_COUNT,
    OWNER_DTYPE,
    Layers,
    NetworkParams,
)
from streamlearn.learners.network.predictor import (
    SAVED_OWNER_FIELDS,
    NetworkPredictor,
    run_network,
    select_owners,
)
from streamlearn.learners.tensors import State, validate_array
from streamlearn.parsers import MAX_CLASSES
from streamlearn.runtime import tables
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.jit.cpu import BLOCK_LANES
from streamlearn.schema.crosses import FeatureCrosses
from streamlearn.tasks.loss import Loss

OUTPUT_LEARNING_RATE = 0.05
EMBEDDING_INIT_STD, OUTPUT_INIT_STD = 0.02, 0.2
SQUARED_UNIT_SCALE = 0.3
FIRST_SNAPSHOT_ROW_COUNT = 1000  # snapshot n is taken after n² times as many rows
AVERAGING_EXPONENT = 3  # snapshot n gets the weight AVERAGING_EXPONENT / (n + AVERAGING_EXPONENT)


def _initialize_network(
    hyperparameters: Hyperparameters, loss: Loss, width: int
) -> tuple[NetworkParams, Array]:
    """Return the kernel's parameters, and initial weights of shape (MAX_CLASSES, width)."""
    rng = np.random.default_rng(hyperparameters.seed)
    unit_positions = np.arange(width) / hyperparameters.hidden
    is_unit = unit_positions < 1  # the others pad the width
    base_rate = get_default_learning_rate(
        str(hyperparameters.optimizer), hyperparameters.features_per_row, loss
    )
    rate_multiplier = (hyperparameters.learning_rate or base_rate) / base_rate
    feature_scale = min(REFERENCE_FEATURE_COUNT / hyperparameters.features_per_row, 1) ** 0.5
    params = NetworkParams(
        learning_rate=loss.network_learning_rate * rate_multiplier * feature_scale,
        output_learning_rate=OUTPUT_LEARNING_RATE * rate_multiplier,
        dropout=loss.dropout_rate,
        seed=hyperparameters.seed,
        initial_embeddings=(
            rng.normal(0, EMBEDDING_INIT_STD, (INITIAL_EMBEDDING_COUNT, width)) * is_unit
        ).astype(np.float32),
        lower_bounds=np.where(unit_positions < 9 / 16, -1e30, 0).astype(np.float32),
        square_scales=np.where(unit_positions < 8 / 16, SQUARED_UNIT_SCALE, 0).astype(np.float32),
    )
    return params, rng.normal(0, OUTPUT_INIT_STD, (MAX_CLASSES, width)) * is_unit


class NetworkLearner(IncrementalLearner):
    early_stopping_rounds = 3

    def __init__(self, config: LearnerConfig) -> None:
        super().__init__(config)
        hyperparameters = config.hyperparameters
        # No explicit crosses: the hidden layer learns the interactions.
        self.crosses = FeatureCrosses((), list(config.schema.field_values))
        self.width = -(-hyperparameters.hidden // BLOCK_LANES) * BLOCK_LANES
        self.embedding_count = 1 << max(hyperparameters.bits - (self.width - 1).bit_length(), 1)
        self.table_row_count = self.embedding_count + MAX_CLASSES + 1
        tables.check_available_memory(3 * 4 * self.table_row_count * self.width)
        self.params, self.initial_output_weights = _initialize_network(
            hyperparameters, self.loss, self.width
        )
        self._reset_tables()

    def _reset_tables(self) -> None:
        self.latest, self.average = self._allocate_table(), self._allocate_table()
        self.owners = tables.allocate_zero_pages(self.table_row_count, OWNER_DTYPE)
        self.owners["squares"][-1] = 1  # the row of zeros, for features without an embedding
        self.snapshot_count = 0
        self._prediction_weights: Array | None = None
        self._is_stale = True  # `_prediction_weights` lacks the latest updates
        self.resize_outputs(self.loss)

    def _allocate_table(self) -> Array:
        flat_table = tables.allocate_zero_pages(self.table_row_count * self.width, np.float32)
        return flat_table.reshape(-1, self.width)

    def resize_outputs(self, loss: Loss) -> None:
        super().resize_outputs(loss)
        squares = self.owners["squares"][self.embedding_count :]
        new_outputs = np.flatnonzero(squares[: loss.output_count] == 0)
        for table in (self.latest, self.average):
            table[self.embedding_count + new_outputs] = self.initial_output_weights[new_outputs]
        squares[new_outputs] = 0.1
        self._is_stale |= len(new_outputs) > 0

    def start_replay(self) -> None:
        """Reset the candidates with one vote, so that later epochs admit no single-row feature."""
        super().start_replay()
        candidates = np.flatnonzero((self.owners["lead"] == 1) & (self.owners["squares"] == 0))
        self.owners[candidates] = 0

    def _update(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None
    ) -> None:
        """Train on `batch`, taking snapshots at row indices independent of batch boundaries."""
        layers = Layers(
            self.latest.reshape(-1), self.average.reshape(-1), self.owners, self.embedding_count
        )
        params = self.params if self.is_replaying else self.params._replace(dropout=0.0)
        runner = KernelRunner(partial(run_network, layers, params), self.crosses, self.loss)
        predictions, first_row, start = [], self.row_count, 0
        self._is_stale = True
        while True:
            snapshot_row_count = FIRST_SNAPSHOT_ROW_COUNT * (self.snapshot_count + 1) ** 2
            stop = min(start + max(snapshot_row_count - self.row_count, 0), len(batch))
            predictions.append(
                runner.train(batch.take(slice(start, stop)), self.row_count, validator)
            )
            self.row_count += stop - start
            if self.row_count < snapshot_row_count:
                break
            self._write_average(self.average)
            self.snapshot_count, start = self.snapshot_count + 1, stop
        if validator:
            validator.record_batch(np.concatenate(predictions), batch, first_row)

    def apply_decay(self, factor: float) -> None:
        kernels.average_weights(self.average, self.latest, self.owners, 1 - factor, self.average)
        squares = self.owners["squares"]
        np.maximum(
            squares * np.float32(factor), np.minimum(squares, INITIAL_ACCUMULATOR), out=squares
        )
        self._is_stale = True

    def _write_average(self, out: Array) -> None:
        """Write the average of the snapshots and the latest weights to `out`."""
        latest_weight = AVERAGING_EXPONENT / (self.snapshot_count + AVERAGING_EXPONENT)
        kernels.average_weights(self.average, self.latest, self.owners, latest_weight, out)

    def get_predictor(self) -> NetworkPredictor:
        # The array is reused, because allocating it takes longer than a short epoch.
        if self._prediction_weights is None:
            self._prediction_weights = self._allocate_table()
        if self._is_stale:
            self._write_average(self._prediction_weights)
            kernels.prepare_for_prediction(
                self._prediction_weights, self.owners, self.embedding_count
            )
            self._is_stale = False
        return NetworkPredictor(
            weights=self._prediction_weights,
            owners=self.owners,
            embedding_count=self.embedding_count,
            params=self.params,
            crosses=self.crosses,
            loss=self.loss,
            counters=np.array([self.row_count, self.snapshot_count]),
            slot_count=1 << self.config.hyperparameters.bits,
        )

    def get_state(self) -> State:
        occupied_rows = tables.find_nonzero_slots(
            self.owners["lead"] | (self.owners["squares"] != 0)
        )
        trained_rows = occupied_rows[self.owners["squares"][occupied_rows] != 0]
        return select_owners(self.owners, occupied_rows, OWNER_DTYPE.names or ()) | {
            "latest": self.latest.take(trained_rows, axis=0),
            "average": self.average.take(trained_rows, axis=0),
            "counters": np.array([self.row_count, self.snapshot_count]),
        }

    def load_state(self, state: State) -> None:
        occupied_rows = validate_array(
            state, "claimed", np.uint32, (None,), below=self.table_row_count
        )
        if self.row_count:
            self._reset_tables()
        for field in SAVED_OWNER_FIELDS:
            values = validate_array(
                state, f"owner_{field}", OWNER_DTYPE[field], occupied_rows.shape
            )
            self.owners[field][occupied_rows] = values
        self.owners["update_count"][occupied_rows] = state.get(
            "owner_update_count", MIN_UPDATE_COUNT
        )
        counters = validate_array(state, "counters", np.int64, (2,))
        self.row_count, self.snapshot_count = np.abs(counters).tolist()
        trained_rows = occupied_rows[state["owner_squares"] != 0]
        self._is_stale = "weights" not in state
        if self._is_stale:  # from `get_state`
            shape = len(trained_rows), self.width
            self.latest[trained_rows] = validate_array(state, "latest", np.float32, shape)
            self.average[trained_rows] = validate_array(state, "average", np.float32, shape)
        else:
            weights = quantization.unpack(
                state, "weights", np.ones(len(trained_rows), np.int64), self.width
            )
            self._prediction_weights = self._allocate_table()
            for table in (self.latest, self.average, self._prediction_weights):
                table[trained_rows] = weights
