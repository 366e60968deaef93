"""Test each learner against a reference implementation and through the Python API."""

import pickle

import naive
import numpy as np
import pyarrow as pa
import pytest
import vowpalwabbit
from helpers import (
    create_text_batch,
    fit_linear,
    generate_bookings,
    generate_clicks,
    predict_all,
    write_csv,
)

import streamlearn
from streamlearn import DataError, UsageError

SINGLE_PASS_OPTIONS = {"passes": 1, "shuffle": "never"}
LEARNER_OPTIONS = {
    "numba": {},
    "numpy": {"engine": "numpy"},
    "vw": {"engine": "vw", "passes": 2},
    "sgd": {"optimizer": "sgd"},
    "numpy adagrad": {"engine": "numpy", "optimizer": "adagrad"},
    "net": {"model": "net"},
    "trees": {"model": "trees"},
    "auto": {"model": "auto"},
    "counts": {"model": "counts", "key": ["city,nights", "nights"]},
}


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("learner_name", LEARNER_OPTIONS)
def test_model_beats_baseline_and_is_reproducible_and_serializable(learner_name, class_count):
    train_path = write_csv("t.csv", generate_bookings(2500, 0, class_count))
    test_rows = generate_bookings(500, 1, class_count)
    model = fit_linear(train_path, "m", label="cancelled", **LEARNER_OPTIONS[learner_name])
    scores, predictions = model.evaluate(test_rows), predict_all(model, test_rows)
    assert scores.log_loss < 0.95 * scores.base_log_loss
    assert predictions.shape == ((500,) if class_count == 2 else (500, 4))
    assert predictions.min() > 0
    assert predictions.max() < 1
    assert class_count == 2 or np.allclose(predictions.sum(axis=1), 1, atol=1e-4)
    retrained_model = fit_linear(
        train_path, label="cancelled", threads=1, **LEARNER_OPTIONS[learner_name]
    )
    for other_model in (streamlearn.load("m"), pickle.loads(pickle.dumps(model)), retrained_model):
        np.testing.assert_array_equal(predict_all(other_model, test_rows), predictions)
    single_prediction = model.predict_one(test_rows[7])
    np.testing.assert_allclose(
        single_prediction if class_count == 2 else list(single_prediction.values()),
        predictions[7],
        rtol=1e-6,
    )


@pytest.mark.slow
@pytest.mark.parametrize("learner_name", LEARNER_OPTIONS)
def test_fit_handles_five_rows_and_random_labels(learner_name):
    assert (
        fit_linear(
            generate_bookings(5, 3), label="cancelled", **LEARNER_OPTIONS[learner_name]
        ).summary["rows"]
        == 5
    )
    random_label_rows = [
        row | {"cancelled": other_row["cancelled"]}
        for row, other_row in zip(generate_bookings(1500), generate_bookings(1500, 5), strict=True)
    ]
    scores = fit_linear(
        random_label_rows[:1000], label="cancelled", **LEARNER_OPTIONS[learner_name]
    ).evaluate(random_label_rows[1000:])
    assert scores.log_loss < 1.1 * scores.base_log_loss


@pytest.mark.parametrize(
    ("optimizer", "class_count", "l1", "l2"),
    [
        ("ftrl", 2, 0.5, 2),
        ("ftrl", 4, 0.5, 2),
        ("adagrad", 2, 1e-3, 1e-2),
        ("sgd", 2, 1e-3, 1e-2),
        ("sgd", 4, 0, 0),
    ],
)
def test_compiled_update_rules_match_reference_implementation(optimizer, class_count, l1, l2):
    rows = [
        row | {"w": 0.5 + n % 2} for n, row in enumerate(generate_bookings(300, 0, class_count))
    ]
    model = fit_linear(
        rows,
        label="cancelled",
        ignore="ref",
        weight="w",
        bits=26,
        optimizer=optimizer,
        learning_rate=0.1,
        l1=l1,
        l2=l2,
        **SINGLE_PASS_OPTIONS,
    )
    features = model.encoder.encode(
        create_text_batch({name: [row[name] for row in rows] for name in rows[0]})
    )
    reference = naive.ReferenceLinearModel(optimizer, 0.1, l1, l2, model.task.loss.output_count)
    feature_dicts = list(naive.iter_feature_dicts(features, model.schema.field_values))
    for row, feature_dict in zip(rows, feature_dicts, strict=True):
        reference.update(feature_dict, model.classes.index(row["cancelled"]), row["w"])
    reference.drop_single_row_features(feature_dicts)
    np.testing.assert_allclose(
        predict_all(model, rows),
        np.squeeze([reference.predict(feature_dict) for feature_dict in feature_dicts]),
        atol=2e-5,
    )


def test_ftrl_matches_vowpal_wabbit():
    rows = generate_clicks(2000)
    model = fit_linear(rows, label="y", learning_rate=0.1, l1=0.5, l2=1, **SINGLE_PASS_OPTIONS)
    oracle = vowpalwabbit.Workspace(
        "--quiet --loss_function logistic --link logistic "
        "--ftrl --ftrl_alpha 0.1 --ftrl_beta 1 --l1 0.5 --l2 1 -b 22"
    )
    lines = ["| " + " ".join(row[name] for name in "abcd") for row in rows]
    for row, line in zip(rows, lines, strict=True):
        oracle.learn(f"{2 * row['y'] - 1} {line}")
    np.testing.assert_allclose(
        predict_all(model, rows), [oracle.predict(line) for line in lines], atol=1e-4
    )


def test_l1_gives_exactly_zero_weights():
    unregularized_stats, regularized_stats = (
        fit_linear(generate_clicks(500), label="y", l1=l1, passes=1).summary["table"]
        for l1 in (0, 5)
    )
    assert unregularized_stats["nonzero"] == unregularized_stats["used"] == 49
    assert 0 < regularized_stats["nonzero"] < 30


@pytest.mark.parametrize("class_count", [2, 4])
def test_numba_and_numpy_engines_agree_and_load_the_same_files(class_count):
    def generate_rows(row_count, seed):
        return [
            row | {"note": f"{row['city']} n{row['nights']}"}
            for row in generate_bookings(row_count, seed, class_count)
        ]

    options = {
        "label": "cancelled",
        "tokens": "note",
        "cross": ["*,*", "city,nights,price", "note,city,arrival"],
        "passes": 2,
    }
    test_rows, losses = generate_rows(500, 1), []
    for training_engine, scoring_engine in (("numba", "numpy"), ("numpy", "numba")):
        model = fit_linear(generate_rows(3000, 0), "m", engine=training_engine, **options)
        np.testing.assert_allclose(
            predict_all(streamlearn.load("m", scoring_engine), test_rows),
            predict_all(model, test_rows),
            atol=1e-5,
        )
        losses.append(model.evaluate(test_rows).log_loss)
    assert losses[0] == pytest.approx(losses[1], abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"cross": "a,b"},
        {"cross": "*,*", "engine": "numpy"},
        {"cross": "a,b", "tokens": "a,b"},
        {"cross": "a,b", "engine": "vw", "passes": 2},
        {"model": "net"},
    ],
    ids=str,
)
def test_crosses_and_network_fit_interactions(options):
    train_rows = generate_clicks(8000, 0, interaction_scale=2)
    test_rows = generate_clicks(2000, 1, interaction_scale=2)
    linear_loss, interaction_loss = (
        fit_linear(train_rows, label="y", **extra_options).evaluate(test_rows).log_loss
        for extra_options in ({}, options)
    )
    assert interaction_loss < 0.85 * linear_loss


def test_three_way_cross_fits_parity():
    bits = np.random.default_rng(0).integers(0, 2, (3, 2000))
    table = pa.table({"a": bits[0], "b": bits[1], "c": bits[2], "y": bits.sum(axis=0) % 2})
    assert fit_linear(table, label="y", cross="a,b,c").evaluate(table).accuracy == 1


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numba", "numpy"])
@pytest.mark.parametrize("column_count", [10, 1000])
def test_default_learning_rate_is_near_optimal_for_any_column_count(column_count, engine):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 4, (5000, column_count))
    score = rng.normal(0, 1, (10, 4))[np.arange(10), codes[:, :10]].sum(axis=1)
    table = pa.table(
        {f"c{n}": codes[:, n] for n in range(column_count)}
        | {"y": score + rng.logistic(size=5000) > 0}
    )

    def evaluate_learning_rate(learning_rate=None):
        model = fit_linear(
            table[:4000],
            label="y",
            categorical="*",
            engine=engine,
            passes=1,
            learning_rate=learning_rate,
        )
        return model.evaluate(table[4000:]).log_loss, model.hyperparameters.learning_rate

    default_loss, learning_rate = evaluate_learning_rate()
    assert default_loss < 1.08 * min(
        evaluate_learning_rate(learning_rate / 3)[0], evaluate_learning_rate(learning_rate * 3)[0]
    )


def test_network_is_no_worse_than_linear_on_a_small_dataset():
    linear_loss, network_loss = (
        streamlearn.fit(generate_bookings(2000), label="cancelled", model=name)
        .evaluate(generate_bookings(4000, 1))
        .log_loss
        for name in ("linear", "net")
    )
    assert network_loss < 1.01 * linear_loss


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"engine": "numpy"}, {"model": "net"}, {"model": "auto"}, {"model": "counts", "key": "a"}],
    ids=str,
)
def test_class_unseen_in_the_inference_sample_is_added(options, small_buffers):
    rows = [
        row | {"y": row["a"][-1]}
        for n, row in enumerate(generate_clicks(20_000))
        if n > 12_000 or row["a"] != "a7"
    ]
    model = fit_linear(write_csv("t.csv", rows), label="y", shuffle="never", **options)
    probabilities = model.predict_one({"a": "a7", "b": "b1", "c": "c1", "d": "d1"})
    assert model.classes[-1] == "7" == max(probabilities, key=probabilities.get)


def test_linear_model_fits_1000_classes():
    rows = [{"x": f"v{n % 1000}", "y": n % 1000} for n in range(8000)]
    assert fit_linear(rows, label="y", passes=2).evaluate(rows[:1000]).accuracy > 0.95


def test_counts_rank_at_least_as_well_as_exact_back_off(tmp_path):
    import make_expedia

    make_expedia.generate_files(tmp_path, 40_000)
    rows = pa.Table.from_batches(streamlearn.read("train.csv")).to_pylist()
    keys = [
        ("user_location_city", "hotel_market", "orig_destination_distance"),
        ("srch_destination_id",),
    ]
    train_rows = [row | {"w": 1 if row["is_booking"] == "1" else 0.15} for row in rows[:30_000]]
    test_rows = rows[30_000:]
    model = streamlearn.fit(train_rows, label="hotel_cluster", model="counts", key=keys, weight="w")
    rankings = list(
        naive.rank_by_back_off(train_rows, test_rows, keys, "hotel_cluster", lambda row: row["w"])
    )
    assert (
        model.evaluate(test_rows).map_at_k
        >= naive.compute_ranking_metrics(rankings, [row["hotel_cluster"] for row in test_rows], 5)[
            0
        ]
    )


def test_counts_match_exact_values_and_ignore_missing_values():
    rows = [
        {"d": f"{n / 10_000:.4f}" if n % 4 else "", "g": "x", "y": "abc"[n % 3] if n % 4 else "a"}
        for n in range(3000)
    ]
    model = streamlearn.fit(rows * 2, label="y", model="counts", key="d,g")
    baseline_prediction = model.predict_one({"d": "0.00015", "g": "x"})
    assert baseline_prediction["a"] == pytest.approx(0.5, abs=0.01)
    assert model.predict_one({"d": "", "g": "x"}) == baseline_prediction
    assert (
        model.predict_one({"d": "1e-4", "g": "x"})["b"]
        > 0.7
        < model.predict_one({"d": "0.00020", "g": "x"})["c"]
    )


def test_full_counts_table_evicts_lowest_weights_without_key_collisions():
    rows = [
        {"k": f"heavy{n % 30}" if n % 2 else f"light{n}", "y": "abc"[n % 3]} for n in range(20_000)
    ]
    model = streamlearn.fit(rows, label="y", model="counts", key="k", bits=8)
    assert model.summary["table"]["dropped"] > 9000
    assert model.evaluate(rows[1::2]).accuracy == 1
    assert (
        len(np.unique(predict_all(model, [{"k": f"new{n}"} for n in range(20_000)]), axis=0)) == 1
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"engine": "numpy"},
        {"optimizer": "sgd"},
        {"model": "net"},
        {"engine": "vw", "optimizer": "ftrl"},
    ],
    ids=str,
)
@pytest.mark.parametrize("learning_rate", [1e4, 1e30])
def test_training_stays_finite_or_raises_divergence_error(options, learning_rate):
    try:
        model = fit_linear(
            generate_bookings(2000),
            label="cancelled",
            learning_rate=learning_rate,
            passes=1,
            **options,
        )
    except DataError as error:
        assert "diverged" in str(error)
    else:
        assert options.get("engine") == "numpy"  # its mini-batches are damped
        scores = model.evaluate(generate_bookings(500, 1))
        assert scores.log_loss < 1.3 * scores.base_log_loss


@pytest.mark.parametrize(
    "options",
    [
        {"model": "net", "engine": "numpy"},
        {"model": "counts"},
        {"key": "a"},
        {"hidden": 8},
        {"bits": 33},
        {"vw_args": "--nn 2"},
        {"colour": 1},
    ],
    ids=str,
)
def test_invalid_option_combinations_raise_usage_error(options):
    with pytest.raises(UsageError):
        fit_linear(generate_clicks(10), label="y", **options)
