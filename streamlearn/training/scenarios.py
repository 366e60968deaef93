"""Train a plan's scenarios, with splitters that are created from the stored rows."""

from contextlib import closing

import numpy as np

from streamlearn.dataset.dataset import Dataset, StoredDataset
from streamlearn.dataset.time_sorted_spool import TimeSortedSpool
from streamlearn.learners.base import FitResult, Learner
from streamlearn.runtime.arithmetic import Array
from streamlearn.training.ingestion import TrainingData
from streamlearn.validation.group_holdout import GroupHoldout
from streamlearn.validation.splitters import (
    MAX_LISTED_ENTITY_COUNT,
    CrossValidator,
    GroupKFold,
    KFold,
    ProgressiveValidation,
    ScenarioSplits,
    TimeSeriesSplit,
)

MAX_TIMESTAMP_COUNT = 200_000  # from which the blocks are cut


def fit_scenarios(learner: Learner, data: TrainingData, dataset: Dataset) -> FitResult:
    """Fit `learner` on `dataset` for each of `data.plan.scenarios`."""
    assert isinstance(dataset, StoredDataset)
    context = data.context
    if data.plan.is_multi_epoch:
        return learner.fit(dataset, _create_scenario_splits(data, dataset), context)
    from streamlearn.learners.scenarios.learner import ScenarioLearner

    assert isinstance(learner, ScenarioLearner)
    if data.plan.scenarios[0] == "group":
        holdout = GroupHoldout(GroupKFold(context.seed + 1, uses_entities=True), context.seed + 2)
        return learner.fit_long_dataset(dataset, dataset, holdout, context)
    assert data.spool.directory
    with closing(TimeSortedSpool(data.spool.directory, _sample_timestamps(dataset))) as spool:
        context.progress.start_stage("sorting by time", dataset.row_count)
        for batch in dataset.iter_batches(0, context.thread_count):  # which shuffles each block
            spool.add(batch)
            context.progress.advance(len(batch))
            if context.should_stop():
                break
        splitter = ProgressiveValidation(KFold(context.seed + 1))
        return learner.fit_long_dataset(dataset, spool.finalize(), splitter, context)


def _create_scenario_splits(data: TrainingData, dataset: StoredDataset) -> ScenarioSplits:
    """Return a cross-validator of `dataset` for each of `data.plan.scenarios`."""
    splitters: dict[str, CrossValidator] = {}
    for name in data.plan.scenarios:
        if name == "time":
            splitters[name] = TimeSeriesSplit.from_timestamps(_sample_timestamps(dataset))
        elif name == "group":
            splitters[name] = _create_group_splitter(dataset, data.context.seed + 1)
        else:
            splitters[name] = data.create_cross_validator()
    return ScenarioSplits(splitters)


def _sample_timestamps(dataset: StoredDataset) -> Array:
    stride, timestamps = dataset.row_count // MAX_TIMESTAMP_COUNT + 1, []
    for batch in dataset.iter_unshuffled():
        assert batch.timestamps is not None and batch.row_ids is not None
        timestamps.append(batch.timestamps[batch.row_ids % stride == 0])
    return np.concatenate(timestamps)


def _create_group_splitter(dataset: StoredDataset, seed: int) -> GroupKFold:
    entity_ids = np.empty(0, np.uint64)
    for batch in dataset.iter_unshuffled():
        assert batch.group_ids is not None
        entity_ids = np.union1d(entity_ids, batch.group_ids)
        if len(entity_ids) > MAX_LISTED_ENTITY_COUNT:
            return GroupKFold(seed, uses_entities=True)
    return GroupKFold(seed, uses_entities=True, entity_ids=tuple(entity_ids.tolist()))
