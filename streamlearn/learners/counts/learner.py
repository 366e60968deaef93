"""The learner and predictor of `--model counts`, for class counts and label means."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.dataset.batch import Batch
from streamlearn.learners.base import LearnerConfig, Predictor
from streamlearn.learners.counts import counts, means
from streamlearn.learners.counts.table import CountsTable
from streamlearn.learners.history import ProgressiveValidator
from streamlearn.learners.incremental import IncrementalLearner
from streamlearn.learners.tensors import State, Tensors, validate_array
from streamlearn.parsers import MAX_CLASSES
from streamlearn.runtime import tables
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.context import TrainingContext
from streamlearn.tasks.loss import Loss

GLOBAL_FIELDS = ("totals", "strengths", "dropped")  # of CountsTable, and their tensors' names


class CountingMethod(NamedTuple):
    """A table's slot fields and functions. Keys are uint64, of shape (row_count, key_count)."""

    slot_fields: dict[str, str]  # from a tensor's name to the field of CountsTable
    update: Callable[[CountsTable, Loss, Array, Array, Array, Array], Array]
    predict: Callable[[CountsTable, Loss, Array], Array]


CLASS_COUNTS = CountingMethod(
    {"prints": "fingerprints", "weights": "weights"}, counts.update_counts, counts.predict_classes
)
LABEL_MEANS = CountingMethod(
    CLASS_COUNTS.slot_fields | {"sums": "sums"}, means.update_means, means.predict_means
)


@dataclass(frozen=True, eq=False)
class CountsPredictor(Predictor):
    table: CountsTable
    method: CountingMethod
    loss: Loss
    row_count: int

    def predict(self, features: Features) -> Array:
        return self.method.predict(self.table, self.loss, features.hashes.view(np.uint64))

    def get_tensors(self) -> Tensors:
        slots, table = tables.find_nonzero_slots(self.table.fingerprints), self.table
        return {
            "slots": slots,
            **{
                name: tables.RowSelection(getattr(table, field), slots)
                for name, field in self.method.slot_fields.items()
            },
            **{name: getattr(table, name) for name in GLOBAL_FIELDS},
            "rows": np.array([self.row_count]),
        }

    def get_table_stats(self) -> dict[str, int]:
        fingerprints = self.table.fingerprints
        return {
            "slots": len(fingerprints),
            "used": int(np.count_nonzero(fingerprints)),
            "dropped": int(self.table.dropped[0]),
        }


class CountsLearner(IncrementalLearner):
    method: ClassVar[CountingMethod] = CLASS_COUNTS

    def __init__(self, config: LearnerConfig) -> None:
        super().__init__(config)
        slot_bytes = 8 * len(self.method.slot_fields)
        tables.check_available_memory(slot_bytes << config.hyperparameters.bits)
        self.table = self._allocate_table()

    def _allocate_table(self) -> CountsTable:
        slot_count = 1 << self.config.hyperparameters.bits
        return CountsTable(
            fingerprints=tables.allocate_zero_pages(slot_count, np.uint64),
            weights=tables.allocate_zero_pages(slot_count, np.float64),
            sums=tables.allocate_zero_pages(
                slot_count if "sums" in self.method.slot_fields else 1, np.float64
            ),
            totals=np.zeros(MAX_CLASSES),
            strengths=np.array([[2.0, 0.0]] * len(self.config.schema.keys)),
            dropped=np.zeros(1, np.int64),
        )

    def _update(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None
    ) -> None:
        row_slice = validator.select_rows(self.row_count) if validator else slice(0)
        validated_rows = np.arange(len(batch))[row_slice]
        keys = batch.features.hashes.view(np.uint64)
        predictions = self.method.update(
            self.table, self.loss, keys, batch.labels, batch.weights, validated_rows
        )
        if validator:
            validator.record_batch(predictions, batch, self.row_count)
        self.row_count += len(batch)

    def apply_decay(self, factor: float) -> None:
        for sums in (self.table.weights, self.table.sums, self.table.totals):
            sums *= factor

    def get_predictor(self) -> CountsPredictor:
        return CountsPredictor(self.table, self.method, self.loss, self.row_count)

    def load_state(self, state: State) -> None:
        if self.row_count:
            self.table = self._allocate_table()
        slots = validate_array(
            state, "slots", np.uint32, (None,), below=len(self.table.fingerprints)
        )
        for name, field in self.method.slot_fields.items():
            array = getattr(self.table, field)
            array[slots] = validate_array(state, name, array.dtype, (len(slots),))
        for name in GLOBAL_FIELDS:
            array = getattr(self.table, name)
            array[:] = validate_array(state, name, array.dtype, array.shape)
        self.row_count = int(validate_array(state, "rows", np.int64, (1,))[0])


class MeansLearner(CountsLearner):
    method = LABEL_MEANS
