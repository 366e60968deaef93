"""Run the kernel of the compiled linear model or of the network over a batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.dataset.batch import Batch
from streamlearn.learners.history import ProgressiveValidator
from streamlearn.learners.kernel_batch import KernelBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.crosses import FeatureCrosses
from streamlearn.tasks.loss import Loss

NO_VALIDATION_INTERVAL = 1 << 62  # larger than any row count


class KernelRunner(NamedTuple):
    """Calls `run_kernel` once per chunk of rows, which bounds the expansion of token crosses."""

    run_kernel: Callable[[KernelBatch], None]
    crosses: FeatureCrosses
    loss: Loss

    def predict(self, features: Features) -> Array:
        chunks = self.crosses.iter_token_crossed_chunks(features)
        return _concat([self._run(chunk, None, first_row=0, interval=1) for _, chunk in chunks])

    def train(self, batch: Batch, first_row: int, validator: ProgressiveValidator | None) -> Array:
        """Train on `batch`, and return the pre-update predictions for the rows of `validator`."""
        interval = validator.interval if validator else NO_VALIDATION_INTERVAL
        predictions = []
        for rows, chunk in self.crosses.iter_token_crossed_chunks(batch.features):
            targets = batch.labels[rows], batch.weights[rows]
            predictions.append(self._run(chunk, targets, first_row, interval))
            first_row += chunk.row_count
        return _concat(predictions)

    def _run(
        self, features: Features, targets: tuple[Array, Array] | None, first_row: int, interval: int
    ) -> Array:
        batch = KernelBatch.from_features(
            features, self.crosses, self.loss, targets, first_row, interval
        )
        self.run_kernel(batch)
        return batch.predictions


def _concat(arrays: list[Array]) -> Array:
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
