"""Benchmarks on tables of different shapes."""

import os
from dataclasses import replace

from markdown_tables import TableRows
from orders import CLASSIFICATION_OPTIONS, REGRESSION_OPTIONS
from timing import VW, BenchmarkRunner, Measurement, ensure_file

SED_TRANSFORMS = {  # of the click log: a file name, and a script for sed
    "CRLF": ("crlf", r"s/$/\r/"),
    "every field quoted": ("quoted", 's/,/","/g; s/.*/"&"/'),
    "with blank lines": ("blank", "0~1000G"),
}
SHAPES = {  # rows, and options
    "5 columns": ("narrow", 10_000_000, ""),
    "2,000 columns": ("wide", 40_000, ""),
    "30 columns of decimals": ("numbers", 1_000_000, ""),
    "30 columns of counts, a third missing": ("sparse", 4_000_000, ""),
    "long quoted text, `--tokens`": ("text", 400_000, "--tokens c0"),
    "free text with accents": ("prose", 400_000, ""),
    "dates in four spellings": ("dates", 4_000_000, ""),
    "accented text": ("accented", 2_000_000, ""),
    "100 classes": ("classes", 2_000_000, "--classes 0..99"),
}


def format_throughput(path: str, measurement: Measurement) -> str:
    return f"{os.path.getsize(path) / 1e6 / measurement.seconds:,.0f}"


def generate_table(runner: BenchmarkRunner, shape: str, row_count: int) -> str:
    command = f"python -m make_shape {shape} {runner.scale_row_count(row_count)} {{}}"
    return ensure_file(f"{shape}-{runner.scale_row_count(row_count)}.csv", command)


def benchmark_shapes(runner: BenchmarkRunner) -> TableRows:
    clicks = runner.generate_clicks(2_000_000)
    orders = runner.generate_orders(2_000_000)
    cases = {
        "clicks": (clicks, ""),
        "clicks, `-b 18`": (clicks, "-b 18"),
        "clicks, `-b 28`": (clicks, "-b 28"),
        "clicks, JSON Lines": (runner.convert_to_json_lines(clicks), ""),
        "orders": (orders, CLASSIFICATION_OPTIONS),
        "orders, Parquet": (runner.convert_to_parquet(orders), CLASSIFICATION_OPTIONS),
        "orders, a number as the label": (orders, REGRESSION_OPTIONS),
    }
    for title, (name, sed_script) in SED_TRANSFORMS.items():
        cases[f"clicks, {title}"] = (
            ensure_file(f"{name}-{clicks}", f"sed '{sed_script}' {clicks} > {{}}"),
            "",
        )
    for title, (shape, row_count, options) in SHAPES.items():
        cases[title] = generate_table(runner, shape, row_count), options
    single_runner = replace(runner, run_count=1)
    commands = ("fit", "predict", "evaluate", "convert", "profile")
    yield ["", "size", "`fit`'s memory", *(f"`{command}`" for command in commands)]
    for title, (path, options) in cases.items():
        input_arguments = (
            f"{path} {options}" if "--label" in options else f"{path} --label click {options}"
        )
        bits = options if options.startswith("-b") else "-b 22"
        is_multiclass = "--classes" in options
        vw = VW.replace("logistic", "squared") if options == REGRESSION_OPTIONS else VW
        token_options = "--tokens c0" * path.startswith("prose")  # `convert` needs --tokens
        (convert,) = single_runner.measure_commands(
            f"streamlearn convert {input_arguments} {token_options} -o out.vw"
        )
        fit, vw_fit = runner.measure_commands(
            f"streamlearn fit {input_arguments} --model linear --passes 1 -o m",
            f"{vw} {bits} {'--oaa 100' * is_multiclass} -d out.vw -f m.vw",
        )
        predict, vw_predict, evaluate, profile = single_runner.measure_commands(
            f"streamlearn predict m {path} {'--top 5' * is_multiclass} -o p.csv",
            f"{vw} -t -i m.vw -d out.vw -p p.txt",
            f"streamlearn evaluate m {path}",
            f"streamlearn profile {input_arguments.removesuffix(bits)}",
        )
        yield [
            title,
            f"{os.path.getsize(path) / 1e6:,.0f} MB",
            f"{fit.megabytes:,.0f} MB",
            f"{format_throughput(path, fit)} ({fit.format_speedup(vw_fit)})",
            f"{format_throughput(path, predict)} ({predict.format_speedup(vw_predict)})",
            *(format_throughput(path, measurement) for measurement in (evaluate, convert, profile)),
        ]


def benchmark_models(runner: BenchmarkRunner) -> TableRows:
    """Time the slower models on a small table of each shape."""
    names = ("trees", "auto")
    steps = ("`fit`", "`predict`")
    yield ["", "rows", *(f"{step}, {name}" for name in names for step in steps)]
    for title, (shape, row_count, options) in SHAPES.items():
        path, commands = generate_table(runner, shape, row_count // 200), []
        top_option = "--top 5" if "--classes" in options else ""
        for name in names:
            commands.append(f"streamlearn fit {path} --label click {options} --model {name} -o m")
            commands.append(f"streamlearn predict m {path} {top_option} -o p.csv")
        yield [
            title,
            f"{runner.scale_row_count(row_count // 200):,}",
            *map(str, runner.measure_commands(*commands)),
        ]
