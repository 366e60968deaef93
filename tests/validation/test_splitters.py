"""Splits are disjoint and reproducible, and respect group IDs and timestamps."""

from contextlib import closing

import numpy as np
import pytest

from streamlearn.columns.features import Features
from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import StreamingDataset
from streamlearn.dataset.spool import Spool
from streamlearn.errors import DataError
from streamlearn.validation.holdout import HoldoutSpec
from streamlearn.validation.splitters import (
    FOLD_COUNT,
    GroupKFold,
    Holdout,
    KFold,
    ProgressiveValidation,
    TimeSeriesSplit,
)

ROW_COUNT = 1000
ALL_ROW_IDS = list(range(ROW_COUNT))


@pytest.fixture
def batch():
    """Return rows in 200 groups, with equal features per group and unsorted timestamps."""
    rng = np.random.default_rng(0)
    group_ids = rng.integers(200, size=ROW_COUNT, dtype=np.uint64)
    return Batch(
        Features.from_dense(group_ids[:, None].astype(np.uint32)),
        labels=np.zeros(ROW_COUNT, np.int32),
        weights=np.ones(ROW_COUNT, np.float32),
        row_ids=np.arange(ROW_COUNT),
        timestamps=rng.permutation(ROW_COUNT).astype(np.float64),
        group_ids=group_ids,
    )


def read_row_ids(batches):
    return sorted(row_id for batch in batches for row_id in batch.row_ids.tolist())


def list_splits(splitter, batch):
    """Return the sorted training and validation row IDs of each split."""
    return [
        (read_row_ids(training.iter_batches()), read_row_ids(validation.iter_batches()))
        for training, validation in splitter.split(Spool.from_batch(batch, is_shuffled=True))
    ]


@pytest.mark.parametrize("splitter_type", [KFold, GroupKFold])
def test_folds_are_disjoint_and_cover_all_rows(splitter_type, batch):
    splits = list_splits(splitter_type(), batch)
    assert len(splits) == FOLD_COUNT
    assert all(sorted(training + validation) == ALL_ROW_IDS for training, validation in splits)
    assert sorted(row_id for _, validation in splits for row_id in validation) == ALL_ROW_IDS


@pytest.mark.parametrize("splitter_type", [KFold, GroupKFold])
def test_folds_depend_on_seed_and_not_on_row_order(splitter_type, batch):
    folds = splitter_type(seed=1).assign_folds(batch)
    indices = np.random.default_rng(1).permutation(ROW_COUNT)[:333]
    assert (splitter_type(seed=1).assign_folds(batch.take(indices)) == folds[indices]).all()
    assert (splitter_type(seed=2).assign_folds(batch) != folds).mean() > 0.5


def test_k_fold_has_equal_folds(batch):
    assert np.bincount(KFold().assign_folds(batch)).tolist() == [100] * FOLD_COUNT


def test_group_k_fold_keeps_groups_together(batch):
    for training, validation in list_splits(GroupKFold(), batch):
        assert validation
        assert set(batch.group_ids[training]).isdisjoint(batch.group_ids[validation])


def test_partitions_keep_groups_together(batch):
    partitions = KFold().partition_groups(batch.group_ids, partition_count=4, seed=0)
    assert set(partitions) == {0, 1, 2, 3}
    assert len(set(zip(batch.group_ids, partitions, strict=True))) == len(set(batch.group_ids))


def test_time_series_split_trains_only_on_earlier_rows(batch):
    splits = list_splits(TimeSeriesSplit(boundaries=(50, 100, 150, 200, 300, 400, 700, 900)), batch)
    blocks = [(900, 1000), (700, 900), (400, 700)]  # the last third
    for (training, validation), (start, stop) in zip(splits, blocks, strict=True):
        assert sorted(batch.timestamps[training]) == list(range(start))
        assert sorted(batch.timestamps[validation]) == list(range(start, stop))


@pytest.mark.parametrize(
    ("row_count", "expected"), [(50, 10), (2000, 10), (2001, 5), (10_000, 2), (20_000, 1)]
)
def test_larger_datasets_validate_fewer_folds(row_count, expected):
    assert KFold().count_validation_folds(row_count) == expected


def test_cross_validation_rejects_a_stream(batch):
    with pytest.raises(TypeError, match="expected a StoredDataset"):
        next(KFold().split(StreamingDataset([batch])))


def test_progressive_validation_has_no_split(batch):
    assert list_splits(ProgressiveValidation(), batch) == []
    assert not ProgressiveValidation().supports_early_stopping()


def test_holdout_has_one_split(batch):
    splitter = Holdout(Spool.from_batch(batch.take(slice(900, None))), lambda: True)
    assert list_splits(splitter, batch.take(slice(900))) == [(ALL_ROW_IDS[:900], ALL_ROW_IDS[900:])]


def test_empty_holdout_is_an_error(batch):
    with pytest.raises(DataError, match="no row was held out"):
        list_splits(Holdout(Spool(directory=None), lambda: True), batch)


def split_stream(spec, batch, batch_count=1, groups_duplicates=False):
    """Return the training and validation row IDs. The mask of "where" selects every third row."""
    batches = map(batch.take, np.array_split(np.arange(ROW_COUNT), batch_count))
    masked_batches = ((rows, rows.row_ids % 3 == 0) for rows in batches)
    with closing(Spool(directory=None)) as validation:
        training = read_row_ids(spec.split_stream(masked_batches, validation, groups_duplicates))
        return training, read_row_ids(validation.iter_batches())


@pytest.mark.parametrize("holdout_type", ["random", "last", "where"])
def test_stream_holdout_is_disjoint_and_independent_of_batches(holdout_type, batch):
    spec = HoldoutSpec(holdout_type, fraction=0.2)
    training, validation = split_stream(spec, batch)
    assert sorted(training + validation) == ALL_ROW_IDS
    assert split_stream(spec, batch, batch_count=7) == (training, validation)
    if holdout_type == "random":
        assert 160 < len(validation) < 240
    else:
        assert validation == (ALL_ROW_IDS[800:] if holdout_type == "last" else ALL_ROW_IDS[::3])


def test_random_holdout_keeps_duplicates_together(batch):
    spec = HoldoutSpec("random", fraction=0.2)
    training, validation = split_stream(spec, batch, groups_duplicates=True)
    assert validation and set(batch.group_ids[training]).isdisjoint(batch.group_ids[validation])


def test_random_holdout_takes_whole_blocks(batch):
    _, validation = split_stream(HoldoutSpec("random", fraction=0.2, block_row_count=10), batch)
    assert set(np.bincount(np.array(validation) // 10)) == {0, 10}


def test_equal_timestamps_share_a_block():
    timestamps = np.repeat([0.0, 1, 2, 3, 4], [500, 5, 5, 5, 485])
    assert TimeSeriesSplit.from_timestamps(timestamps).boundaries == (1, 2, 3, 4)


def test_recency_weights_apply_to_training_rows_alone(batch):
    splitter = TimeSeriesSplit(boundaries=(250, 500, 750), half_life=1)
    training, validation = next(splitter.split(Spool.from_batch(batch)))
    rows = Batch.concat(list(training.iter_batches()))
    expected = 2.0 ** (rows.timestamps // 250) * 3 / 7
    np.testing.assert_allclose(rows.weights, expected, rtol=1e-6)
    assert all((held_out.weights == 1).all() for held_out in validation.iter_batches())
