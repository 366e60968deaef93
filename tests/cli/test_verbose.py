"""`-v` logs the plan, each retry with its reason, and each stage's time to standard error."""

import json
import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

import numpy as np
import pytest
from helpers import COMMAND, run_command

from streamlearn.cli.common import ERASE_LINE
from streamlearn.schema.inference_sample import INFERENCE_SAMPLE_CELL_COUNT

STAGE_PATTERN = re.compile(r"^(.+) took \d+\.\d\d s\.$", re.MULTILINE)
PLAN_OR_RETRY_PATTERN = re.compile(r"^(?:Plan:|Retry \d).*$", re.MULTILINE)
LINEAR_OPTIONS = ["--model", "linear", "--passes", "1", "-o", "m", "--json"]


def generate_csv_with_sorted_tail(column_count=50):
    """Return CSV text whose labels are random in the inference sample and positive at the end."""
    shuffled_row_count = int(1.2 * INFERENCE_SAMPLE_CELL_COUNT / column_count)
    labels = np.random.default_rng(0).integers(2, size=shuffled_row_count).tolist() + [1] * 30_000
    header = "".join(f"x{index}," for index in range(1, column_count)) + "y\n"
    return header + "".join(
        "abc"[index % 3] + ",a" * (column_count - 2) + f",{label}\n"
        for index, label in enumerate(labels)
    )


def test_fit_logs_the_plan_and_stages_only_with_verbose(train_path):
    arguments = ["fit", train_path, "--label", "cancelled", *LINEAR_OPTIONS, "--quiet"]
    default_result, verbose_result = run_command(*arguments), run_command(*arguments, "-v")
    assert default_result.stderr == ""
    assert verbose_result.stdout == default_result.stdout
    (plan,) = PLAN_OR_RETRY_PATTERN.findall(verbose_result.stderr)
    assert plan.startswith("Plan: model linear, rows in memory, shuffled, 1 pass")
    assert STAGE_PATTERN.findall(verbose_result.stderr) == [
        "Schema inference",
        "Opening the dataset",
        "Training",
        "Calibration and diagnostics",
        "Saving",
    ]


@pytest.mark.slow
def test_fit_logs_a_retry_with_its_reason_and_the_new_plan():
    csv_text = generate_csv_with_sorted_tail()
    result = run_command("fit", "--label", "y", *LINEAR_OPTIONS, "-v", stdin=csv_text)
    first_plan, retry, second_plan = PLAN_OR_RETRY_PATTERN.findall(result.stderr)
    assert "rows streamed, in order" in first_plan
    assert retry.startswith("Retry 1, because the rows need shuffling: ")
    assert "sorted or grouped by label" in retry
    assert "rows on disk, shuffled" in second_plan
    assert STAGE_PATTERN.findall(result.stderr).count("Training") == 2
    assert json.loads(result.stdout)["rows"] == csv_text.count("\n") - 1


@pytest.mark.slow
def test_tune_logs_the_plan_and_the_time_of_its_trials(train_path):
    arguments = ["tune", train_path, "--label", "cancelled", "--trials", 2, *LINEAR_OPTIONS]
    result = run_command(*arguments, "--verbose")
    assert "Plan: model linear" in result.stderr
    assert "Trials" in STAGE_PATTERN.findall(result.stderr)
    assert json.loads(result.stdout)["trials"]


@pytest.mark.slow
def test_log_message_erases_the_progress_bar_on_a_terminal(train_path):
    controller_fd, terminal_fd = pty.openpty()
    termios.tcsetwinsize(terminal_fd, (40, 120))
    arguments = ["fit", train_path, "--label", "cancelled", *LINEAR_OPTIONS, "-v"]
    subprocess.run([*COMMAND, *arguments], stderr=terminal_fd, check=True, timeout=200)
    os.close(terminal_fd)
    terminal_output = ""
    with suppress(OSError):  # Linux reports the end of a terminal's output as an error
        while chunk := os.read(controller_fd, 100_000):
            terminal_output += chunk.decode(errors="replace")
    os.close(controller_fd)
    assert "rows/s" in terminal_output
    assert f"{ERASE_LINE}Training took" in terminal_output
