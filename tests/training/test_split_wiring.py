"""Test that --time and --group propagate to the plan, the stored rows and the saved schema."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

import streamlearn
from streamlearn.errors import DataError, UsageError
from streamlearn.options import FitOptions
from streamlearn.runtime.context import TrainingContext
from streamlearn.training.inference import infer_and_plan
from streamlearn.training.ingestion import open_training_data
from streamlearn.training.job import create_job
from streamlearn.training.planner import DataProfile, create_training_plan, create_tuning_plan

DAY, FIRST_DAY = 86_400, 19_000
OPTIONS = {"label": "y", "model": "linear", "engine": "numpy"}
TIME = {"has_time": True}
KEYED_GROUPS = {"has_groups": True, "has_group_key": True}


@pytest.mark.parametrize(
    ("profile", "options", "expected"),
    [
        ({}, {}, ()),
        (TIME, {}, ("time", "random")),
        (TIME, {"passes": 1}, ("time", "random")),
        (TIME, {"holdout": "10%"}, ("time", "random")),
        (TIME, {"time": "t"}, ("time",)),
        (TIME | KEYED_GROUPS, {"time": "t", "group": "g"}, ("time",)),
        (KEYED_GROUPS, {}, ("group", "random")),
        (KEYED_GROUPS, {"group": "g"}, ("group",)),
        ({"has_groups": True}, {}, ("group",)),
        (TIME | {"row_count": 49}, {}, ()),
        (TIME, {"shuffle": "never"}, ()),
        (TIME, {"half_life": 9}, ()),
        (TIME, {"save_every": 9}, ()),
        (TIME, {"from_model": "a.model"}, ()),
        (TIME | {"fits_in_sample": False}, {}, ()),
        (TIME | {"fits_in_sample": False, "is_small": True}, {}, ("time", "random")),
    ],
)
def test_plan_scenarios(profile, options, expected):
    profile = DataProfile(1000, fits_in_sample=True)._replace(**profile)
    plan = create_training_plan(profile, FitOptions.parse(options))
    assert plan.scenarios == expected
    assert plan.cross_validates or not expected
    assert create_tuning_plan(plan, 1000, seed=0).scenarios == ()


@pytest.mark.parametrize(("holdout", "selects_epoch_count"), [(None, False), ("10%", True)])
def test_passes_are_kept_unless_there_is_a_holdout(holdout, selects_epoch_count):
    options = FitOptions.parse({"passes": 3, "holdout": holdout})
    plan = create_training_plan(DataProfile(1000, fits_in_sample=True, has_time=True), options)
    assert (plan.max_epoch_count, plan.selects_epoch_count) == (3, selects_epoch_count)


def generate_visits(row_count=1500, first_day=FIRST_DAY):
    """Return visits over 100 days in time order. `y` is distinct, so it identifies a row."""
    rng = np.random.default_rng(0)
    days = first_day + np.arange(row_count) * 100 // row_count
    patients = np.arange(row_count) // 5 + rng.integers(0, 30, row_count)
    return pd.DataFrame(
        {
            "date": days.astype("datetime64[D]").astype(str),
            "patient": [f"p{index}" for index in patients],
            "x": rng.normal(size=row_count).round(3),
            "y": rng.normal(size=row_count),
        }
    )


def get_seconds(table):
    return pd.to_datetime(table["date"]).to_numpy("datetime64[s]").astype(float)


@contextmanager
def open_data(table, **options):
    job = create_job(table, FitOptions.parse(OPTIONS | options), None)
    with TrainingContext() as context:
        inference = infer_and_plan(table, job, context.start_reading())
        encoder = job.spec.create_encoder(inference.schema)
        with open_training_data(inference, job, encoder, context) as data:
            yield data


def get_period_in_days(schema):
    return [round(bound / DAY) - FIRST_DAY for bound in schema.time_axis.period]


def test_stored_rows_have_timestamps_and_a_period():
    table = generate_visits()
    expected = get_seconds(table)
    table.loc[7, "date"], expected[7] = None, -np.inf
    with open_data(table) as data:
        np.testing.assert_array_equal(data.spool.read_all().timestamps, expected)
        assert get_period_in_days(data.schema) == [0, 99]


def test_held_out_rows_extend_the_period_only_when_they_are_trained_on():
    table = generate_visits()
    with open_data(table, holdout="last:20%") as data:
        assert get_period_in_days(data.schema) == [0, 79]
        with data.store_all_rows() as dataset:
            np.testing.assert_array_equal(dataset.read_all().timestamps, get_seconds(table))
        assert get_period_in_days(data.schema) == [0, 99]


def test_named_group_disables_time_and_holds_out_whole_groups():
    table = generate_visits()
    with open_data(table, group="patient", ignore="patient", holdout="20%") as data:
        assert data.schema.time_axis is None
        training_ids = set(data.spool.read_all().group_ids)
        held_out_ids = set(data.validation.read_all().group_ids)
    assert not training_ids & held_out_ids
    assert len(training_ids | held_out_ids) == table["patient"].nunique()


def test_rows_are_dated_at_their_group_start_if_both_columns_are_named():
    table = generate_visits()
    expected = pd.Series(get_seconds(table)).groupby(table["patient"]).transform("min")
    with open_data(table, time="date", group="patient") as data:
        np.testing.assert_array_equal(data.spool.read_all().timestamps, expected)
        assert get_period_in_days(data.schema) == [0, 99]


@pytest.mark.usefixtures("small_buffers")
def test_stream_saves_its_period():
    generate_visits(12_000).to_csv("t.csv", index=False)
    streamlearn.fit("t.csv", "a.model", **OPTIONS, shuffle="never")
    assert get_period_in_days(streamlearn.load("a.model").schema) == [0, 99]


def test_continued_training_extends_the_period_and_keeps_the_column():
    model = streamlearn.fit(generate_visits(), **OPTIONS, time="date", ignore="date", passes=1)
    later_rows = generate_visits(first_day=FIRST_DAY + 100)
    continued_model = streamlearn.fit(later_rows, from_model=model, time="DATE")
    assert get_period_in_days(continued_model.schema) == [0, 199]
    with pytest.raises(UsageError, match=r"--time .x.: --from keeps .*date"):
        streamlearn.fit(later_rows, from_model=model, time="x")
    with pytest.raises(UsageError, match=r"--group .patient.: --from keeps .*has none"):
        streamlearn.fit(later_rows, from_model=model, group="patient")


@pytest.mark.parametrize(
    "options",
    [{"model": "counts", "key": "patient"}, {"engine": "vw"}, {"cluster": "2"}],
    ids=["counts", "vw", "cluster"],
)
def test_named_column_is_refused_where_it_is_unsupported(options):
    with pytest.raises(UsageError, match=r"--time .date. does not work with"):
        streamlearn.fit(generate_visits(), **{"label": "y", "time": "date", **options})


def test_named_column_is_refused_for_too_few_rows():
    with pytest.raises(DataError, match="30 training rows are fewer than 50"):
        streamlearn.fit(generate_visits(30), **OPTIONS, time="date")


@pytest.mark.usefixtures("small_buffers")
def test_stream_period_spans_inputs_of_different_types():
    generate_visits(8000).to_csv("first.csv", index=False)
    later_rows = generate_visits(8000, first_day=FIRST_DAY + 100)
    later_rows.assign(date=pd.to_datetime(later_rows["date"])).to_parquet("second.parquet")
    model = streamlearn.fit(["first.csv", "second.parquet"], **OPTIONS, shuffle="never")
    assert get_period_in_days(model.schema) == [0, 199]
