"""Test target encodings from earlier time blocks against a row-wise reference implementation."""

import numpy as np
import pytest

from streamlearn.learners.trees.predictor import InputSelector
from streamlearn.learners.trees.temporal.encoding import TemporalEncoderBuilder
from streamlearn.learners.trees.temporal.history import BlockedTargets
from streamlearn.learners.trees.window import Window
from streamlearn.tasks.regression.losses import SquaredLoss

BLOCK_STARTS = np.arange(0, 601, 50)


def generate_targets(seed, anticipates_recurrence=False):
    rng = np.random.default_rng(seed)
    targets = rng.normal(size=(600, 2)).astype(np.float32)
    weights = rng.choice([0, 0.5, 1, 3], 600).astype(np.float32)
    group_indices = rng.integers(0, 40, 600).astype(np.int32)
    return BlockedTargets(
        targets, weights, weights, BLOCK_STARTS, 8, anticipates_recurrence
    ), group_indices


def compute_reference_history(blocked, group_indices, decay, min_row_count):
    blocks = np.arange(600) // 50
    history = np.zeros((600, 4))
    for row in range(600):
        is_source = (group_indices == group_indices[row]) & (blocks < blocks[row])
        rows = np.flatnonzero(is_source & (blocked.weights > 0))
        if len(rows) >= min_row_count:
            active_blocks = np.unique(blocks[rows])
            ages = len(active_blocks) - 1 - active_blocks.searchsorted(blocks[rows])
            weights = blocked.weights[rows] * decay**ages
            history[row] = weights.sum(), *(weights @ blocked.targets[rows]), len(rows)
    return history


@pytest.mark.parametrize("decay", [1.0, 0.5])
@pytest.mark.parametrize("anticipates_recurrence", [False, True])
def test_history_matches_reference(decay, anticipates_recurrence):
    blocked, group_indices = generate_targets(0, anticipates_recurrence)
    history = blocked.compute_history(group_indices, 40, decay)[0]
    expected = compute_reference_history(blocked, group_indices, decay, 2 - anticipates_recurrence)
    np.testing.assert_allclose(history, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_changing_a_label_changes_only_later_blocks(seed):
    blocked, group_indices = generate_targets(seed)
    row = np.random.default_rng(seed).choice(np.flatnonzero(blocked.weights[:400]))
    original = blocked.compute_history(group_indices, 40, 0.5)[0]
    blocked.targets[row] += 100
    is_changed = (blocked.compute_history(group_indices, 40, 0.5)[0] != original).any(axis=1)
    block_end = BLOCK_STARTS[row // 50 + 1]
    assert not is_changed[:block_end].any()
    assert set(group_indices[is_changed]) == {group_indices[row]}


def create_sales_window(week_count, seed=0):
    """Return `week_count` weeks of sales for 30 shops, with per-shop mean and seasonality."""
    rng = np.random.default_rng(seed)
    weeks, shops = np.divmod(np.arange(30 * week_count), 30)
    labels = rng.normal(size=30)[shops] + 0.5 * rng.normal(size=(30, 52))[shops, weeks % 52]
    labels = (labels + rng.normal(0, 0.05, len(labels))).astype(np.float32)
    numeric_features = np.column_stack([weeks, weeks % 52]).astype(np.float32)
    categories, weights = shops[:, None].astype(np.uint32), np.ones(len(labels), np.float32)
    loss = SquaredLoss(1, np.array([100], np.float32))
    no_groups = np.empty((len(labels), 0), np.uint64)
    return Window(numeric_features, categories, labels, weights, no_groups, loss)


def build_encoder(window):
    block_starts = np.arange(13) * (len(window) // 30) // 12 * 30
    builder = TemporalEncoderBuilder(window, block_starts, first_validation_block=8)
    builder.build(InputSelector(np.arange(1), text_count=1, numeric_count=2), thread_count=1)
    return builder


def measure_offset_error(encoder, window):
    columns = encoder.transform(window.numeric_features, window.categories)
    offsets = columns[encoder.sum_columns.start, : len(window)]
    return np.sqrt(np.mean(np.square(offsets - window.labels)))


def test_stages_find_each_shops_season():
    window = create_sales_window(176)
    encoder = build_encoder(window.take(slice(30 * 156))).encoder
    stages = [set(key[key >= 0]) for key in encoder.key_columns[1:]]
    assert {0, 2} in stages
    assert not any(1 in stage for stage in stages)  # the week's number never recurs
    assert measure_offset_error(encoder, window.take(slice(30 * 156, None))) < 0.2


def test_validation_does_not_rely_on_entries_that_the_model_drops():
    window = create_sales_window(90)
    training_rows = window.take(slice(30 * 72))
    builder = build_encoder(training_rows)
    residuals = (builder.row_means[-1][:, 0] - training_rows.labels)[30 * 48 :]
    later_error = measure_offset_error(builder.encoder, window.take(slice(30 * 72, None)))
    assert later_error == pytest.approx(np.sqrt(np.mean(residuals**2)), rel=0.15)


def test_update_moves_the_level_towards_new_rows():
    window = create_sales_window(176)
    encoder = build_encoder(window.take(slice(30 * 156))).encoder
    new_rows, later_rows = (
        window.take(slice(30 * 156, 30 * 166)),
        window.take(slice(30 * 166, None)),
    )
    new_rows.labels += 2
    later_rows.labels += 2
    error = measure_offset_error(encoder, later_rows)
    encoder.update_statistics(new_rows)
    assert measure_offset_error(encoder, later_rows) < error - 0.05
