"""Train and score on a small generated click log, in a temporary directory."""

import contextlib
import tempfile
from pathlib import Path

from example_utils import run_streamlearn
from make_avazu import generate_files

with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
    generate_files(Path(), 100_000)
    run_streamlearn("fit", "train.csv.gz", "--label", "click", "-o", "click.model")
    run_streamlearn("evaluate", "click.model", "later.csv.gz")
    run_streamlearn("predict", "click.model", "test.csv.gz", "--id", "id", "-o", "predictions.csv")
    print(*Path("predictions.csv").read_text().splitlines()[:4], "...", sep="\n")
