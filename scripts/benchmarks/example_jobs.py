"""Benchmarks on generated inputs of the example scripts."""

import json
from pathlib import Path

from markdown_tables import TableRows
from timing import BenchmarkRunner, ensure_file, run_command

KEYS = [
    "user_location_country,user_location_region,user_location_city,hotel_market,orig_destination_distance",
    "srch_destination_id",
]  # fmt: skip


def generate_inputs(runner: BenchmarkRunner, job: str, row_count: int) -> str:
    return ensure_file(
        f"{job}-{runner.scale_row_count(row_count)}",
        f"python -m make_{job} {{}} --rows {runner.scale_row_count(row_count)}",
    )


def benchmark_counts(runner: BenchmarkRunner) -> TableRows:
    train = f"{generate_inputs(runner, 'expedia', 10_000_000)}/train.csv"
    weights = "--derive 'w=if(is_booking=1, 1, 0.15)' --weight w"
    measurement, baseline = runner.measure_commands(
        f"streamlearn fit {train} --label hotel_cluster --model counts "
        f"--key {KEYS[0]} --key {KEYS[1]} {weights} -o m",
        f"python -m baselines count_with_pandas {train} {' '.join(KEYS)}",
    )
    yield ["", "streamlearn", "pandas", "speed"]
    yield [
        "weighted counts for two keys",
        str(measurement),
        str(baseline),
        measurement.format_speedup(baseline),
    ]


def benchmark_examples(runner: BenchmarkRunner) -> TableRows:
    yield ["recipe", "generated rows", "time, peak memory", "validation"]
    for job, row_count in (("avazu", 4_000_000), ("expedia", 10_000_000), ("airbnb", 10_000_000)):
        measurement = run_command(
            f"python -m {job} {generate_inputs(runner, job, row_count)} out-{job}"
        )
        metrics = json.loads(Path(f"out-{job}/figures.json").read_text())
        yield [
            job,
            f"{runner.scale_row_count(row_count):,}",
            str(measurement),
            "<br>".join(f"{name}: {value:.3f}" for name, value in metrics.items()),
        ]
