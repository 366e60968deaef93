"""Test the selection of the epoch count from validation losses."""

import pytest

from streamlearn.validation.early_stopping import EarlyStopping, find_best_epoch_count


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([0.5], 1),
        ([0.5, 0.4, 0.3], 3),
        ([0.5, 0.4, 0.45], 2),
        ([0.5, 0.6, 0.4], 3),
        ([1.0, 0.9998], 1),  # within the tolerance
        ([1.0, 0.9998, 0.9996], 3),  # small improvements accumulate
        ([0.5, float("nan")], 1),
    ],
)
def test_best_epoch_count(losses, expected):
    assert find_best_epoch_count(losses) == expected


@pytest.mark.parametrize(
    ("losses", "expected_epoch_count"),
    [([9, 8, 7, 6, 5, 4, 3], 6), ([9, 9, 9, 1], 3), ([9, 10, 8, 10, 10, 1], 5)],
)
def test_training_stops_at_limit_or_without_improvement(losses, expected_epoch_count):
    early_stopping = EarlyStopping(max_epoch_count=6, early_stopping_rounds=2)
    for loss in losses:
        early_stopping.losses.append(loss)
        if early_stopping.should_stop():
            break
    assert len(early_stopping.losses) == expected_epoch_count
