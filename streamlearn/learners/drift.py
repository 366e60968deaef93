"""Concept drift detection for a time-ordered stream, and decay of lagging learners.

The rows are divided into segments, which grow with the row count. Each segment's sample is compared
with a sample from one or two row-count doublings earlier. A predictor lags if its residuals on the
recent rows correlate with the shift of the data between the samples. Underfitting alone does not
pass this test, since it affects both samples alike, and nor does overfitting.

The test uses the predictor that would be saved, and not the progressive predictions: the network
makes those with its latest weights, but saves their average, which lags far more.
"""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.learners.base import LearnerConfig, Predictor
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema import inference_sample
from streamlearn.tasks.loss import Loss

SEGMENTS_PER_DOUBLING = 8
MIN_SAMPLE_ROW_COUNT, MAX_SAMPLE_ROW_COUNT = 256, 4096
MAX_SAMPLE_FEATURE_COUNT = 1 << 16
BUCKET_COUNT = 1024  # into which the primary features are hashed
MAX_FIELD_COUNT, MAX_OUTPUT_COUNT = 64, 8  # beyond these, only the intercepts are tested
MIN_Z_SCORE = 3.0
MIN_RELATIVE_LAG = 0.005  # as a fraction of the residuals' variance
DECAY_FACTOR = 0.7  # at every segment, it raises a stationary loss by 0.1% to 1.3%
MAX_DECAY_COUNT = 6  # after one segment
MIN_RELATIVE_GAIN = 0.002  # of the loss, for a decay to be repeated


class DecayingLearner(Protocol):
    """The part of an `IncrementalLearner` that drift adaptation requires."""

    config: LearnerConfig
    loss: Loss

    @property
    def members(self) -> Mapping[str, "DecayingLearner"]: ...

    @property
    def benefits_from_decay(self) -> bool: ...

    def get_predictor(self) -> Predictor: ...

    def apply_decay(self, factor: float) -> None: ...


class DriftFollower:
    """Samples the rows that `learner` trains on, and decays its members that lag under drift."""

    def __init__(self, learner: DecayingLearner) -> None:
        self._learner, schema = learner, learner.config.schema
        self._field_count = min(schema.layout.field_count, MAX_FIELD_COUNT)
        sample_size = MAX_SAMPLE_FEATURE_COUNT / schema.features_per_row
        self._sample_size = int(np.clip(sample_size, MIN_SAMPLE_ROW_COUNT, MAX_SAMPLE_ROW_COUNT))
        # Any long input has this many rows. Earlier rows would be outweighed by them anyway.
        min_row_count = inference_sample.INFERENCE_SAMPLE_CELL_COUNT // len(schema.columns)
        self._segment_start = 1 << max(min_row_count, 2 * MAX_SAMPLE_ROW_COUNT).bit_length() - 1
        self._row_count = 0
        self._fragments: list[Batch] = []
        self._old_samples: list[Batch] = []  # from the starts of the last two doublings

    @property
    def segment_end(self) -> int:
        """The row count at which the segment ends. A batch passed to `add` must end there."""
        return self._segment_start + self._segment_length

    @property
    def _segment_length(self) -> int:
        return (1 << self._segment_start.bit_length() - 1) // SEGMENTS_PER_DOUBLING

    def add(self, batch: Batch) -> None:
        """Sample `batch`, which the learner has just trained on, and test a complete segment."""
        offset, self._row_count = (
            self._row_count - self._segment_start,
            self._row_count + len(batch),
        )
        stride = -(-self._segment_length // self._sample_size)
        first_row = -offset % stride if offset > 0 else -offset
        if first_row < len(batch):
            self._fragments.append(batch.take(np.arange(first_row, len(batch), stride)))
        if self._row_count < self.segment_end:
            return
        sample, self._fragments = Batch.concat(self._fragments), []
        has_drift = bool(self._old_samples) and self._has_drift(self._old_samples[0], sample)
        if has_drift:
            self._decay_lagging_members(self._old_samples[0], sample)
        if self._segment_start.bit_count() == 1:
            self._old_samples = [*self._old_samples[-1:], sample]
        self._segment_start = self._row_count
        # Without drift, every second segment is skipped, which halves the cost.
        if not has_drift and self._segment_start // self._segment_length % 2:
            self._segment_start += self._segment_length

    def _has_drift(self, old: Batch, recent: Batch) -> bool:
        """Return whether a constant baseline's residuals show drift from `old` to `recent`.

        The baseline lags under any drift, and requires no predictions from the learner.
        """
        residuals = _compute_constant_residuals(self._learner.loss, old, recent)
        return self._has_lag(old, recent, *residuals)

    def _decay_lagging_members(self, old: Batch, recent: Batch) -> None:
        loss = self._learner.loss
        for member in self._learner.members.values() or [self._learner]:
            if not member.benefits_from_decay:
                continue
            predictor = member.get_predictor()
            old_values, recent_values = (
                predictor.predict_batch(old),
                predictor.predict_batch(recent),
            )
            old_residuals, recent_residuals = (
                loss.compute_gradients(values.predictions, values.labels)
                for values in (old_values, recent_values)
            )
            if self._has_lag(old, recent, old_residuals, recent_residuals):
                _decay_while_loss_falls(member, recent, loss.compute_total(*recent_values))

    def _has_lag(
        self, old: Batch, recent: Batch, old_residuals: Array, recent_residuals: Array
    ) -> bool:
        buckets = [batch.features.hashes[:, : self._field_count] for batch in (old, recent)]
        old_values = _weight_residuals(old_residuals, old.weights)
        recent_values = _weight_residuals(recent_residuals, recent.weights)
        return has_lag(old_values, recent_values, *buckets)


def _compute_constant_residuals(loss: Loss, old: Batch, recent: Batch) -> tuple[Array, Array]:
    old_targets, recent_targets = (
        loss.compute_targets(old.labels),
        loss.compute_targets(recent.labels),
    )
    mean = _weight_residuals(old_targets, old.weights).mean(axis=0)
    return mean - old_targets, mean - recent_targets


def _weight_residuals(residuals: Array, weights: Array) -> Array:
    return residuals * (weights / (weights.mean(dtype=np.float64) or 1))[:, None]


def _decay_while_loss_falls(learner: DecayingLearner, rows: Batch, total_loss: float) -> None:
    """Decay `learner`, and repeat while each decay immediately lowers `total_loss` on `rows`.

    Only a learner that averages its weights improves immediately. Other learners improve through
    later updates.
    """
    for _ in range(MAX_DECAY_COUNT):
        learner.apply_decay(DECAY_FACTOR)
        previous_loss = total_loss
        total_loss = learner.loss.compute_total(*learner.get_predictor().predict_batch(rows))
        if previous_loss - total_loss <= MIN_RELATIVE_GAIN * abs(total_loss):
            return


def has_lag(old: Array, recent: Array, old_hashes: Array, recent_hashes: Array) -> bool:
    """Return whether the `recent` residuals correlate with their change from the `old` residuals.

    The mean residual in the last half of `recent` is multiplied by the change from `old` to the
    first half: overall, and for each bucket of features. The factors have independent noise.

    Args:
        old, recent: Residuals of shape (row_count, output_count), in time order.
        old_hashes, recent_hashes: The rows' features, uint32 of shape (row_count, field_count).
    """
    middle = len(recent) // 2
    parts = old, recent[:middle], recent[middle:]
    means = np.array([part.mean(axis=0) for part in parts])
    variances = np.mean([np.square(part).mean(axis=0) for part in parts], axis=0)
    variances -= np.square(means).mean(axis=0)
    min_lag = MIN_RELATIVE_LAG * variances.sum()
    counts = np.array([[len(part)] for part in parts])
    lag, standard_error = _measure_lag(means, counts, variances)
    if lag > max(min_lag, MIN_Z_SCORE * standard_error):
        return True

    part_hashes = old_hashes, recent_hashes[:middle], recent_hashes[middle:]
    outputs = np.argsort(-variances, kind="stable")[:MAX_OUTPUT_COUNT]
    bucket_counts, bucket_means = zip(
        *(
            _average_by_bucket((part - mean)[:, outputs], hashes)
            for part, mean, hashes in zip(parts, means, part_hashes, strict=True)
        ),
        strict=True,
    )
    is_used = np.min(bucket_counts, axis=0) > 0
    counts, means = np.array(bucket_counts)[:, is_used], np.array(bucket_means)[:, is_used]
    lag, standard_error = _measure_lag(means, counts[:, :, None], variances[outputs], len(parts[2]))
    return bool(lag > max(min_lag, MIN_Z_SCORE * standard_error))


def _measure_lag(
    means: Array, counts: Array, variances: Array, row_count: int | None = None
) -> tuple[float, float]:
    """Return the residual variance that lag explains, and its standard error.

    The first axis of `means` and `counts` has the old rows and the two halves of the recent rows.
    `row_count` is the number of rows in the last half, if different from `counts[2]`.
    """
    old_mean, middle_mean, last_mean = means
    old_count, middle_count, last_count = counts
    fractions = last_count / (row_count or last_count)
    changes = middle_mean - old_mean
    lags = fractions * last_mean * changes
    factors = changes**2 / last_count + last_mean**2 * (1 / middle_count + 1 / old_count)
    return float(lags.sum()), float(np.sqrt((fractions**2 * variances * factors).sum()))


def _average_by_bucket(values: Array, hashes: Array) -> tuple[Array, Array]:
    """Return each bucket's feature count, and its mean `values`: (BUCKET_COUNT, output_count)."""
    buckets = (hashes.ravel() % BUCKET_COUNT).astype(np.intp)
    counts = np.bincount(buckets, minlength=BUCKET_COUNT)
    sums = [
        np.bincount(buckets, np.repeat(column, hashes.shape[1]), BUCKET_COUNT)
        for column in values.T
    ]
    return counts, np.transpose(sums) / np.maximum(counts, 1)[:, None]
