"""Utilities for the demo and the examples: find the input files and run streamlearn commands."""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def parse_directories(description: str | None) -> tuple[Path, Path]:
    """Return the data and output directories from the command line, and create the latter."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the directory of the input files")
    parser.add_argument("out", type=Path, help="the directory for models, metrics and predictions")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    return arguments.data, arguments.out


def find_data_file(directory: Path, name: str) -> Path:
    """Return the path of the CSV file `name`, compressed or not. Exit if there is none."""
    for suffix in (".csv", ".csv.gz", ".gz", ".csv.zip", ""):
        if (path := directory / (name + suffix)).is_file():
            return path
    sys.exit(f"{directory} has no {name}.csv, plain or compressed.")


def run_streamlearn(*arguments: object) -> Any:
    """Print a command and run it. With --json, return its parsed output."""
    command_arguments = [str(argument) for argument in arguments]
    print(f"\n$ streamlearn {shlex.join(command_arguments)}", flush=True)
    output = subprocess.PIPE if "--json" in command_arguments else None
    process = subprocess.run(
        [sys.executable, "-m", "streamlearn", *command_arguments], stdout=output
    )
    if process.returncode:
        sys.exit(process.returncode)
    return json.loads(process.stdout) if output else None


@contextmanager
def start_server(*arguments: object) -> Iterator[int]:
    """Print a `serve` command, run it on a free port of 127.0.0.1, and yield the port."""
    command_arguments = ["serve", *map(str, arguments), "--port", "0"]
    print(f"\n$ streamlearn {shlex.join(command_arguments)}", flush=True)
    command = [sys.executable, "-m", "streamlearn", *command_arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for log_line in server.stderr:
                print(log_line, end="", file=sys.stderr)
                if log_line.startswith("Serving"):
                    break
            else:
                sys.exit(server.wait())
            yield int(log_line.rpartition(":")[2])
        finally:
            server.terminate()


def write_metrics(output_directory: Path, metrics: dict[str, float]) -> None:
    print()
    for name, value in metrics.items():
        print(f"{name:40}{value:.4f}")
    (output_directory / "figures.json").write_text(json.dumps(metrics, indent=2))
