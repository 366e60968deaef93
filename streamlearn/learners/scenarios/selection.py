"""Validate a trend and recency weights on later blocks, with a small linear model as the probe."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import StoredDataset
from streamlearn.dataset.spool import Spool
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.linear import LinearSpec
from streamlearn.learners.scenarios.routing import TimeFeature
from streamlearn.learners.scenarios.trend import Trend
from streamlearn.runtime.arithmetic import hash_to_uniform
from streamlearn.runtime.context import TrainingContext
from streamlearn.validation.splitters import HALF_LIVES, TimeSeriesSplit

MAX_PROBE_ROW_COUNT, MAX_PROBE_FEATURE_COUNT = 50_000, 2_000_000
MAX_PROBE_BITS = 20
PROBE_UPDATE_COUNT, MAX_PROBE_EPOCH_COUNT = 10_000, 5  # a small sample gets several epochs
# The fractions of the loss that each must remove. A wrong trend costs more with every later row.
MIN_TREND_GAIN, MIN_RECENCY_GAIN = 0.05, 0.002
NOISE_ROW_COUNT = 25  # a gain of the loss of this many sampled rows may be chance


def select_trend_and_recency(
    dataset: StoredDataset,
    splitter: TimeSeriesSplit,
    config: LearnerConfig,
    context: TrainingContext,
) -> tuple[Trend | None, TimeSeriesSplit]:
    """Return the trend, if any, and `splitter` with the best half-life."""
    sample, loss = _sample_rows(dataset, config), config.loss
    hyperparameters = config.hyperparameters
    bits = min(hyperparameters.linear_bits, MAX_PROBE_BITS)
    config = replace(config, hyperparameters=replace(hyperparameters, linear_bits=bits))
    context = context.copy_without_progress()
    best_loss, trend = _cross_validate(sample, splitter, config, context), None

    if loss.supports_offsets and (time := TimeFeature.from_schema(config.schema)):
        blocks = splitter.assign_blocks(sample)
        is_early = splitter.assign_folds(sample) >= splitter.count_validation_folds(len(sample))
        early_trend = Trend.fit(time, sample.filter(is_early), blocks[is_early], loss)
        trend_loss = _cross_validate(early_trend.remove(sample, loss), splitter, config, context)
        if trend_loss < best_loss * (1 - MIN_TREND_GAIN):
            trend = Trend.fit(time, sample, blocks, loss)
            sample = trend.remove(sample, loss)
            best_loss = _cross_validate(sample, splitter, config, context)

    for half_life in HALF_LIVES:
        candidate = replace(splitter, half_life=half_life)
        candidate_loss = _cross_validate(sample, candidate, config, context)
        if not candidate_loss < best_loss * (1 - MIN_RECENCY_GAIN - NOISE_ROW_COUNT / len(sample)):
            break
        splitter, best_loss = candidate, candidate_loss
    return trend, splitter


def _sample_rows(dataset: StoredDataset, config: LearnerConfig) -> Batch:
    row_cost = config.hyperparameters.features_per_row * config.loss.output_count**0.5
    row_count = np.clip(MAX_PROBE_FEATURE_COUNT / row_cost, 1000, MAX_PROBE_ROW_COUNT)
    batches = []
    for batch in dataset.iter_unshuffled():
        assert batch.row_ids is not None
        draws = hash_to_uniform(batch.row_ids, config.hyperparameters.seed)
        batches.append(batch.filter(draws < row_count / dataset.row_count))
    return Batch.concat(batches)


def _cross_validate(
    rows: Batch, splitter: TimeSeriesSplit, config: LearnerConfig, context: TrainingContext
) -> float:
    """Return the probe's total loss over the validation folds of `rows`."""
    dataset = Spool.from_batch(rows, is_shuffled=True, seed=config.hyperparameters.seed)
    epoch_count = min(PROBE_UPDATE_COUNT // len(rows) + 1, MAX_PROBE_EPOCH_COUNT)
    total_loss = 0.0
    for training_data, validation_data in splitter.split(dataset):
        with closing(LinearSpec().create_learner(config)) as learner:
            for epoch in range(epoch_count):
                for batch in training_data.iter_batches(epoch, thread_count=1):
                    learner.partial_fit(batch, context)
            learner.flush(context)
            batches = map(learner.get_predictor().predict_batch, validation_data.iter_batches())
            total_loss += sum(config.loss.compute_total(*batch) for batch in batches)
    return total_loss
