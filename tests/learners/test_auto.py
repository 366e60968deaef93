"""`--model auto`, the ensemble of a linear model, a network and trees, with every feature."""

import io
import json
import shlex
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    fit_linear,
    format_csv,
    generate_bookings,
    generate_clicks,
    list_current_directory,
    parse_csv,
    read_output_line,
    run_command,
    start_command,
    write_csv,
)

import streamlearn
from streamlearn.learners import auto
from streamlearn.learners.ensemble.weights import MemberConfig
from streamlearn.learners.trees import learner as trees
from streamlearn.storage import model_file

PRUNING_ROW_COUNT = 1 << 15


def generate_additive(row_count, seed=0):
    """Return `row_count` rows with small additive effects, best fitted by the linear model."""
    parameter_rng, rng = np.random.default_rng(0), np.random.default_rng([seed, 1])
    codes = rng.integers(0, 8, (12, row_count))
    score = sum(parameter_rng.normal(0, 0.4, 8)[column] for column in codes)
    table = pd.DataFrame({f"c{n}": np.char.add("v", c.astype(str)) for n, c in enumerate(codes)})
    return table.assign(y=(score + rng.logistic(size=row_count) > 0) * 1)


def generate_interactions(row_count, seed=0):
    """Return `row_count` rows with products of latent factors, best fitted by the network."""
    parameter_rng, rng = np.random.default_rng(0), np.random.default_rng([seed, 1])
    codes = rng.integers(0, 30, (6, row_count))
    factors = [parameter_rng.normal(size=(30, 2))[column] for column in codes]
    score = 0.5 * (np.square(sum(factors)) - sum(map(np.square, factors))) @ [0.6, -0.6]
    table = pd.DataFrame({f"c{n}": np.char.add("v", c.astype(str)) for n, c in enumerate(codes)})
    return table.assign(y=(score + rng.logistic(size=row_count) > 0) * 1)


def generate_thresholds(row_count, seed=0):
    """Return `row_count` rows with interacting numeric thresholds, best fitted by trees."""
    rng = np.random.default_rng([seed, 1])
    a, b, c, d = rng.random((4, row_count)).round(4)
    score = np.where(a > 0.43, np.where(b > 0.31, c > 0.57, d > 0.22), (b > 0.66) & (c < 0.83))
    table = pd.DataFrame({"a": a, "b": b, "c": c, "d": d})
    return table.assign(y=(10 * score - 5 + rng.logistic(size=row_count) > 0) * 1)


def fit_model(source, output=None, **options):
    return streamlearn.fit(source, output, **{"label": "y"} | options)


def compute_log_loss(model, table):
    return model.evaluate(table).log_loss


def get_member_weights(model):
    return {name: member["share"] for name, member in model.summary["members"].items()}


def list_stored_members(path):
    return {name.partition(".")[0] for name in model_file.read_model_file(path)[1] if "." in name}


@pytest.fixture
def small_windows(small_buffers, monkeypatch):
    """Reduce `MAX_WINDOW_ROW_COUNT` and each member's `pruning_row_count` to 32,768."""

    def create_member_config(**fields):
        if "pruning_row_count" in fields:
            fields["pruning_row_count"] = PRUNING_ROW_COUNT
        return MemberConfig(**fields)

    monkeypatch.setattr(trees, "MAX_WINDOW_ROW_COUNT", 1 << 15)
    monkeypatch.setattr(auto, "MemberConfig", create_member_config)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generate_table", "row_count", "best_member"),
    [
        (generate_additive, 2000, "linear"),
        (generate_interactions, 8000, "net"),
        (generate_thresholds, 3000, "trees"),
    ],
)
def test_ensemble_is_no_worse_than_its_best_member(generate_table, row_count, best_member):
    train_table = generate_table(row_count)
    test_table = generate_table(20_000, 1)
    ensemble = fit_model(generate_table(row_count), "m")
    member_losses = {
        name: compute_log_loss(fit_model(train_table, model=name), test_table)
        for name in ("linear", "net", "trees")
    }
    assert ensemble.hyperparameters.model == "auto"
    assert member_losses[best_member] < 1.005 * min(member_losses.values())
    assert (
        compute_log_loss(ensemble, test_table)
        < 1.01 * member_losses[best_member]
        < max(member_losses.values())
    )
    assert sum(get_member_weights(ensemble).values()) == pytest.approx(1)
    assert get_member_weights(ensemble)[best_member] > 0


@pytest.mark.slow
def test_zero_weight_members_are_reported_but_not_saved():
    write_csv("t.csv", generate_thresholds(3000).to_dict("records"))
    summary = run_command("fit", "t.csv", "--label", "y", "-o", "m").stderr
    member_weights = get_member_weights(streamlearn.load("m"))
    assert member_weights["linear"] == 0
    assert all(name in summary for name in ("linear", "net", "trees"))
    assert list_stored_members("m") == {name for name, weight in member_weights.items() if weight}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generate_table", "keeps_trees"), [(generate_additive, False), (generate_thresholds, True)]
)
def test_streaming_prunes_members_without_gain(
    generate_table, keeps_trees, small_windows, monkeypatch
):
    batch_sizes, update = [], trees.TreesLearner._update

    def record_update(learner, batch, *arguments):
        batch_sizes.append(len(batch))
        update(learner, batch, *arguments)

    monkeypatch.setattr(trees.TreesLearner, "_update", record_update)
    model, test_table = fit_model(generate_table(150_000), "m", passes=1), generate_table(20_000, 1)
    assert sum(batch_sizes) == (150_000 if keeps_trees else PRUNING_ROW_COUNT)
    assert ("trees" in list_stored_members("m")) == keeps_trees
    assert compute_log_loss(model, test_table) < 1.01 * compute_log_loss(
        fit_linear(generate_table(150_000), label="y", passes=1), test_table
    )


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [1500, 10_000, 25_000, 80_000])
def test_model_is_independent_of_threads_block_size_and_source(
    row_count, small_windows, monkeypatch
):
    table = generate_thresholds(row_count).assign(code=generate_additive(row_count).c0)
    table.to_csv("t.csv", index=False)
    fit_model("t.csv", "file", threads=3)
    fit_model(table, "frame", threads=1)
    monkeypatch.setattr("streamlearn.io.csv.blocks.BLOCK_BYTES", 17_000)
    fit_model(io.StringIO(Path("t.csv").read_text()), "pipe", threads=2)
    assert Path("file").read_bytes() == Path("frame").read_bytes() == Path("pipe").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [2000, 60_000])
@pytest.mark.parametrize(
    ("loss", "metric_name"),
    [("squared", "rmse"), ("poisson", "deviance"), ("quantile:0.1,0.9", "pinball_loss")],
)
def test_ensemble_beats_linear_for_each_regression_loss(
    loss, metric_name, row_count, small_windows
):
    def generate_counts(row_count, seed):
        table = generate_thresholds(row_count, seed)
        return table.assign(y=np.random.default_rng(seed).poisson(3 + 9 * table.y + 4 * table.d))

    train_table, test_table = generate_counts(row_count, 0), generate_counts(5000, 1)
    ensemble, linear_model = (
        fit_model(train_table, model_name or "m", loss=loss, model=model_name)
        for model_name in (None, "linear")
    )
    assert getattr(ensemble.evaluate(test_table), metric_name) < 0.9 * getattr(
        linear_model.evaluate(test_table), metric_name
    )
    predictions = streamlearn.load("m").predict_all(test_table)
    np.testing.assert_array_equal(predictions, ensemble.predict_all(test_table))
    if predictions.ndim == 1:
        assert predictions.mean() == pytest.approx(test_table.y.mean(), rel=0.03)
    else:
        assert test_table.y.between(*predictions.T).mean() == pytest.approx(0.8, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [6, 60])
def test_multiclass_members_and_probabilities(class_count):
    def generate_table(row_count, seed):
        table = generate_additive(row_count, seed)[["c0", "c1", "c2"]]
        class_index = table.c0.str[1].astype(int) * 8 + table.c1.str[1].astype(int) ** 2
        return table.assign(y="k" + (class_index % class_count).astype(str))

    model, test_table = fit_model(generate_table(3000, 0)), generate_table(1000, 1)
    assert model.evaluate(test_table).accuracy > 0.99
    assert "trees" in get_member_weights(model)
    assert ("pairs" in get_member_weights(model)) == (class_count == 60)
    np.testing.assert_allclose(model.predict_all(test_table).sum(axis=1), 1, atol=1e-4)


@pytest.mark.slow
def test_single_text_column_is_no_worse_than_linear():
    def generate_reviews(row_count, seed):
        words = np.random.default_rng(seed).integers(0, 200, (row_count, 10))
        texts = [" ".join(f"word{chr(97 + n % 20)}{chr(97 + n // 20)}" for n in w) for w in words]
        return pd.DataFrame({"text": texts, "y": ((words < 100).sum(axis=1) > 5) * 1})

    train_table, test_table = generate_reviews(2000, 0), generate_reviews(10_000, 1)
    assert (
        compute_log_loss(fit_model(train_table), test_table)
        < 1.05 * compute_log_loss(fit_linear(train_table, label="y"), test_table)
        < 0.4
    )


@pytest.mark.slow
@pytest.mark.parametrize("values", [np.arange(600) / 7, np.repeat(list("abcdef"), 100)])
def test_single_column_is_fitted(values):
    table = pd.DataFrame({"x": values, "y": np.arange(600) // 100 % 2})
    assert fit_model(table).evaluate(table).accuracy > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [2, 5, 49, 50, 120])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_tiny_datasets_give_finite_predictions(row_count, task):
    table = generate_thresholds(row_count).assign(
        y=np.arange(row_count) % 2, x=np.arange(row_count) % 2 * 3
    )
    fit_model(table, "m", task=task)
    predictions = streamlearn.load("m").predict_all(table)
    assert np.isfinite(predictions).all()
    assert predictions[1::2].mean() >= predictions[::2].mean() + 0.3 * (row_count > 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"cross": "a,b"},
        {"optimizer": "sgd"},
        {"l1": 2},
        {"l2": 0},
        {"engine": "numpy"},
        {"engine": "vw"},
    ],
    ids=str,
)
def test_linear_option_selects_the_linear_model(options):
    fit_model(generate_clicks(300), "default", passes=1, **options)
    fit_model(generate_clicks(300), "linear", passes=1, model="linear", **options)
    assert Path("default").read_bytes() == Path("linear").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [3000, 50_000])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"half_life": 20_000},
        {"holdout": "10%"},
        {"holdout": "last:10%", "refit": True},
        {"holdout_where": "d < 0.1", "refit": True, "passes": 2},
        {"passes": 2},
        {"shuffle": "never"},
        {"weight": "w"},
        {"keep_negatives": 0.5},
    ],
    ids=str,
)
def test_training_options_work_in_initial_and_continued_training(options, row_count, small_windows):
    def generate_table(seed):
        table = generate_thresholds(row_count, seed)
        return table.assign(w=table.index % 3) if "weight" in options else table

    test_table = generate_thresholds(10_000, 9)
    initial_model = fit_model(generate_table(0), "first", **options)
    continued_model = fit_model(generate_table(1), "later", from_model="first", **options)
    assert continued_model.hyperparameters.model == "auto"
    assert compute_log_loss(continued_model, test_table) < 1.05 * compute_log_loss(
        initial_model, test_table
    )
    assert compute_log_loss(initial_model, test_table) < 0.15
    assert continued_model.predict_all(test_table).mean() == pytest.approx(
        test_table.y.mean(), abs=0.02
    )
    np.testing.assert_array_equal(
        streamlearn.load("later").predict_all(test_table), continued_model.predict_all(test_table)
    )


@pytest.mark.slow
@pytest.mark.parametrize("sort_column", ["y", "a"])
def test_large_sorted_file_is_no_worse_than_shuffled(sort_column, small_windows):
    train_table, test_table = generate_thresholds(60_000), generate_thresholds(20_000, 1)
    train_table.sort_values(sort_column).to_csv("t.csv", index=False)
    assert compute_log_loss(fit_model("t.csv"), test_table) < 1.05 * compute_log_loss(
        fit_model(train_table), test_table
    )


@pytest.mark.slow
@pytest.mark.parametrize("generate_table", [generate_additive, generate_thresholds])
def test_repeated_continued_training_on_small_batches_improves(generate_table):
    test_table, rows = generate_table(10_000, 1), generate_table(6000)
    options = {"passes": 1, "shuffle": "never"}
    initial_model = model = fit_model(rows[:300], **options)
    for start_row in range(300, 6000, 300):
        model = fit_model(rows[start_row : start_row + 300], from_model=model, **options)
    assert compute_log_loss(model, test_table) < 0.95 * compute_log_loss(initial_model, test_table)
    assert compute_log_loss(model, test_table) < 1.02 * compute_log_loss(
        fit_linear(rows, label="y", **options), test_table
    )


def test_half_life_adapts_to_concept_drift(small_windows):
    def flip_labels(table):
        return table.assign(y=1 - table.y)

    initial_model = fit_model(generate_thresholds(60_000))
    test_table = flip_labels(generate_thresholds(5000, 2))
    assert (
        fit_model(
            flip_labels(generate_thresholds(40_000, 1)), from_model=initial_model, half_life=3000
        )
        .evaluate(test_table)
        .auc
        > 0.97
    )


@pytest.mark.slow
def test_unbounded_pipe_is_checkpointed_and_saved_on_sigint():
    test_table = generate_thresholds(3000, 1)
    with start_command("fit", "--label", "y", "-o", "m", "--save-every", 20_000) as process:
        for seed in range(50):
            process.stdin.write(
                generate_thresholds(20_000, seed).to_csv(index=False, header=not seed).encode()
            )
            if Path("m").exists():
                break
        assert streamlearn.load("m").evaluate(test_table).auc > 0.95
        process.send_signal(signal.SIGINT)
        assert process.wait(100) == 130
    partial_model = streamlearn.load("m.partial")
    assert (
        partial_model.hyperparameters.model == "auto"
        and partial_model.evaluate(test_table).auc > 0.95
    )
    assert (
        fit_model(generate_thresholds(500, 99), from_model=partial_model).evaluate(test_table).auc
        > 0.95
    )


def test_sigint_saves_a_partial_model():
    with start_command("fit", "--label", "y", "-o", "m") as process:
        text = generate_thresholds(200_000).to_csv(index=False)  # several blocks
        process.stdin.write(text.encode())
        process.send_signal(signal.SIGINT)
        assert process.wait(100) == 130
    assert streamlearn.load("m.partial").evaluate(generate_thresholds(3000, 1)).auc > 0.9
    assert list_current_directory() == ["m.partial"]


def test_predict_on_a_pipe_outputs_each_row_immediately():
    model = fit_model(generate_bookings(1500), "m", label="cancelled")
    test_rows = generate_bookings(3, 1)
    header, *lines = format_csv(test_rows).encode().splitlines(keepends=True)
    with start_command("predict", "m") as process:
        process.stdin.write(header + lines[0])
        output_rows = [read_output_line(process), read_output_line(process)]
        for line in lines[1:]:
            process.stdin.write(line)
            output_rows.append(read_output_line(process))
    assert list(map(float, output_rows[1:])) == pytest.approx(
        model.predict_all(test_rows), abs=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [3000, 60_000])
def test_inspect_and_explain_work_without_a_linear_member(row_count, small_windows):
    table = generate_thresholds(row_count).assign(noise=generate_additive(row_count).c0)
    fit_model(table, "m")
    result = json.loads(run_command("inspect", "m", "--json").stdout)
    assert result["columns"][-1]["name"] == "noise" and result["columns"][-1]["importance"] < 0.01
    assert result["columns"][0]["name"] in "abcd"
    assert result["features"] is None  # the linear member's ensemble weight is 0
    table[:200].to_csv("t.csv", index=False)
    assert "trees" in run_command("inspect", "m", "t.csv").stdout
    header, *output_rows = parse_csv(run_command("predict", "m", "t.csv", "--explain", 1).stdout)
    assert header == ["y", "reason_1", "effect_1"]
    assert {output_row[1][0] for output_row in output_rows} <= set("abcd")


@pytest.mark.slow
def test_tune_is_no_worse_than_fit_and_its_command_reproduces_it():
    write_csv("t.csv", generate_clicks(3000, interaction_scale=2))
    tuned_model = streamlearn.tune("t.csv", "tuned", label="y", trials=6)
    test_rows = generate_clicks(5000, 1, interaction_scale=2)
    assert tuned_model.hyperparameters.model == "auto"
    assert compute_log_loss(tuned_model, test_rows) < 1.01 * compute_log_loss(
        fit_model("t.csv"), test_rows
    )
    run_command(*shlex.split(tuned_model.summary["tuning"]["command"])[1:])
    np.testing.assert_array_equal(
        streamlearn.load("tuned").predict_all(test_rows), tuned_model.predict_all(test_rows)
    )


@pytest.mark.slow
def test_cluster_trains_the_linear_model_and_evaluates_an_ensemble():
    shards = [write_csv(f"{seed}.csv", generate_clicks(1000, seed)) for seed in range(2)]
    result = run_command("fit", *shards, "--label", "y", "-o", "m", "--cluster", "local:1")
    assert "linear model" in result.stderr
    assert streamlearn.load("m").hyperparameters.model == "linear"
    expected = fit_model(shards, "m").evaluate(shards).log_loss
    result = run_command("evaluate", "m", *shards, "--json", "--cluster", "local:1")
    assert json.loads(result.stdout)["log_loss"] == pytest.approx(expected, rel=1e-5)
