"""Test log loss and RMSE on real tables, with default options, against recorded baselines.

The directory contains peers.csv (set, label, classes or 0 for regression, and a column for each
baseline), and for each dataset a subdirectory with train.csv.gz and test.csv.gz.
"""

import argparse
import csv
import math
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from markdown_tables import TableRows, publish_table
from timing import VW, BenchmarkRunner

import streamlearn
from streamlearn.runtime.plaintext import format_significant

BASELINES = {
    "base_rate": "best constant",
    "vw_best_linear": "Vowpal Wabbit, best linear",
    "sklearn_linear": "scikit-learn, linear",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
}
MODELS: dict[str, dict[str, str]] = {
    "default": {},
    "linear": {"model": "linear"},
    "vw": {"model": "linear", "engine": "vw"},
    "tune": {"model": "linear"},
    "net": {"model": "net"},
    "trees": {"model": "trees"},
}
TABLES = ("quality", "numbers", "intervals", "few", "classes", "later")
# A set with a recorded loss for the last of these is tested on later rows or on new groups.
PEERS = ("vw_best", "lightgbm", "catboost", "autogluon", "lightgbm_validated")
INTERVAL = "quantile:0.1,0.9"


@dataclass
class BenchmarkDataset:
    name: str
    train: Path
    test: Path
    label: str
    class_count: int
    baseline_losses: dict[str, float]

    @property
    def loss_key(self) -> str:
        return "log_loss" if self.class_count else "rmse"

    def fit_and_evaluate(self, model: str, rows: Any = None, **options: str) -> Any:
        train = streamlearn.tune if model == "tune" else streamlearn.fit
        task = None if self.class_count else "regression"  # a rating could be either
        source = self.train if rows is None else rows
        with train(
            source, label=self.label, task=task, **MODELS[model], **options
        ) as trained_model:
            return trained_model.evaluate(self.test)

    def compute_test_loss(self, model: str, rows: Any = None) -> float:
        if model == "vw" and self.class_count > 2:
            return math.nan  # vw takes ten minutes for dozens of passes on 100 classes
        return getattr(self.fit_and_evaluate(model, rows), self.loss_key)


def read_datasets(directory: Path) -> list[BenchmarkDataset]:
    return [
        BenchmarkDataset(
            record["set"],
            directory / record["set"] / "train.csv.gz",
            directory / record["set"] / "test.csv.gz",
            record["label"],
            int(record["classes"]),
            {baseline: float(record.get(baseline) or "nan") for baseline in (*BASELINES, *PEERS)},
        )
        for record in csv.DictReader((directory / "peers.csv").read_text().splitlines())
    ]


def benchmark_losses(datasets: list[BenchmarkDataset], models: list[str]) -> TableRows:
    baselines = [
        baseline
        for baseline in BASELINES
        if any(math.isfinite(dataset.baseline_losses[baseline]) for dataset in datasets)
    ]
    yield [
        "",
        *(f"`{model}`" for model in models),
        *(BASELINES[baseline] for baseline in baselines),
    ]
    rows = []
    for dataset in datasets:
        rows.append(
            [
                *map(dataset.compute_test_loss, models),
                *(dataset.baseline_losses[baseline] for baseline in baselines),
            ]
        )
        yield [dataset.name, *map(format_loss, rows[-1])]
    if rows:  # blank for a column that lacks a set
        yield ["geometric mean", *map(format_loss, np.exp(np.log(rows).mean(axis=0)))]


def format_loss(loss: float) -> str:
    return "" if math.isnan(loss) else format_significant(loss, 4 if loss < 10 else 2)


def benchmark_intervals(datasets: list[BenchmarkDataset], models: list[str]) -> TableRows:
    models = [model for model in models if model not in ("tune", "vw")]
    yield [f"test labels below `{INTERVAL}`", *(f"`{model}`" for model in models)]
    for dataset in datasets:
        coverages = (dataset.fit_and_evaluate(model, loss=INTERVAL).coverage for model in models)
        yield [dataset.name, *(f"{low:.1%}, {high:.1%}" for low, high in coverages)]


def benchmark_small_samples(datasets: list[BenchmarkDataset], models: list[str]) -> TableRows:
    models = [model for model in models if model not in ("linear", "tune", "vw")]
    yield ["on 2,000 rows", *(f"`{model}` ÷ `linear`" for model in models)]
    for dataset in datasets:
        table = pa.Table.from_batches(streamlearn.read(dataset.train))
        sample = table.take(np.random.default_rng(0).permutation(len(table))[:2000])
        linear_loss = dataset.compute_test_loss("linear", sample)
        yield [
            dataset.name,
            *(f"{dataset.compute_test_loss(model, sample) / linear_loss:.3f}" for model in models),
        ]


def benchmark_multiclass_speed(datasets: list[BenchmarkDataset]) -> TableRows:
    yield ["one pass, many classes", "streamlearn", "Vowpal Wabbit `--oaa`", "speed"]
    for dataset in datasets:
        train, label = dataset.train, dataset.label
        with tempfile.TemporaryDirectory() as directory:
            classes = streamlearn.fit(train, label=label, model="linear", passes=1).classes
            streamlearn.convert(train, f"{directory}/text", label=label, classes=classes)
            measurement, baseline = BenchmarkRunner(run_count=3, scale=1).measure_commands(
                f"streamlearn fit {train} --label {label} --model linear --passes 1 "
                f"-o {directory}/m",
                f"{VW} -b 22 --oaa {len(classes)} -d {directory}/text -f {directory}/m.vw",
            )
        yield [
            dataset.name,
            f"{measurement.seconds:.2f} s",
            f"{baseline.seconds:.2f} s",
            measurement.format_speedup(baseline),
        ]


def benchmark_later_rows(datasets: list[BenchmarkDataset]) -> TableRows:
    yield [
        *("", "reported", "test loss", "best peer", "÷ best peer", "time"),
        *("column named: loss, time", "random validation: reported, loss, time"),
    ]
    ratios = []
    for dataset in datasets:
        summary, loss, seconds = run_timed_fit(dataset)
        kind = summary["validation"]
        _, named_loss, named_seconds = run_timed_fit(
            dataset, f"--{kind}", summary[f"{kind}_column"]
        )
        random_summary, random_loss, random_seconds = run_timed_fit(
            dataset, "--time", "none", "--group", "none"
        )
        peer_loss = np.nanmin([dataset.baseline_losses[peer] for peer in PEERS])
        ratios += [loss / peer_loss] * (kind == "time")
        yield [
            dataset.name,
            *map(format_loss, (summary[dataset.loss_key], loss, peer_loss)),
            f"{loss / peer_loss:.3f}",
            f"{seconds:.1f} s",
            f"{format_loss(named_loss)}, {named_seconds:.1f} s",
            f"{format_loss(random_summary[dataset.loss_key])}, {format_loss(random_loss)}, "
            f"{random_seconds:.1f} s",
        ]
    yield [
        "geometric mean of later rows",
        "",
        "",
        "",
        f"{np.exp(np.log(ratios).mean()):.3f}",
        "",
        "",
        "",
    ]


def run_timed_fit(dataset: BenchmarkDataset, *options: str) -> tuple[dict[str, Any], float, float]:
    """Run `fit`, and return its summary, the test loss and the command's wall time."""
    with tempfile.TemporaryDirectory() as directory:
        path, start_time = Path(directory, "model"), time.perf_counter()
        command = ["streamlearn", "fit", dataset.train, "--label", dataset.label, "-o", path]
        subprocess.run([*command, "--quiet", *options], check=True)
        seconds, model = time.perf_counter() - start_time, streamlearn.load(path)
    return (
        model.summary,
        getattr(model.evaluate(dataset.test, quiet=True), dataset.loss_key),
        seconds,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sets", nargs="+", metavar="SET", help="default: all")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--write", action="store_true", help="put the tables into docs/")
    arguments = parser.parse_args()
    datasets, models = read_datasets(arguments.directory), arguments.models
    if unknown_names := set(arguments.sets or ()) - {dataset.name for dataset in datasets}:
        parser.error(f"peers.csv has no set {', '.join(sorted(unknown_names))}")
    datasets = [
        dataset for dataset in datasets if not arguments.sets or dataset.name in arguments.sets
    ]
    regression_datasets = [dataset for dataset in datasets if not dataset.class_count]
    tables = {
        "quality": ([dataset for dataset in datasets if dataset.class_count], benchmark_losses),
        "numbers": (regression_datasets, benchmark_losses),
        "intervals": (regression_datasets, benchmark_intervals),
        "few": (datasets, benchmark_small_samples),
        "classes": (
            [dataset for dataset in datasets if dataset.class_count > 2],
            lambda selected, _: benchmark_multiclass_speed(selected),
        ),
        "later": (
            [dataset for dataset in datasets if math.isfinite(dataset.baseline_losses[PEERS[-1]])],
            lambda selected, _: benchmark_later_rows(selected),
        ),
    }
    for name in arguments.tables:
        selected_datasets, generate_rows = tables[name]
        if selected_datasets:
            publish_table(name, generate_rows(selected_datasets, models), arguments.write)


if __name__ == "__main__":
    main()
