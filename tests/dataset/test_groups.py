"""Detection of groups, and the group IDs of training rows."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from streamlearn.dataset import group_inference
from streamlearn.dataset.group_ids import GroupIdReader
from streamlearn.errors import UsageError
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import FitOptions
from streamlearn.runtime.progress import ReadMonitor
from streamlearn.schema.grouping import Grouping
from streamlearn.storage.records import from_json, to_json
from streamlearn.tasks.registry import infer_task
from streamlearn.transforms.open_table import open_table

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SEEDS = range(3)


def infer(frame, **options):
    """Return the schema, with its grouping, and the cells of `frame`, whose label is `y`."""
    frame.to_csv("train.csv", index=False)
    options = FitOptions(label="y", **options)
    _, sample, _, schema = open_table("train.csv", options, ReadMonitor())
    task = infer_task(options, "y", sample.batches, schema)
    for cells in sample.batches:
        task.label_encoder.encode(cells)
    grouping = group_inference.infer_grouping(sample, schema, task, options)
    cells = TextBatch.concat(sample.batches, list(sample.batches[0].names))
    return replace(schema, grouping=grouping), cells


def find_grouping(frame, **options):
    return infer(frame, **options)[0].grouping


def compute_split_fraction(group_ids, entities):
    """Return the fraction of the rows outside the most frequent group of their entity."""
    counts = pd.DataFrame({"entity": np.asarray(entities), "group": group_ids}).value_counts()
    return 1 - counts.groupby("entity").max().sum() / len(group_ids)


def generate_customers(seed, customer_count=300, size=8, target="binary"):
    """Return rows of `customer_count` customers, each with three static features and one label."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(customer_count, 3)).round(2)
    scores = features[:, 0] - 0.7 * features[:, 1] + rng.logistic(size=customer_count)
    labels = {
        "binary": (scores > 0).astype(int),
        "multiclass": np.array(list("abcd"))[np.digitize(scores, [-1, 0, 1])],
        "regression": scores.round(3),
    }[target]
    index = np.repeat(np.arange(customer_count), size)
    frame = pd.DataFrame(features[index]).add_prefix("x")
    amounts = rng.gamma(2, 20, len(index)).round(2)
    return frame.assign(customer=[f"c{i}" for i in index], amount=amounts, y=labels[index])


def generate_patients(seed, patient_count=400):
    """Return hourly records of `patient_count` patients. A positive stay ends with label 1."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(10, 70, patient_count)
    index = np.repeat(np.arange(patient_count), lengths)
    hours = np.arange(len(index)) - (lengths.cumsum() - lengths)[index]
    frame = pd.DataFrame(
        {
            "patient": index,
            "hour": hours,
            "age": rng.integers(18, 90, patient_count)[index],
            "sex": rng.integers(0, 2, patient_count)[index],
            "unit": rng.choice([0, 1, np.nan], patient_count)[index],
            "admitted": -rng.exponential(50, patient_count).round(2)[index],
        }
    )
    for number, missing_rate in enumerate([0.1, 0.15, 0.3, 0.6, 0.9, 0.95, 0.95, 0.99]):
        values = rng.normal(80, 10, patient_count)[index] + rng.normal(0, 8, len(index))
        frame[f"m{number}"] = np.where(
            rng.random(len(index)) < missing_rate, np.nan, values.round()
        )
    is_positive = rng.random(patient_count) < 0.08
    return frame.assign(y=(is_positive[index] & (hours >= lengths[index] - 7)).astype(int))


def generate_replicates(seed, subject_count=60):
    """Return repeated noisy measurements of `subject_count` subjects, with no static column."""
    rng = np.random.default_rng(seed)
    index = np.repeat(np.arange(subject_count), rng.integers(8, 20, subject_count))
    values = rng.normal(size=(subject_count, 20))[index] + rng.normal(0, 0.2, (len(index), 20))
    values[rng.random(values.shape) < 0.03] = np.nan
    frame = pd.DataFrame(values.round(4)).add_prefix("x")
    return frame.assign(subject=index + 100, y=rng.integers(0, 2, subject_count)[index])


def generate_independent_rows(seed, row_count=3000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 5)).round(2)).add_prefix("x")
    return frame.assign(y=(frame.x0 + rng.logistic(size=row_count) > 0).astype(int)), rng


@pytest.mark.parametrize("target", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("order", ["adjacent", "shuffled", "sorted by label"])
@pytest.mark.parametrize("has_column", [True, False])
def test_customers_are_found(target, order, has_column):
    frame = generate_customers(0, target=target)
    if order == "shuffled":
        frame = frame.sample(frac=1, random_state=0)
    elif order == "sorted by label":
        frame = frame.sort_values("y", kind="stable")
    schema, cells = infer(frame if has_column else frame.drop(columns="customer"))
    assert schema.grouping.key_names == (("customer",) if has_column else ("x0", "x1", "x2"))
    assert schema.grouping.description == ("customer" if has_column else "x0 + x1 + x2")
    assert schema.grouping.shares_label
    group_ids = GroupIdReader(schema).read(cells)
    assert np.array_equal(pd.factorize(group_ids)[0], pd.factorize(frame.customer)[0])


def test_scattered_entities_are_found_in_a_subsample():
    frame = generate_customers(0, customer_count=10_000, size=4).sample(frac=1, random_state=0)
    assert find_grouping(frame).column_name == "customer"


def test_ignored_entity_column_has_static_features_as_key():
    grouping = find_grouping(generate_customers(0), ignore=["customer"])
    assert (grouping.column_name, grouping.key_names) == ("customer", ("x0", "x1", "x2"))


def test_entity_column_is_found_among_many_columns():
    frame = generate_customers(0, customer_count=100, size=5)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(frame), 300)).round(2))
    assert find_grouping(frame.join(noise.add_prefix("n"))).column_name == "customer"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("variant", ["plain", "carried forward", "few static columns", "dated"])
def test_patients_are_found_without_an_identifier(seed, variant):
    frame = generate_patients(seed)
    if variant == "carried forward":
        frame = frame.fillna(frame.groupby("patient").ffill())
    elif variant == "few static columns":
        frame = frame.drop(columns=["admitted", "unit"])
    elif variant == "dated":
        hours = np.random.default_rng(seed).integers(0, 9000, 400)[frame.patient] + frame.hour
        frame["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, unit="h")
    schema, cells = infer(frame.drop(columns="patient"))
    assert schema.grouping.shares_label
    assert bool(schema.grouping.key_names) == (variant != "few static columns")
    group_ids = GroupIdReader(schema).read(cells)
    assert compute_split_fraction(group_ids, frame.patient) == 0
    assert len(set(group_ids)) > 0.95 * 400


def test_patient_identifier_is_preferred_to_an_attribute():
    assert find_grouping(generate_patients(0)).key_names == ("patient",)


@pytest.mark.parametrize("seed", SEEDS)
def test_replicates_are_found(seed):
    frame = generate_replicates(seed)
    assert find_grouping(frame).key_names == ("subject",)
    assert find_grouping(frame, ignore=["subject"]) == Grouping("subject", (), shares_label=True)
    schema, cells = infer(frame.drop(columns="subject"))
    assert schema.grouping.description == "adjacent similar rows"
    assert not schema.grouping.key_names
    group_ids = GroupIdReader(schema).read(cells)
    assert compute_split_fraction(group_ids, frame.subject) < 0.02
    assert len(set(group_ids)) > 0.9 * 60
    assert from_json(Grouping, json.loads(json.dumps(to_json(schema.grouping)))) == schema.grouping


def add_category(frame, rng):
    stores = rng.integers(0, 40, len(frame))
    sales = rng.normal(0, 2, 40)[stores] + rng.normal(size=len(frame))
    return frame.assign(store=[f"s{i}" for i in stores], y=sales)


def add_neighbourhood(frame, rng):
    codes = rng.integers(0, 200, len(frame))
    prices = rng.normal(0, 1.3, 200)[codes] + rng.normal(size=len(frame))
    return frame.assign(neighbourhood=[f"n{i}" for i in codes], y=prices)


def add_leak(frame, rng):
    return frame.assign(status=[f"s{i}" for i in 10 * frame.y + rng.integers(0, 10, len(frame))])


def add_leak_of_one_class(frame, rng):
    return frame.assign(refund=np.where(frame.y, rng.integers(0, 300, len(frame)), np.nan))


def add_threshold_rule(frame, rng):
    values = rng.integers(0, 500, len(frame))
    return frame.assign(score=values, y=(values > 200).astype(int))


def add_smooth_effect(frame, rng):
    values = rng.integers(0, 500, len(frame))
    return frame.assign(area=values, y=values + rng.normal(0, 5, len(frame)))


def add_recurring_users(frame, rng):
    users = rng.integers(0, 400, len(frame))
    labels = rng.normal(0, 0.7, 400)[users] + rng.logistic(size=len(frame)) > 0
    ages = rng.integers(18, 80, 400)[users]
    return frame.assign(user=[f"u{i}" for i in users], age=ages, y=labels)


def repeat_rows(frame, rng):
    return frame.iloc[np.repeat(np.arange(600), rng.integers(2, 8, 600))]


def sort_by_label(frame, rng):
    frame = frame.assign(year=rng.integers(0, 5, len(frame)), month=rng.integers(0, 12, len(frame)))
    return frame.assign(season=frame.month // 3).sort_values(["y", "year", "month"])


def create_smooth_series(frame, rng):
    frame = frame.drop(columns="y").ewm(alpha=0.02).mean()
    days = np.arange(len(frame)) // 24
    return frame.assign(day=days, weekday=days % 7, y=(frame.x0 > 0).astype(int))


def create_panel(frame, rng):
    series, weeks = np.divmod(np.arange(len(frame)), 30)
    return frame.assign(
        product=[f"p{i}" for i in series],
        size=rng.random(100).round(3)[series],
        date=pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * weeks, unit="D"),
        y=rng.normal(0, 5, 100)[series] + rng.normal(size=len(frame)),
    )


def create_daily_levels(frame, rng):
    days = np.arange(len(frame)) // 24
    return frame.assign(
        time=pd.date_range("2024-01-01", periods=len(frame), freq="h"),
        rain=rng.random(125).round(3)[days],
        wind=rng.random(125).round(3)[days],
        y=rng.normal(0, 3, 125)[days] + rng.normal(size=len(frame)),
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "transform",
    [
        add_category,
        add_neighbourhood,
        add_leak,
        add_leak_of_one_class,
        add_threshold_rule,
        add_smooth_effect,
        add_recurring_users,
        repeat_rows,
        sort_by_label,
        create_smooth_series,
        create_panel,
        create_daily_levels,
    ],
)
def test_other_structure_is_not_a_grouping(transform, seed):
    assert find_grouping(transform(*generate_independent_rows(seed))) is None


def test_ignored_leak_is_not_a_grouping():
    frame = add_threshold_rule(*generate_independent_rows(0))
    assert find_grouping(frame.assign(x0=frame.score + frame.x0), ignore=["score"]) is None


@pytest.mark.parametrize("seed", range(40))
def test_degenerate_tables_do_not_fail(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(group_inference, "MAX_SCREEN_ROW_COUNT", 40)
    rng = np.random.default_rng(seed)
    row_count = rng.choice([2, 31, 100, 400])

    def generate_column():
        size = rng.choice([1, 2, 5, 1000])
        values = rng.integers(0, rng.choice([1, 2, 50, 10_000]), row_count) * rng.choice([1, 1e300])
        values[rng.random(row_count) < rng.choice([0, 0.5, 1])] = rng.choice([np.nan, np.inf])
        return values[np.arange(row_count) // size]

    frame = pd.DataFrame({f"x{index}": generate_column() for index in range(5)})
    frame["name"] = [f"n{value}" for value in generate_column()]
    frame["y"] = np.where(rng.random(row_count) < 0.1, None, np.arange(row_count) // 5 % 2)
    find_grouping(frame)
    find_grouping(frame.assign(row=np.arange(row_count) // 2), group="auto", ignore=["name"])
    if row_count > 5:
        assert not find_grouping(frame.assign(row=range(row_count)), group="row").shares_label


def test_group_option_overrides_detection():
    assert find_grouping(generate_customers(0), group="none") is None
    frame = add_recurring_users(*generate_independent_rows(0))
    assert find_grouping(frame, group="USER") == Grouping("user", ("user",), shares_label=False)
    assert find_grouping(frame, group="user", ignore=["user"]) == Grouping("user")


@pytest.mark.parametrize(
    ("name", "message"),
    [("custom", "no column"), ("y", "is the label"), ("region", "at least 5 .* has 4")],
)
def test_invalid_group_column_is_rejected(name, message):
    frame = generate_customers(0).assign(region=lambda frame: frame.index % 4)
    with pytest.raises(UsageError, match=message):
        find_grouping(frame, group=name)


@pytest.mark.parametrize("ignore", [[], ["entity"]])
@pytest.mark.parametrize("values", [("3", "3.0"), ("Anna", "ANNA ")])
def test_ids_merge_aliases_and_separate_missing_entities(values, ignore):
    others = [values[0] + str(index) for index in range(200)]
    frame = pd.DataFrame({"entity": [*values, "", "", *others * 2]})
    frame = frame.assign(x=frame.index % 7, y=frame.index % 2)
    schema, cells = infer(frame, group="entity", ignore=ignore)
    group_ids = GroupIdReader(schema).read(cells)
    assert group_ids[0] == group_ids[1]
    assert len(set(group_ids)) == 1 + 2 + len(others)


@pytest.mark.parametrize("kind", ["column", "static runs", "similar runs"])
def test_ids_do_not_depend_on_batch_boundaries(kind):
    if kind == "column":
        frame = generate_customers(0)
        frame.loc[::9, "customer"] = None
    elif kind == "static runs":
        frame = generate_patients(0).drop(columns=["patient", "admitted", "unit"])
    else:
        frame = generate_replicates(0).drop(columns="subject")
    schema, cells = infer(frame)
    expected = GroupIdReader(schema).read(cells)
    cuts = np.random.default_rng(0).integers(0, len(cells), 50)
    bounds = np.sort([0, 0, 1, 2, *cuts, *(cuts + 1), len(cells)])
    reader = GroupIdReader(schema)
    cells = cells.copy_columns(reader.column_names)
    group_ids = [reader.read(cells.take(rows)) for rows in map(slice, bounds[:-1], bounds[1:])]
    assert expected.dtype == np.uint64
    assert np.array_equal(np.concatenate(group_ids), expected)


@pytest.mark.parametrize("scales", [[1.0], [1.0, 0.0]])
def test_invalid_saved_scales_are_rejected(scales):
    with pytest.raises(ValueError, match="positive scale"):
        from_json(Grouping, {"column": None, "run_columns": ["a", "b"], "run_scales": scales})
