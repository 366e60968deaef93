"""Test loss against training time on real tables, with LightGBM, CatBoost and Vowpal Wabbit.

The directory is that of quality.py. This needs `pip install catboost`, and takes about 20 minutes.
Datasets of more than 20 classes are excluded, as CatBoost needs hours for them.
"""

import argparse
import shlex
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from markdown_tables import DOCS_DIRECTORY, TableRows, publish_table
from quality import BenchmarkDataset, read_datasets
from timing import BenchmarkRunner, parse_last_json, run_command

MAX_CLASS_COUNT = 20
STREAMLEARN_OPTIONS = {
    "streamlearn": "",
    "streamlearn, linear": "--model linear",
    "Vowpal Wabbit": "--engine vw",
}
BASELINES = {"LightGBM": "lightgbm", "CatBoost": "catboost"}


class Result(NamedTuple):
    loss: float
    seconds: float


def measure_streamlearn(dataset: BenchmarkDataset, options: str) -> Result:
    """Return the test loss and training time on `dataset` with `options`, including startup."""
    task = "" if dataset.class_count else "--task regression"
    with tempfile.TemporaryDirectory() as directory:
        input_arguments = f"{dataset.train} --label {dataset.label} {task}"
        fit = f"streamlearn fit {input_arguments} {options} -o {directory}/m"
        (measurement,) = BenchmarkRunner(run_count=1, scale=1).measure_commands(fit)
        scores = parse_last_json(
            run_command(f"streamlearn evaluate {directory}/m {dataset.test} --json --quiet")
        )
    return Result(scores["log_loss" if dataset.class_count else "rmse"], measurement.seconds)


def measure_baseline(dataset: BenchmarkDataset, baseline: str) -> Result:
    script = Path(__file__).with_name("boosting_baseline.py")
    arguments = [
        sys.executable,
        "-W",
        "ignore",
        script,
        baseline,
        dataset.train,
        dataset.test,
        dataset.label,
    ]
    command = shlex.join(map(str, arguments)) + ("" if dataset.class_count else " --regression")
    return Result(**parse_last_json(run_command(command)))


def generate_table_rows(datasets: list[BenchmarkDataset], totals: dict[str, Result]) -> TableRows:
    """Yield the table rows for `datasets`.

    Also fills `totals` with each tool's geometric mean loss ratio and total time.
    """
    names, results = [*STREAMLEARN_OPTIONS, *BASELINES], []
    yield ["loss ÷ CatBoost's, time", *names]
    for dataset in datasets:
        streamlearn_results = [
            measure_streamlearn(dataset, options) for options in STREAMLEARN_OPTIONS.values()
        ]
        results.append(
            streamlearn_results
            + [measure_baseline(dataset, baseline) for baseline in BASELINES.values()]
        )
        catboost_loss = results[-1][-1].loss
        yield [
            dataset.name,
            *(f"{loss / catboost_loss:.3f}, {seconds:.1f} s" for loss, seconds in results[-1]),
        ]
    for index, name in enumerate(names):
        ratio = statistics.geometric_mean(row[index].loss / row[-1].loss for row in results)
        totals[name] = Result(ratio, sum(row[index].seconds for row in results))
    total_cells = (f"{ratio:.3f}, {seconds:.0f} s" for ratio, seconds in totals.values())
    yield ["geometric mean, and time in all", *total_cells]


def plot_totals(totals: dict[str, Result], dataset_count: int, path: Path) -> None:
    from matplotlib.figure import Figure

    axes = Figure((6.4, 3.4), layout="constrained").subplots()
    for name, (ratio, seconds) in totals.items():
        colour = "#2f6fb0" if name.startswith("streamlearn") else "#6b737d"
        axes.plot(seconds, ratio, "o", color=colour, markersize=9)
        axes.annotate(name, (seconds, ratio), (8, 5), textcoords="offset points", color=colour)
    axes.set(
        xscale="log",
        title=f"{dataset_count} real tables on two cores; lower left is better",
        xlabel="seconds to train on all of them",
        ylabel="test loss ÷ CatBoost's",
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.18)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sets", nargs="+", metavar="SET", help="default: all")
    parser.add_argument("--write", action="store_true", help="put the table and chart into docs/")
    arguments, totals = parser.parse_args(), dict[str, Result]()
    datasets = [
        dataset
        for dataset in read_datasets(arguments.directory)
        if dataset.class_count <= MAX_CLASS_COUNT
    ]
    datasets = [
        dataset for dataset in datasets if not arguments.sets or dataset.name in arguments.sets
    ]
    publish_table("race", generate_table_rows(datasets, totals), arguments.write)
    if arguments.write:
        plot_totals(totals, len(datasets), DOCS_DIRECTORY / "race.png")


if __name__ == "__main__":
    main()
