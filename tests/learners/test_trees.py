"""Test the trees against a reference implementation and LightGBM, and for target leakage."""

import lightgbm
import naive_trees
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from helpers import fit_linear, generate_bookings, predict_all, run_command, write_csv

import streamlearn
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.trees import boosting, learner, statistics
from streamlearn.learners.trees.binning import (
    BIN_COUNT,
    allocate_bins,
    allocate_columns,
    fill_bins,
    fit_edges,
)
from streamlearn.learners.trees.boosting import Booster
from streamlearn.learners.trees.statistics import StatisticsTable
from streamlearn.learners.trees.target_encoding import TargetEncoder
from streamlearn.learners.trees.window import Window
from streamlearn.learners.trees.workspace import TrainingRows, TreeParams
from streamlearn.model import get_training_state
from streamlearn.tasks.classification.losses import LogisticLoss, SoftmaxLoss
from streamlearn.tasks.regression.losses import SquaredLoss

DETERMINISTIC_PARAMS = {
    "row_subsample": 1e9,
    "column_subsample": 1.0,
    "column_noise": 0.0,
    "l2": 2.0,
}
SQUARED_LOSS = SquaredLoss(1, np.array([100], np.float32))


def generate_numeric_data(row_count, column_count, loss, seed=0, value_count=12):
    """Return a table of small integers with missing values, dependent labels, and weights."""
    rng = np.random.default_rng(seed)
    table = rng.integers(0, value_count, (row_count, column_count)).astype(np.float32)
    score = np.sin(table[:, 0]) + (table[:, 1] > 4) * (table[:, -1] - 5) / 3
    is_missing = rng.random((row_count, 2)) < 0.15
    table[:, :2][is_missing] = np.nan
    score += is_missing @ [1.5, -1.0] + rng.logistic(size=row_count)
    labels = (
        score / 3 if loss is SQUARED_LOSS else np.clip(score + 1, 0, max(loss.output_count - 1, 1))
    )
    return (
        table,
        labels.astype(loss.label_dtype),
        rng.uniform(0.5, 1.5, row_count).astype(np.float32),
    )


def to_columns(table):
    columns = allocate_columns(table.shape[1], len(table), np.float32)
    columns[:, : len(table)] = table.T
    return columns


def create_booster(table, labels, weights, loss, params, is_ordered=None, thread_count=1):
    is_ordered = np.ones(table.shape[1]) if is_ordered is None else is_ordered
    binned = allocate_bins(np.sort(table.T, axis=1), len(table), is_ordered, 0.5)
    fill_bins(binned, to_columns(table), len(table), 0, 0)
    scores = np.zeros((len(table), loss.output_count), np.float32)
    return Booster(
        TrainingRows(binned, labels, weights, scores, len(table)), loss, params, 0, thread_count
    )


def create_table(**columns):
    return pa.table(columns)


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(learner, "MAX_WINDOW_ROW_COUNT", 4096)


@pytest.mark.parametrize("loss", [LogisticLoss(), SQUARED_LOSS], ids=lambda loss: loss.name)
@pytest.mark.parametrize(
    "params",
    [
        TreeParams(True, 16, 0.3, **DETERMINISTIC_PARAMS),
        TreeParams(False, 64, 0.3, min_child_hessian=14.0, **DETERMINISTIC_PARAMS),
    ],
    ids=["symmetric", "leaf-wise"],
)
def test_boosting_matches_reference_implementation(loss, params):
    table, labels, weights = generate_numeric_data(400, 19, loss, value_count=7)
    is_ordered = np.arange(19) != 0
    booster = create_booster(table, labels, weights, loss, params, is_ordered)
    booster.add_trees(3)
    expected = naive_trees.boost(table, is_ordered, labels, weights, loss, params, 3)
    np.testing.assert_allclose(booster.rows.scores, expected, atol=1e-4)


@pytest.mark.parametrize(("loss", "objective"), [(LogisticLoss(), "binary"), (SQUARED_LOSS, "l2")])
def test_leaf_wise_trees_match_lightgbm(loss, objective):
    table, labels, weights = generate_numeric_data(4000, 6, loss)
    params = TreeParams(
        False, 256, 0.2, min_child_hessian=100.0, **DETERMINISTIC_PARAMS | {"l2": 1e-3}
    )
    forest = create_booster(table, labels, weights, loss, params).add_trees(8)
    lightgbm_params = {
        "objective": objective,
        "learning_rate": 0.2,
        "num_leaves": 256,
        "lambda_l2": 1e-3,
        "min_sum_hessian_in_leaf": 100,
        "min_data_in_leaf": 0,
        "boost_from_average": False,
        "num_threads": 1,
        "verbose": -1,
    }
    oracle = lightgbm.train(lightgbm_params, lightgbm.Dataset(table, labels, weight=weights), 8)
    assert forest.split_counts.min() >= 4
    np.testing.assert_allclose(
        forest.compute_scores(to_columns(table), len(table))[:, 0],
        oracle.predict(table, raw_score=True),
        atol=1e-4,
    )


@pytest.mark.parametrize("loss", [LogisticLoss(), SoftmaxLoss(3)], ids=lambda loss: loss.name)
@pytest.mark.parametrize("is_symmetric", [True, False])
def test_trees_are_independent_of_thread_count_and_traversal_matches_reference(
    loss, is_symmetric, monkeypatch
):
    monkeypatch.setattr(boosting, "MIN_ROWS_PER_THREAD", 100)
    table, labels, weights = generate_numeric_data(3001, 210, loss, value_count=200)
    labels[::2] = np.arange(1501) % 2  # noise, so that the trees grow to their full size
    params = TreeParams(is_symmetric, 256, 0.3, l2=0.1, threshold_subsample=0.5)
    boosters = [
        create_booster(table, labels, weights, loss, params, thread_count=n) for n in (1, 3)
    ]
    forest, parallel_forest = (booster.add_trees(3) for booster in boosters)
    assert boosters[1].thread_count == 3 and len(forest.leaf_values) > 300
    for actual, expected in zip(
        forest.get_tensors().values(), parallel_forest.get_tensors().values(), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
    scores = forest.compute_scores(to_columns(table), len(table))
    np.testing.assert_array_equal(scores, boosters[1].rows.scores)
    reference_scores = [naive_trees.predict_row(forest, row) for row in table[-70:]]
    np.testing.assert_allclose(scores[-70:], reference_scores, atol=1e-6)
    for row in range(20):
        np.testing.assert_array_equal(
            forest.compute_scores(to_columns(table[[row]]), 1), scores[[row]]
        )


def test_pruning_removes_weakest_trees_and_preserves_the_sum():
    table, labels, weights = generate_numeric_data(500, 4, SQUARED_LOSS)
    forest = create_booster(
        table, labels, weights, SQUARED_LOSS, TreeParams(True, 8, 0.5)
    ).add_trees(12)
    remaining_trees, removed_trees = forest.prune_weakest_trees(20)
    assert (len(remaining_trees.split_counts), len(removed_trees.split_counts)) == (9, 3)
    assert np.abs(removed_trees.leaf_values).mean() < np.abs(remaining_trees.leaf_values).mean()
    scores = [
        trees.compute_scores(to_columns(table), 500)
        for trees in (remaining_trees, removed_trees, forest)
    ]
    np.testing.assert_allclose(scores[0] + scores[1], scores[2], atol=1e-5)


def test_missing_value_absent_from_training_is_predicted_as_the_median():
    table = np.arange(40, dtype=np.float32).repeat(10)[:, None]
    labels = np.float32((table[:, 0] > 33) * 1.0 - (table[:, 0] < 6))
    booster = create_booster(
        table, labels, np.ones(400, np.float32), SQUARED_LOSS, TreeParams(True, 4, 0.5)
    )
    scores = booster.add_trees(10).compute_scores(
        to_columns(np.array([[np.nan], [20], [0], [39]])), 4
    )
    assert scores[0] == scores[1] and scores[2] < -0.9 and scores[3] > 0.9


@pytest.mark.parametrize("row_count", [30, 500, 20_000])
def test_bin_edges_are_rounded_and_balance_the_bins(row_count):
    values = np.sort(
        np.random.default_rng(row_count).lognormal(11, 1, row_count).astype(np.float32)
    )
    edges = fit_edges(values, 0.3)
    assert edges[0] == -np.inf and edges[-1] == np.inf and (edges[1:] >= edges[:-1]).all()
    assert not (edges[np.isfinite(edges)] % 10).any()
    assert np.bincount(np.searchsorted(edges, values)).max() <= max(2.5 * row_count / BIN_COUNT, 1)


def test_full_statistics_table_keeps_highest_weight_entries(monkeypatch):
    monkeypatch.setattr(statistics, "MAX_TABLE_BYTES", 16 * 256)
    rng = np.random.default_rng(0)
    keys = rng.choice(2**32 - 1, 3000, replace=False).astype(np.uint32) + 1
    entries = np.ones((3000, 3), np.float32)
    entries[:50, statistics.WEIGHT] = 100
    table = (
        StatisticsTable.allocate(16, 3)
        .add_entries(keys[:1000], entries[:1000])
        .add_entries(keys, entries)
    )
    stored_entries = dict(zip(*table.get_used_entries(), strict=True))
    assert len(stored_entries) == 256
    assert all(stored_entries[key].tolist() == [1, 200, 2] for key in keys[:50])


def test_statistic_excludes_same_row_duplicates_and_validation_rows():
    rng = np.random.default_rng(0)
    categories = np.tile(rng.integers(1, 40, (300, 2)), (2, 1)).astype(np.uint32)
    labels, weights = rng.integers(0, 2, 600).astype(np.int32), np.ones(600, np.float32)
    numeric_features = np.tile(rng.random((300, 1), np.float32), (2, 1))

    def compute_means(labels, weights):
        no_groups = np.empty((len(labels), 0), np.uint64)
        window = Window(numeric_features, categories, labels, weights, no_groups, LogisticLoss())
        (groups,) = TargetEncoder.from_window(window, [(0,)], 1).group_rows(window)
        folds, out = window.assign_folds(8, 0), np.empty((1, 600), np.float32)
        sums = np.zeros((len(groups.keys), 10, 3), np.float32)
        targets = labels[:, None].astype(np.float32)
        statistics.compute_out_of_fold_means(
            groups.group_indices, folds, targets, weights, 2.0, sums, out
        )
        is_other_fold = (categories[:, :1] == categories[:, 0]) & (folds[:, None] != folds)
        expected = is_other_fold @ (labels * weights) / (is_other_fold @ weights + 2)
        np.testing.assert_allclose(out[0], expected * (is_other_fold @ weights >= 2), 1e-5)
        return out[0]

    flipped_labels = labels.copy()
    flipped_labels[[7, 307]] ^= 1
    assert compute_means(flipped_labels, weights)[7] == compute_means(labels, weights)[7]
    weights[[7, 307]] = 0
    np.testing.assert_array_equal(
        compute_means(flipped_labels, weights), compute_means(labels, weights)
    )


@pytest.mark.parametrize("duplicate_count", [1, 3])
@pytest.mark.parametrize("options", [{}, {"save_every": 10**6}], ids=["in-memory", "stream"])
def test_identifiers_and_duplicate_rows_cause_no_target_leakage(
    duplicate_count, options, small_windows
):
    def generate_noise(seed):
        rng = np.random.default_rng(seed)
        names = [f"u{n}" for n in rng.integers(0, 1500, 1300)]
        codes = rng.integers(0, 400, 1300)
        table = create_table(user=names, code=codes, x=rng.random(1300), y=rng.integers(0, 2, 1300))
        return table.take(np.arange(1300).repeat(duplicate_count))

    model = streamlearn.fit(
        generate_noise(0), "m", label="y", model="trees", categorical="user", **options
    )
    assert model.evaluate(generate_noise(1)).log_loss < 0.71
    assert model.summary["log_loss"] > 0.68


def test_rows_repeated_in_a_later_window_cause_no_target_leakage(small_windows):
    rng = np.random.default_rng(0)
    users = [f"u{n}" for n in rng.integers(0, 2000, 6000)]
    table = create_table(user=users, x=rng.random(6000), y=rng.integers(0, 2, 6000))
    options = {"label": "y", "model": "trees", "categorical": "user"}
    streamlearn.fit(table[:3000], "m", **options)
    repeated_rows_model = streamlearn.fit(table[:3000], from_model="m")
    triplicate_model = streamlearn.fit(
        pa.concat_tables([table[:3000]] * 3), "n", save_every=10**6, **options
    )
    overlap_model = streamlearn.fit(table[1500:4000], from_model="m")
    assert (
        max(
            model.evaluate(table[3000:]).log_loss
            for model in (repeated_rows_model, triplicate_model)
        )
        < 0.705
    )
    assert overlap_model.evaluate(table[4000:]).log_loss < 0.705


def test_low_cardinality_rows_are_not_excluded_as_duplicates(small_windows):
    def generate_shops(row_count, seed, sign):
        rng = np.random.default_rng(seed)
        shop = rng.integers(0, 6, row_count)
        y = sign * (shop - 2.5) + rng.logistic(size=row_count) > 0
        return create_table(shop=[f"s{n}" for n in shop], y=y)

    streamlearn.fit(generate_shops(200, 0, 1), "m", label="y", model="trees")
    model = streamlearn.fit(generate_shops(20_000, 1, -1), from_model="m")
    predictions = predict_all(model, create_table(shop=[f"s{n}" for n in range(6)]))
    # The last window has 500 rows of a shop, so this is three standard errors.
    np.testing.assert_allclose(predictions, 1 / (1 + np.exp(np.arange(6) - 2.5)), atol=0.07)


def test_tensors_have_no_statistic_of_a_single_row_value():
    names = [f"n{n}" for n in [*range(300), *range(40)]]
    table = create_table(name=names, y=np.random.default_rng(0).normal(size=340))
    model = streamlearn.fit(table, label="y", model="trees", categorical="name")
    assert model.predictor.get_tensors()["key_entries"][:, statistics.WEIGHT].tolist() == [2] * 40


@pytest.mark.slow
def test_search_finds_category_pairs_and_numeric_projections():
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(0, 30, (3, 9000))
    x = rng.normal(size=(8, 9000))
    pair_effects = rng.normal(size=(30, 30))[a, b]
    columns = {
        name: [f"v{n}" for n in values] for name, values in zip("abc", (a, b, c), strict=True)
    }
    y = pair_effects + 1.5 * np.sin(3 * (x[0] - x[1])) + rng.normal(0, 0.1, 9000)
    table = create_table(**columns, **{f"x{n}": values for n, values in enumerate(x)}, y=y)
    model = streamlearn.fit(table[:8000], label="y", model="trees")
    assert [0, 1, -1, -1] in model.predictor.encoder.key_columns.tolist()
    assert model.evaluate(table[8000:]).rmse < 0.4 * y.std()


def generate_interactions(row_count, seed, sign=1):
    rng = np.random.default_rng(seed)
    x, shop = rng.normal(size=(3, row_count)), rng.integers(0, 50, row_count)
    score = sign * (3 * np.sign(x[0] * x[1]) + np.sin(shop))
    y = (score + rng.logistic(size=row_count) > 0).astype(int)
    return create_table(a=x[0], b=x[1], c=x[2], shop=[f"s{n}" for n in shop], y=y)


def test_streaming_model_is_independent_of_batch_boundaries(small_windows):
    table, test_table = generate_interactions(20_000, 0), generate_interactions(3000, 1)
    options = {"label": "y", "model": "trees", "save_every": 10**6}
    pyarrow.csv.write_csv(table, "t.csv")
    model = fit_linear("t.csv", "m", **options)
    assert model.evaluate(test_table).log_loss < 0.3
    rebatched_table = pa.Table.from_batches(table.to_batches(777))
    for other_model in (
        fit_linear(rebatched_table, "n", threads=1, **options),
        streamlearn.load("m"),
    ):
        np.testing.assert_array_equal(
            predict_all(other_model, test_table), predict_all(model, test_table)
        )


def test_forest_at_size_limit_adapts_to_concept_drift(small_windows, monkeypatch):
    monkeypatch.setattr(learner, "MAX_LEAF_VALUE_COUNT", 3000)
    table = pa.concat_tables(
        [generate_interactions(20_000, 0), generate_interactions(30_000, 1, sign=-1)]
    )
    model = streamlearn.fit(table, "m", label="y", model="trees", half_life=4000, save_every=10**6)
    assert model.predictor.forest.leaf_values.size <= 3000
    assert model.evaluate(generate_interactions(3000, 2, sign=-1)).log_loss < 0.35


def test_continued_training_lowers_the_loss():
    test_table = generate_interactions(3000, 2)
    model = streamlearn.fit(generate_interactions(150, 0), "m", label="y", model="trees")
    initial_loss = model.evaluate(test_table).log_loss
    resumed_model = streamlearn.fit(generate_interactions(6000, 1), from_model="m")
    assert resumed_model.evaluate(test_table).log_loss < 0.8 * initial_loss


def test_continued_training_adds_an_unseen_class(small_windows):
    model = streamlearn.fit(generate_bookings(300, 0, 3), "m", label="cancelled", model="trees")
    rows = generate_bookings(3000, 1, 3)
    for row in rows:
        row["cancelled"] = "z" if row["city"] == "Oslo" else row["cancelled"]
    model = streamlearn.fit(rows, from_model="m")
    probabilities = predict_all(model, rows)[:, model.classes.index("z")]
    is_oslo = np.array([row["city"] == "Oslo" for row in rows])
    assert probabilities[is_oslo].mean() > 0.8 and probabilities[~is_oslo].mean() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "poisson", "quantile:0.1,0.9"])
def test_regression_losses_fit_a_step_function(loss):
    rng = np.random.default_rng(0)
    x = rng.random(4000)
    table = create_table(x=x, y=rng.poisson(np.where(x > 0.5, 100, 25)) + 0.0)
    model = streamlearn.fit(table, label="y", model="trees", loss=loss, task="regression")
    expected = [[19, 32], [87, 113]] if "quantile" in loss else [25, 100]
    np.testing.assert_allclose(
        predict_all(model, create_table(x=[0.25, 0.75])), expected, rtol=0.08
    )


@pytest.mark.parametrize(
    "columns",
    [
        {"same": ["a"] * 200},
        {"empty": [None] * 200, "text": list("ab") * 100},
        {"extreme": [1e300, -1e300, 1e-300, *range(197)], "other": np.arange(200) * 0.37},
    ],
    ids=["constant", "empty", "extreme"],
)
def test_degenerate_columns_give_valid_predictions(columns):
    table = create_table(**columns, y=[0, 1, 1, 1, 0] * 40)
    predictions = predict_all(streamlearn.fit(table, label="y", model="trees"), table)
    assert abs(predictions.mean() - 0.6) < 0.1


def test_load_state_rejects_corrupt_tensors():
    model = streamlearn.fit(generate_interactions(1000, 0), label="y", model="trees")
    config = LearnerConfig(model.hyperparameters, model.schema, model.predictor.loss)
    trees, state = learner.TreesLearner(config), get_training_state(model)
    trees.load_state(state)
    for name, value in [
        ("split_columns", trees.encoder.column_count),
        ("split_columns", -1),
        ("split_leaves", 200),
        ("split_leaves", -2),
        ("tree_sizes", -1),
        ("tree_sizes", 9),
        ("key_members", 4),
        ("key_members", -2),
        ("key_counted", 99),
        ("key_smoothing", 0),
        ("projection_sources", 3),
        ("leaf_values_steps", np.nan),
        ("base_scores", np.nan),
        ("key_slot_count", 24),
        ("key_slot_count", 2**40),
    ]:
        corrupt_tensor = state[name].copy()
        corrupt_tensor.flat[0] = value
        with pytest.raises(ValueError):
            trees.load_state(state | {name: corrupt_tensor})
    for name in state.keys() - {"seen"}:
        with pytest.raises(ValueError):
            trees.load_state(state | {name: state[name][..., :-1]})


@pytest.mark.slow
def test_cli_fits_inspects_and_predicts():
    write_csv("t.csv", generate_bookings(600))
    assert (
        " trees with "
        in run_command("fit", "t.csv", "--label", "cancelled", "--model", "trees", "-o", "m").stderr
    )
    assert "city" in run_command("inspect", "m").stdout
    assert len(run_command("predict", "m", "t.csv").stdout.splitlines()) == 601
