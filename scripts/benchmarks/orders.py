"""Benchmarks against LightGBM and Vowpal Wabbit on a large table with feature interactions."""

import math

from markdown_tables import TableRows
from timing import (
    VW,
    BenchmarkRunner,
    Measurement,
    evaluate_model,
    evaluate_vw_model,
    parse_last_json,
    run_command,
)

CLASSIFICATION_OPTIONS = "--label returned --ignore days_to_door"
REGRESSION_OPTIONS = "--label days_to_door --ignore returned"
BASELINES = "python -m baselines"


def benchmark_orders(runner: BenchmarkRunner) -> TableRows:
    train, test = runner.generate_orders(4_000_000), runner.generate_orders(1_000_000, seed=1)
    yield ["", "time, peak memory", "speed", "test loss"]
    yield from _benchmark_classification(runner, train, test)
    yield from _benchmark_regression(runner, train, test)


def _format_row(
    title: str, measurement: Measurement, baseline: Measurement, loss: float | None = None
) -> list[str]:
    speedup_text = "" if measurement is baseline else measurement.format_speedup(baseline)
    return [title, str(measurement), speedup_text, "" if loss is None else f"{loss:.4f}"]


def _benchmark_classification(runner: BenchmarkRunner, train: str, test: str) -> TableRows:
    # LightGBM is slow, so it runs only once.
    baseline = run_command(f"{BASELINES} fit_lightgbm {train} returned days_to_door m.lgb")
    loss = parse_last_json(run_command(f"{BASELINES} evaluate_lightgbm {test} returned m.lgb"))
    yield _format_row(f"LightGBM, {parse_last_json(baseline)} trees", baseline, baseline, loss)
    models = {"default": "", "trees": "--model trees", "linear": "--model linear"}
    fit_commands = (
        f"streamlearn fit {train} {CLASSIFICATION_OPTIONS} {flag} -o {name}.model"
        for name, flag in models.items()
    )
    for name, measurement in zip(models, runner.measure_commands(*fit_commands), strict=True):
        yield _format_row(
            f"`fit`, {name}", measurement, baseline, evaluate_model(f"{name}.model", test)
        )
    baseline, *measurements = runner.measure_commands(
        f"{BASELINES} predict_lightgbm {test} m.lgb p.csv",
        *(f"streamlearn predict {name}.model {test} -o p.csv" for name in models),
    )
    yield _format_row("LightGBM, predicting", baseline, baseline)
    for name, measurement in zip(models, measurements, strict=True):
        yield _format_row(f"`predict`, {name}", measurement, baseline)


def _benchmark_regression(runner: BenchmarkRunner, train: str, test: str) -> TableRows:
    vw_path, vw_test_path = (
        runner.convert_to_vw(path, REGRESSION_OPTIONS) for path in (train, test)
    )
    vw_command = VW.replace("logistic", "squared")
    fit_command = f"streamlearn fit {train} {REGRESSION_OPTIONS}"
    baseline, *measurements = runner.measure_commands(
        f"{vw_command} -b 22 -d {vw_path} -f m.vw",
        f"{fit_command} -o default.model",
        f"{fit_command} --model linear --passes 1 -o linear.model",
    )
    loss = math.sqrt(evaluate_vw_model("m.vw", vw_test_path, vw_command))
    yield _format_row("A number: Vowpal Wabbit, squared loss", baseline, baseline, loss)
    for name, measurement in zip(("default", "linear"), measurements, strict=True):
        yield _format_row(
            f"A number: `fit`, {name}",
            measurement,
            baseline,
            evaluate_model(f"{name}.model", test, "rmse"),
        )
