"""Each example script detects the signal in its generated data."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, parse_csv


def run_example(example_name, row_count):
    for script, arguments in (
        (f"make_{example_name}", ["data", "--rows", str(row_count)]),
        (example_name, ["data", "out"]),
    ):
        process = subprocess.run(
            [sys.executable, ROOT / "scripts" / f"{script}.py", *arguments],
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
    return (
        json.loads(Path("out/figures.json").read_text()),
        parse_csv(Path("out/submission.csv").read_text()),
        process,
    )


@pytest.mark.slow
def test_avazu_example():
    metrics, submission, _ = run_example("avazu", 60_000)
    baseline_metric = metrics.pop("log loss, base rate")
    assert len(metrics) == 5 and max(metrics.values()) < 0.96 * baseline_metric
    assert submission[0] == ["id", "click"] and len(submission) == 12_001


@pytest.mark.slow
def test_hotel_example():
    metrics, submission, process = run_example("hotel", 5000)
    assert 0.78 < metrics["AUC, a random quarter"] < 0.9
    assert 0.78 < metrics["AUC, later arrivals"] < 0.9
    assert "possible leak. reservation_status " in process.stdout and "leak" not in process.stderr
    assert 0 < metrics["chance that one booking is cancelled"] < 1
    assert submission[0] == ["is_canceled"]


@pytest.mark.slow
def test_expedia_example():
    metrics, submission, _ = run_example("expedia", 60_000)
    baseline_metric, counts_map, exact_key_map, network_map = metrics.values()
    assert exact_key_map > counts_map + 0.1 and min(counts_map, network_map) > 1.3 * baseline_metric
    assert submission[0] == ["id", "hotel_cluster"]
    assert len(submission) == 4001
    assert len(submission[1][1].split()) == 5


@pytest.mark.slow
def test_airbnb_example():
    metrics, submission, process = run_example("airbnb", 200_000)
    assert metrics["AUC, books or not"] > 0.8 and "actions has pay" in process.stdout
    for name in ("linear", "net", "auto"):
        assert metrics[f"NDCG@5, {name}"] > metrics["NDCG@5, base rate"] + 0.02
    assert submission[0] == ["id", "country"] and len(submission) == 1 + 5 * 1265
