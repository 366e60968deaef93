"""Test time-based and group-based validation on inputs too large for cross-validation."""

import io
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from helpers import predict_all

import streamlearn
from streamlearn.columns.features import Features
from streamlearn.dataset import spool
from streamlearn.dataset.batch import Batch
from streamlearn.dataset.time_sorted_spool import TimeSortedSpool
from streamlearn.io.csv import blocks
from streamlearn.learners import drift
from streamlearn.learners.trees import learner as trees_learner
from streamlearn.options import FitOptions
from streamlearn.training.planner import DataProfile, create_training_plan
from streamlearn.validation.group_holdout import GroupHoldout
from streamlearn.validation.splitters import GroupKFold

pytestmark = pytest.mark.usefixtures("small_buffers")

ROW_COUNT = 40_000
LOG = {"has_time": True, "is_chronological": True}
DRIFT = {"has_time": True, "has_label_drift": True}


@pytest.mark.parametrize(
    ("profile", "options", "expected"),
    [
        (LOG, {}, "follows drift"),
        (LOG, {"time": "t"}, "follows drift"),
        (LOG, {"shuffle": "never"}, "follows drift"),
        (LOG, {"half_life": 9}, ()),
        (LOG, {"shuffle": "always"}, ()),
        (LOG | DRIFT | {"is_sorted": True}, {}, ("time", "random")),
        (DRIFT, {}, ("time", "random")),
        (DRIFT, {"shuffle": "never"}, ()),
        (DRIFT, {"from_model": "a.model"}, ()),
        ({"has_time": True}, {}, ()),
        ({"has_time": True}, {"time": "t"}, ("time",)),
        ({"has_groups": True}, {}, ("group",)),
        ({"has_groups": True, "has_group_key": True}, {}, ("group", "random")),
        ({"has_groups": True}, {"shuffle": "never"}, ()),
    ],
)
def test_plan_of_long_input(profile, options, expected):
    plan = create_training_plan(DataProfile(500_000, **profile), FitOptions.parse(options))
    assert ("follows drift" if plan.follows_drift else plan.scenarios) == expected
    assert plan.max_epoch_count == 1
    assert plan.shuffles or not plan.scenarios


def create_batch(row_count, **arrays):
    row_ids = np.arange(row_count)
    features = Features.from_dense(row_ids.astype(np.uint32)[:, None])
    return Batch(features, row_ids.astype("f4"), np.ones(row_count, "f4"), row_ids, **arrays)


@pytest.mark.parametrize(("row_count", "day_count"), [(10, 3), (60_000, 1), (60_000, 100)])
def test_time_sorted_spool_matches_stable_sort(row_count, day_count):
    timestamps = np.random.default_rng(0).integers(day_count, size=row_count).astype(float)
    timestamps[::7] = -np.inf
    batch = create_batch(row_count, timestamps=timestamps)
    with closing(TimeSortedSpool(".", timestamps)) as dataset:
        dataset.add(batch)
        batches = list(dataset.iter_batches())
    rows = Batch.concat(batches)
    np.testing.assert_array_equal(rows.row_ids, np.argsort(timestamps, kind="stable"))
    np.testing.assert_array_equal(rows.features.hashes[:, 0], rows.row_ids)


def test_group_holdout_validates_on_new_groups_and_leaves_no_row_out():
    group_ids = np.random.default_rng(0).integers(500, size=5000).astype(np.uint64)
    dataset = spool.Spool.from_batch(create_batch(5000, group_ids=group_ids))
    holdout = GroupHoldout(GroupKFold())
    for split in holdout.split(dataset):
        training, validation = (Batch.concat(list(part.iter_batches())) for part in split)
    (remaining,) = holdout.select_remaining_rows(dataset, len(training)).iter_batches()
    assert 300 < len(validation) < 700
    assert not set(training.group_ids) & set(validation.group_ids)
    assert sorted([*training.row_ids, *remaining.row_ids]) == list(range(5000))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("old_scale", "recent_scale", "expected"),
    [(0, 0, False), (1, 1, False), (-1, 1, True), (2, 1, False)],
    ids=["fitted", "underfitted", "lagging", "ahead"],
)
@pytest.mark.parametrize("is_intercept", [False, True])
def test_lag_is_distinguished_from_underfitting(
    seed, old_scale, recent_scale, expected, is_intercept
):
    rng = np.random.default_rng(seed)
    effects = np.full(50, 0.3) if is_intercept else np.resize([0.3, -0.3], 50)
    old_hashes, recent_hashes = rng.integers(50, size=(2, 4000, 1), dtype=np.uint32)
    old = old_scale * effects[old_hashes] + rng.normal(size=(4000, 1))
    recent = recent_scale * effects[recent_hashes] + rng.normal(size=(4000, 1))
    assert drift.has_lag(old, recent, old_hashes, recent_hashes) == expected


def generate_log(kind, start=0.0, stop=1.0, row_count=ROW_COUNT, seed=0):
    """Return rows in time order from `start` to `stop`, in units of the training period."""
    rng, times = np.random.default_rng(seed), np.linspace(start, stop, row_count)
    sites, x = rng.integers(20, size=row_count), rng.normal(size=row_count).round(2)
    effects = np.resize([1.0, -1.0], 20)[sites]
    scores = x + effects * (1 - 2 * times if kind == "relation" else 1)
    scores += {"label": 5 * times - 3, "trend": 10 * times}.get(kind, 0)
    if kind == "trend":
        labels = (scores + rng.normal(size=row_count)).round(3)
    else:
        labels = (rng.random(row_count) < 1 / (1 + np.exp(-scores))).astype(int)
    seconds = (1_700_000_000 + times * 2000 // 1 * 3600).astype("datetime64[s]")
    site_names = np.char.add("s", sites.astype(str))
    return pd.DataFrame({"when": seconds.astype(str), "site": site_names, "x": x, "y": labels})


def fit(table, **options):
    """Train on `table`, streamed through a pipe."""
    stream = io.BytesIO(table.to_csv(index=False).encode())
    return streamlearn.fit(stream, **{"label": "y", "model": "linear", **options})


def compute_loss(model, table):
    result = model.evaluate(table)
    return result.log_loss if model.classes else result.rmse


@pytest.fixture
def decay_calls(monkeypatch):
    calls, decay = [], drift._decay_while_loss_falls
    monkeypatch.setattr(
        drift, "_decay_while_loss_falls", lambda *arguments: calls.append(decay(*arguments))
    )
    return calls


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::streamlearn.DriftWarning")
@pytest.mark.parametrize("kind", ["label", "relation", "trend"])
def test_network_follows_drift_in_one_pass(kind):
    table, later_rows = generate_log(kind), generate_log(kind, 1.0, 1.01, 4000, seed=1)
    model = fit(table, model="net", passes=1)
    summary = model.summary
    assert (summary["shuffled"], summary["grouped"], summary["time_column"]) == (
        False,
        False,
        "when",
    )
    oracle = fit(generate_log(kind, 1.0, 1.01, seed=2), model="net", passes=1, ignore="when")
    assert compute_loss(model, later_rows) < 1.2 * compute_loss(oracle, later_rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"categorical": "*"}, {"optimizer": "sgd"}, {"engine": "numpy"}], ids=str
)
def test_log_with_drifting_label_is_one_pass_in_order(options):
    summary = fit(generate_log("label"), **options).summary
    assert (summary["shuffled"], summary["passes"], summary["time_column"]) == (False, 1, "when")


def test_stationary_log_is_not_decayed(decay_calls):
    fit(generate_log("stationary"), model="net", passes=1)
    assert not decay_calls


@pytest.mark.slow
def test_decay_is_independent_of_batches_and_threads(decay_calls, monkeypatch):
    table = generate_log("trend")
    expected = predict_all(fit(table, model="net", threads=1), table[-50:])
    assert decay_calls
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 13_000)
    actual = predict_all(fit(table, model="net", threads=2), table[-50:])
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("positive_fraction", [1, 0.02])
def test_log_sorted_by_label_is_shuffled(positive_fraction):
    table = generate_log("stationary")
    positives = table[table.y == 1].sample(frac=positive_fraction, random_state=0).sort_index()
    assert fit(pd.concat([positives, table[table.y == 0]])).summary["shuffled"]


@pytest.mark.slow
def test_concatenated_logs_are_retried():
    table = pd.concat([generate_log("label", seed=seed) for seed in range(2)])
    summary = fit(table).summary
    assert summary["shuffled"]
    assert summary["random_split"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::streamlearn.DriftWarning")
@pytest.mark.parametrize("order", ["random", "site"])
def test_unordered_rows_with_drift_get_a_model_for_each_case(order):
    log = generate_log("trend")
    table = (
        log.sample(frac=1, random_state=0)
        if order == "random"
        else log.sort_values(["site", "when"])
    )
    fit(table, output="a.model")
    model = streamlearn.load("a.model")
    later_rows = generate_log("trend", 1.0, 1.01, 2000, seed=1)
    assert compute_loss(model, later_rows) < 1.1  # the noise has a standard deviation of 1
    inside_rows = generate_log("trend", row_count=2000, seed=1)
    shuffled_model = fit(table, time="none", shuffle="always")
    assert compute_loss(model, inside_rows) < 1.02 * compute_loss(shuffled_model, inside_rows)
    assert compute_loss(shuffled_model, later_rows) > 1.1


@pytest.mark.slow
def test_unordered_rows_without_label_drift_are_sorted_only_on_request():
    table = generate_log("relation").sample(frac=1, random_state=0)
    later_rows = generate_log("relation", 1.0, 1.01, 2000, seed=1)
    default_model = fit(table, passes=1)
    assert not default_model.summary["shuffled"]
    model = fit(table, time="when", holdout="10%", refit=True)
    assert model.summary["rows"] == ROW_COUNT
    assert compute_loss(model, later_rows) < 0.95 * compute_loss(default_model, later_rows)


def generate_patient_records(patient_count, seed):
    """Return 20 rows for each patient, whose constant measurements identify the patient."""
    rng = np.random.default_rng(seed)
    measurements = rng.normal(size=(patient_count, 3)).round(3)
    labels = rng.random(patient_count) < 1 / (1 + np.exp(-measurements[:, 0]))
    table = pd.DataFrame(measurements, columns=["a", "b", "c"]).assign(y=labels.astype(int))
    table = table.assign(patient=[f"p{seed}-{index}" for index in rng.permutation(patient_count)])
    return table.loc[table.index.repeat(20)].assign(pulse=rng.integers(60, 99, 20 * patient_count))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::streamlearn.DriftWarning")
@pytest.mark.parametrize("model_name", ["linear", "auto"])
def test_long_grouped_input_is_validated_on_new_groups(model_name, monkeypatch):
    monkeypatch.setattr(trees_learner, "MAX_WINDOW_ROW_COUNT", 16_384)
    table = generate_patient_records(3000, seed=0)
    model = fit(table, model=model_name, group="patient", passes=1)
    assert (model.summary["validation"], model.summary["rows"]) == ("group", len(table))
    test_loss = compute_loss(model, generate_patient_records(2000, seed=1))
    assert test_loss < 0.66  # a constant gives 0.69, and the true probabilities 0.60
    assert model.summary["log_loss"] == pytest.approx(test_loss, rel=0.12)
