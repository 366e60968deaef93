"""Run and measure commands. Imports are minimal, as a child process inherits the peak memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

VW = "python -m vowpalwabbit --quiet --loss_function logistic"
VW_FTRL = f"{VW} -b 22 --ftrl --ftrl_alpha 0.1"
AS_TOKENS = "--label click --ignore id --categorical '*' -b 22"
LINEAR = f"{AS_TOKENS} --model linear"


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    min_seconds: float = 0  # over the runs of which this is the median

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"

    def format_speedup(self, baseline: "Measurement") -> str:
        return f"{baseline.seconds / self.seconds:.1f}x"


def run_command(command: str) -> Measurement:
    with tempfile.TemporaryFile("w+") as output:
        start_time = time.perf_counter()
        child = subprocess.Popen(
            command, shell=True, stdout=output, stderr=output, stdin=subprocess.DEVNULL
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start_time
        output.seek(0)
        if child.returncode:
            sys.exit(f"{command}\n{output.read()}")
        return Measurement(
            seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output.read()
        )


def warm_page_cache(command: str) -> None:
    """Read the files named in `command` into the page cache, so that disk I/O is not timed."""
    for path in filter(os.path.isfile, command.split()):
        subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)


def parse_last_json(measurement: Measurement) -> Any:
    return json.loads(measurement.output.splitlines()[-1])


def evaluate_model(model: str, test: str, metric: str = "log_loss") -> float:
    metrics = parse_last_json(run_command(f"streamlearn evaluate {model} {test} --json --quiet"))
    return metrics[metric]


def evaluate_vw_model(model: str, test: str, program: str = VW) -> float:
    log = run_command(f"{program.replace(' --quiet', '')} -t -i {model} -d {test}").output
    return float(log.split("average loss = ")[1].split()[0])


def ensure_file(name: str, command: str) -> str:
    """Return `name`. If that file does not exist, run `command`, which writes to `{}`."""
    if not Path(name).exists():
        run_command(f"{command.replace('{}', f'new.{name}')} && mv new.{name} {name} && sync")
    return name


@dataclass
class BenchmarkRunner:
    run_count: int
    scale: float

    def scale_row_count(self, row_count: int) -> int:
        return max(int(row_count * self.scale), 1000)

    def measure_commands(self, *commands: str) -> list[Measurement]:
        """Return each command's median run. A run that compiled kernels is repeated."""
        measurements: list[list[Measurement]] = [[] for _ in commands]
        for _ in range(self.run_count):
            for command, runs in zip(commands, measurements, strict=True):
                warm_page_cache(command)
                run = run_command(command)
                runs.append(run_command(command) if "Compiling" in run.output else run)
        return [
            statistics.median_low(runs)._replace(min_seconds=min(runs).seconds)
            for runs in measurements
        ]

    def generate_clicks(self, row_count: int, seed: int = 0) -> str:
        return self._generate_table("clicks", row_count, seed)

    def generate_orders(self, row_count: int, seed: int = 0) -> str:
        return self._generate_table("orders", row_count, seed)

    def _generate_table(self, table_name: str, row_count: int, seed: int) -> str:
        return ensure_file(
            f"{table_name}-{self.scale_row_count(row_count)}-{seed}.csv",
            f"python -m make_{table_name} {self.scale_row_count(row_count)} {{}} --seed {seed}",
        )

    def convert_to_json_lines(self, path: str) -> str:
        return ensure_file(
            f"{path}.jsonl", f"python -m baselines convert_to_json_lines {path} {{}}"
        )

    def convert_to_parquet(self, path: str) -> str:
        return ensure_file(f"{path}.parquet", f"python -m baselines convert_to_parquet {path} {{}}")

    def compress_file(self, path: str) -> str:
        return ensure_file(f"{path}.gz", f"gzip -6 < {path} > {{}}")

    def convert_to_vw(self, path: str, options: str = AS_TOKENS, suffix: str = "vw") -> str:
        return ensure_file(f"{path}.{suffix}", f"streamlearn convert {path} {options} -o {{}}")
