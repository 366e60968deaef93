"""Generated tables, and helpers that run the library and the command."""

import csv
import functools
import io
import select
import subprocess
import sys
from pathlib import Path

import numpy as np

import streamlearn
from streamlearn.io.source import open_batches
from streamlearn.options import InputOptions
from streamlearn.runtime.engine import select_engine

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "streamlearn"]
CITY_EFFECTS = {"Lisboa": -1.0, "São Paulo": 1.2, "Zürich": 0.0, "NA": 0.6, "Oslo": -0.5}

# For tests of the linear model, and tests that need any fast model. `model=` overrides it.
fit_linear = functools.partial(streamlearn.fit, model="linear")


def generate_bookings(row_count, seed=0, class_count=2):
    """Return `row_count` rows of text in which every type of column predicts the label."""
    rng, rows = np.random.default_rng(seed), []
    for row_index in range(row_count):
        city = list(CITY_EFFECTS)[rng.integers(len(CITY_EFFECTS))]
        nights, price = int(rng.integers(1, 15)), round(float(rng.gamma(4, 30)), 2)
        day = np.datetime64("2023-01-01") + np.timedelta64(int(rng.integers(365)), "D")
        score = (
            CITY_EFFECTS[city]
            + (nights - 7) / 5
            + (price - 120) / 100
            + 1.2 * (day.item().weekday() > 4)
            - 0.6
        )
        score += rng.logistic()
        label = (
            ("no", "yes")[score > 0]
            if class_count == 2
            else "abcdefgh"[int(np.clip(score + class_count / 2, 0, class_count - 1))]
        )
        rows.append(
            {
                "ref": f"r{seed}-{row_index}",
                "city": city,
                "nights": str(nights),
                "price": str(price) if rng.random() > 0.05 else "",
                "arrival": str(day),
                "cancelled": label,
            }
        )
    return rows


def generate_clicks(row_count, seed=0, intercept=-1.0, interaction_scale=0.0):
    """Return rows of categorical codes. `interaction_scale` scales the effect of (a, b)."""
    effect_rng, rng = np.random.default_rng(99), np.random.default_rng(seed)
    codes = {name: rng.integers(0, 12, row_count) for name in "abcd"}
    score = intercept + sum(effect_rng.normal(0, 0.5, 12)[values] for values in codes.values())
    score = score + interaction_scale * effect_rng.normal(0, 1, (12, 12))[codes["a"], codes["b"]]
    labels = (score + rng.logistic(size=row_count) > 0).astype(int).tolist()
    columns = {name: [f"{name}{code}" for code in values] for name, values in codes.items()} | {
        "y": labels
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def format_csv(rows, **dialect):
    stream = io.StringIO()
    writer = csv.DictWriter(stream, list(rows[0]), **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows)
    return stream.getvalue()


def create_csv_stream(rows):
    return io.StringIO(format_csv(rows))


def write_file(path, content):
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def write_csv(path, rows, **dialect):
    return write_file(path, format_csv(rows, **dialect))


def set_kernels_enabled(is_enabled):
    select_engine("numba" if is_enabled else "numpy")


def read_text_batches(source, uses_kernels=True, **options):
    set_kernels_enabled(uses_kernels)
    return [batch.parse() for batch in open_batches(source, InputOptions.parse(options))]


def create_text_batch(columns, uses_kernels=True, **dialect):
    rows = [
        dict(zip(columns, row, strict=True)) | {"end": "x"}
        for row in zip(*columns.values(), strict=True)
    ]
    (batch,) = read_text_batches(
        io.StringIO(format_csv(rows, **dialect)),
        uses_kernels,
        delimiter=dialect.get("delimiter", ","),
    )
    return batch


def predict_all(model, source, **options):
    return np.concatenate(list(model.predict(source, **options)))


def run_command(*arguments, status=0, stdin=b"", **popen_options):
    """Run the CLI in a subprocess, assert its exit `status`, and return the decoded result."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        timeout=200,
        **popen_options,
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    assert "unexpected" not in result.stderr
    assert "Warning:" not in result.stderr
    return result


def run_python(program):
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    return result


def start_command(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*COMMAND, *map(str, arguments)], bufsize=0, **pipes)


def read_output_line(process):
    assert select.select([process.stdout], [], [], 100)[0], "no output within 100 s"
    return process.stdout.readline().decode()


def parse_csv(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def list_current_directory():
    return sorted(path.name for path in Path().iterdir())
