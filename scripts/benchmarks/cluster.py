"""The benchmark on a local Dask cluster."""

from markdown_tables import TableRows
from timing import LINEAR, BenchmarkRunner, evaluate_model, parse_last_json, run_command


def benchmark_cluster(runner: BenchmarkRunner) -> TableRows:
    # A smaller input would be trained on by one worker alone.
    runner = BenchmarkRunner(runner.run_count, max(runner.scale, 0.1))
    shards = " ".join(
        runner.compress_file(runner.generate_clicks(250_000, seed)) for seed in range(10, 26)
    )
    test = runner.generate_clicks(1_000_000, seed=1)
    fit = f"streamlearn fit {shards} {LINEAR} -o m --json --quiet"
    yield [
        "workers",
        "test log loss",
        "rounds",
        "last round: rows",
        "time",
        "of which merging",
        "bytes in",
        "bytes out",
    ]
    run_command(fit)
    yield ["none", f"{evaluate_model('m', test):.4f}", *[""] * 6]
    for worker_count in (2, 4, 16):
        rounds = parse_last_json(run_command(f"{fit} --cluster local:{worker_count}"))["rounds"]
        last_round = rounds[-1]
        yield [
            str(worker_count),
            f"{evaluate_model('m', test):.4f}",
            str(len(rounds)),
            f"{last_round['rows']:,}",
            *(f"{last_round[name]:.2f} s" for name in ("seconds", "merge_seconds")),
            *(f"{last_round[name] / 1e6:.0f} MB" for name in ("bytes_in", "bytes_out")),
        ]
