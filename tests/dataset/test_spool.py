"""The spool returns the rows that were added."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from streamlearn.columns.features import Features
from streamlearn.dataset import spool
from streamlearn.dataset.batch import Batch
from streamlearn.learners.vowpal_wabbit.text import Lines

ROW_COUNT = 3000


def create_hashed_features(rng):
    counts = rng.integers(0, 4, (ROW_COUNT, 2), np.int32)
    return Features(
        rng.integers(0, 2**32, (ROW_COUNT, 5), np.uint32),
        rng.random((ROW_COUNT, 2), np.float32),
        counts,
        rng.integers(0, 2**32, counts.sum(), np.uint32),
        rng.random(counts.sum(), np.float32),
        np.empty((ROW_COUNT, 0), np.float32),
    )


def create_vw_lines(rng):
    return Lines(pa.array(["é" * size for size in rng.integers(0, 30, ROW_COUNT)]))


def convert_to_lists(batch):
    row_arrays = {name: array.tolist() for name, array in batch.get_row_arrays().items()}
    return row_arrays, [array.tolist() for array in batch.features]


def read_through_spool(batch, is_shuffled, batch_count, thread_count):
    with closing(spool.Spool(".", is_shuffled)) as dataset:
        for row_indices in np.array_split(np.arange(ROW_COUNT), batch_count):
            dataset.add(batch.take(slice(row_indices[0], row_indices[-1] + 1)))
        return Batch.concat(list(dataset.iter_batches(thread_count=thread_count)))


@pytest.mark.parametrize("create_features", [create_hashed_features, create_vw_lines])
@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("group_ids", [None, np.arange(ROW_COUNT, dtype=np.uint64)])
def test_rows_round_trip_for_any_batch_size(create_features, is_shuffled, group_ids, monkeypatch):
    monkeypatch.setattr(spool, "CHUNK_BYTES", 10_000)  # fewer rows than segments, so some are empty
    rng = np.random.default_rng(0)
    labels, weights = np.arange(ROW_COUNT, dtype=np.int32), rng.random(ROW_COUNT, np.float32)
    expected = Batch(create_features(rng), labels, weights, group_ids=group_ids)
    actual = read_through_spool(expected, is_shuffled, batch_count=1, thread_count=1)
    assert (actual.labels == labels).all() != is_shuffled
    assert convert_to_lists(actual.take(np.argsort(actual.labels))) == convert_to_lists(expected)
    assert convert_to_lists(
        read_through_spool(expected, is_shuffled, batch_count=37, thread_count=3)
    ) == convert_to_lists(actual)
