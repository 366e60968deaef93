"""The benchmark of every input format, for every command, engine and model."""

from markdown_tables import TableRows
from timing import VW, BenchmarkRunner, parse_last_json, run_command

ROW_COUNT = 1_000_000
LEARNERS = {
    "linear": {"model": "linear"},
    "net": {"model": "net"},
    "trees": {"model": "trees"},
    "auto": {"model": "auto"},
    "counts": {"model": "counts", "key": "site_id,app_id"},
    "numpy": {"engine": "numpy"},
    "vw": {"engine": "vw"},
}
PYTHON_SOURCES = {"path": "Python: a path", "frame": "pandas", "dicts": "dicts"}


def benchmark_input_formats(runner: BenchmarkRunner) -> TableRows:
    path = runner.generate_clicks(ROW_COUNT)
    templates = {
        "file": f"{{}} {path}",
        "gzip": f"{{}} {runner.compress_file(path)}",
        "pipe": f"cat {path} | {{}}",
        "Parquet": f"{{}} {runner.convert_to_parquet(path)}",
        "JSON Lines": f"{{}} {runner.convert_to_json_lines(path)}",
    }
    commands = {}
    for name, options in LEARNERS.items():
        flags = " ".join(f"--{option} {value}" for option, value in options.items())
        commands[f"`fit`, {name}"] = f"fit --label click {flags} -o {name}.model"
        commands[f"`predict`, {name}"] = f"predict -o p.csv {name}.model"
    commands |= {
        "`predict --explain 3`, linear": "predict -o p.csv --explain 3 linear.model",
        "`evaluate`": "evaluate linear.model",
        "`convert`": "convert --label click -o out.vw",
        "`profile`": "profile --label click",
        "`tune`": "tune --label click --model linear -o m",
    }
    seconds = {
        title: [
            measurement.seconds
            for measurement in runner.measure_commands(
                *(template.format(f"streamlearn {command}") for template in templates.values())
            )
        ]
        for title, command in commands.items()
    }
    for source_type in PYTHON_SOURCES:
        python_seconds = parse_last_json(
            run_command(f"python -m probes measure_python_api {source_type} {path}")
        )
        for durations, duration in zip(seconds.values(), python_seconds, strict=True):
            durations.append(duration)
    yield ["", *templates, *PYTHON_SOURCES.values()]
    for title, durations in seconds.items():
        yield [title, *(f"{duration:.2f}" for duration in durations)]
    yield from _benchmark_vowpal_wabbit(runner, path)


def _benchmark_vowpal_wabbit(runner: BenchmarkRunner, path: str) -> TableRows:
    vw_path, gzip_path = (
        runner.convert_to_vw(path, "--label click", suffix) for suffix in ("own.vw", "own.vw.gz")
    )
    templates = (
        f"{{}} -d {vw_path}",
        f"{{}} --compressed -d {gzip_path}",
        f"cat {vw_path} | {{}} -d /dev/stdin",
    )
    for title, options in (("learning", "-b 22 -f m.vw"), ("scoring", "-t -i m.vw -p p.txt")):
        measurements = runner.measure_commands(
            *(template.format(f"{VW} {options}") for template in templates)
        )
        cells = [f"{measurement.seconds:.2f}" for measurement in measurements]
        yield [f"Vowpal Wabbit, {title}", *cells, *[""] * (2 + len(PYTHON_SOURCES))]
