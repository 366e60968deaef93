"""Table-driven tests of `create_training_plan`, and the retry limit."""

import io
import logging
from contextlib import closing
from dataclasses import replace

import pytest
from helpers import format_csv, generate_clicks, write_csv

from streamlearn.dataset.label_order import SortedInputError
from streamlearn.errors import DataError
from streamlearn.io.replay import ReplayableSource
from streamlearn.options import FitOptions
from streamlearn.runtime.context import TrainingContext
from streamlearn.training.driver import run_with_retries
from streamlearn.training.job import create_job
from streamlearn.training.planner import (
    DataProfile,
    Retry,
    RetryReason,
    TrainingPlan,
    adapt_plan_to_stored_rows,
    create_training_plan,
    create_tuning_plan,
)
from streamlearn.validation.holdout import HoldoutSpec

PROFILES = {
    "tiny": DataProfile(49, fits_in_sample=True),
    "in memory": DataProfile(50, fits_in_sample=True),
    "small": DataProfile(500_000, is_small=True),
    "large": DataProfile(500_000),
    "sorted": DataProfile(500_000, is_sorted=True),
}
HOLDOUT = HoldoutSpec("last", fraction=0.1)

STREAMED = TrainingPlan(checks_order=True)
IN_ORDER = TrainingPlan()
SHUFFLED = TrainingPlan(shuffles=True)
MULTI_EPOCH = replace(SHUFFLED, is_multi_epoch=True)
IN_MEMORY = replace(MULTI_EPOCH, in_memory=True)
EARLY_STOPPED = {"max_epoch_count": 40, "selects_epoch_count": True, "caches_stream": True}
CROSS_VALIDATED = EARLY_STOPPED | {"cross_validates": True}


def replace_epoch_count(plan, epoch_count):
    return replace(plan, max_epoch_count=epoch_count, caches_stream=True)


def create_plan(profile_name, options, **arguments):
    return create_training_plan(PROFILES[profile_name], FitOptions.parse(options), **arguments)


PLAN_TABLE = [
    ("tiny", {}, replace_epoch_count(IN_MEMORY, 10)),
    ("tiny", {"holdout": "last:10%"}, replace(IN_MEMORY, **EARLY_STOPPED, holdout=HOLDOUT)),
    ("in memory", {}, replace(IN_MEMORY, **CROSS_VALIDATED)),
    ("in memory", {"passes": 1}, IN_MEMORY),
    ("in memory", {"passes": 40}, replace_epoch_count(IN_MEMORY, 40)),
    ("in memory", {"shuffle": "never"}, replace(IN_MEMORY, **CROSS_VALIDATED, shuffles=False)),
    ("in memory", {"holdout": "last:10%"}, replace(IN_MEMORY, **EARLY_STOPPED, holdout=HOLDOUT)),
    ("in memory", {"half_life": 9}, replace(IN_MEMORY, **CROSS_VALIDATED, follows_time=True)),
    ("in memory", {"save_every": 9}, TrainingPlan(checkpoint_row_count=9, follows_time=True)),
    ("small", {}, replace(MULTI_EPOCH, **CROSS_VALIDATED)),
    ("small", {"passes": 3}, replace_epoch_count(MULTI_EPOCH, 3)),
    ("large", {}, STREAMED),
    ("large", {"passes": 3}, replace_epoch_count(STREAMED, 3)),
    ("large", {"holdout": "last:10%"}, replace(STREAMED, holdout=HOLDOUT)),
    ("large", {"shuffle": "always"}, SHUFFLED),
    ("large", {"shuffle": "never"}, IN_ORDER),
    ("sorted", {}, SHUFFLED),
    ("sorted", {"shuffle": "never"}, IN_ORDER),
    ("sorted", {"half_life": 9}, replace(IN_ORDER, follows_time=True)),
]


@pytest.mark.parametrize(
    ("profile_name", "options", "expected"),
    PLAN_TABLE,
    ids=[f"{profile_name} {options}" for profile_name, options, _ in PLAN_TABLE],
)
def test_plan_for_profile_and_options(profile_name, options, expected):
    assert create_plan(profile_name, options) == expected


@pytest.mark.parametrize(
    ("reasons", "expected"),
    [
        ({RetryReason.NUMERIC_LABEL}, STREAMED),
        ({RetryReason.NEEDS_SHUFFLING}, SHUFFLED),
        ({RetryReason.NEEDS_MORE_EPOCHS}, replace(MULTI_EPOCH, **CROSS_VALIDATED)),
        (set(RetryReason), replace(MULTI_EPOCH, **CROSS_VALIDATED)),
    ],
)
def test_plan_after_retry(reasons, expected):
    assert create_plan("large", {}, retry_reasons=reasons) == expected


@pytest.mark.parametrize(
    ("profile_name", "options", "expected"),
    [
        ("in memory", {}, "cross-validation"),
        ("small", {}, "cross-validation"),
        ("in memory", {"holdout": "10%"}, "holdout"),
        ("in memory", {"shuffle": "never"}, "progressive"),
        ("tiny", {}, "progressive"),
        ("sorted", {}, "progressive"),
    ],
)
def test_validation_for_learner_that_needs_folds(profile_name, options, expected):
    plan = create_plan(profile_name, options | {"passes": 1}, needs_folds=True)
    assert (plan.validation, plan.selects_epoch_count) == (expected, False)


@pytest.mark.parametrize(
    ("options", "row_count", "has_small_holdout", "expected"),
    [
        ({}, 50, False, ("cross-validation", 40, True)),
        ({}, 49, False, ("progressive", 10, False)),
        ({"passes": 3}, 49, False, ("progressive", 3, False)),
        ({"holdout": "10%"}, 49, False, ("holdout", 40, True)),
        ({"holdout": "10%"}, 50, True, ("cross-validation", 40, True)),
        ({"holdout": "10%"}, 49, True, ("holdout", 10, False)),
        ({"holdout": "10%", "passes": 3}, 50, True, ("holdout", 3, False)),
    ],
    ids=str,
)
def test_plan_adapts_to_stored_rows(options, row_count, has_small_holdout, expected):
    plan = create_plan("in memory", options, needs_folds=True)
    plan = adapt_plan_to_stored_rows(plan, row_count, has_small_holdout)
    assert (plan.validation, plan.max_epoch_count, plan.selects_epoch_count) == expected


@pytest.mark.parametrize(
    ("profile_name", "options", "expected"),
    [
        ("small", {}, HoldoutSpec("random", fraction=0.2, seed=7, block_row_count=5)),
        ("large", {}, HoldoutSpec("random", fraction=0.1, seed=7, block_row_count=5)),
        ("large", {"holdout": "last:10%"}, HOLDOUT),
    ],
)
def test_tuning_plan_stores_rows_and_has_holdout(profile_name, options, expected):
    plan = create_tuning_plan(create_plan(profile_name, options), row_count=1000, seed=7)
    assert (plan.holdout, plan.validation, plan.caches_stream) == (expected, "holdout", True)


class ScriptedAttempt:
    """Returns each of `outcomes` in turn, or raises it if it is an exception."""

    def __init__(self, *outcomes):
        self.outcomes, self.call_count = outcomes, 0

    def __call__(self, inference, source, job, context):
        outcome = self.outcomes[self.call_count]
        self.call_count += 1
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


RETRIES = [Retry(reason, f"cause of {reason.name}.\nNext step.") for reason in RetryReason]


def run_attempts(attempt, is_replayable=True):
    source = (
        write_csv("rows.csv", generate_clicks(60))
        if is_replayable
        else io.StringIO(format_csv(generate_clicks(60)))
    )
    job = create_job(source, FitOptions.parse({"label": "y", "model": "linear"}), output=None)
    with closing(ReplayableSource(source, None)) as replayable_source:
        if not is_replayable:
            replayable_source.stop_buffering()
        return run_with_retries(attempt, replayable_source, job, TrainingContext())


def test_each_reason_is_retried_and_logged(caplog):
    with caplog.at_level(logging.DEBUG, "streamlearn"):
        assert run_attempts(ScriptedAttempt(*RETRIES, "model")) == "model"
    assert [message for message in caplog.messages if message.startswith("Retry")] == [
        f"Retry {count}, because {reason.value}: cause of {reason.name}."
        for count, reason in enumerate(RetryReason, start=1)
    ]
    assert sum(message.startswith("Plan: ") for message in caplog.messages) == 4


@pytest.mark.parametrize("repeated_retry", RETRIES, ids=lambda retry: retry.reason.name)
def test_there_are_at_most_three_retries(repeated_retry):
    attempt = ScriptedAttempt(*RETRIES, repeated_retry, "model")
    with pytest.raises(DataError, match=f"cause of {repeated_retry.reason.name}"):
        run_attempts(attempt)
    assert attempt.call_count == 4


def test_sorted_input_error_is_retried_once():
    attempt = ScriptedAttempt(SortedInputError(100), SortedInputError(200), "model")
    with pytest.raises(DataError, match="by row 200"):
        run_attempts(attempt)


def test_input_that_cannot_be_replayed_is_not_retried():
    attempt = ScriptedAttempt(RETRIES[0], "model")
    with pytest.raises(DataError, match=r"Next step\."):
        run_attempts(attempt, is_replayable=False)
    assert attempt.call_count == 1
