"""Benchmarks on generated click logs."""

import itertools
import tempfile

from markdown_tables import TableRows
from timing import (
    AS_TOKENS,
    LINEAR,
    VW,
    VW_FTRL,
    BenchmarkRunner,
    Measurement,
    ensure_file,
    evaluate_model,
    evaluate_vw_model,
    parse_last_json,
    run_command,
    warm_page_cache,
)

MILLION = 1_000_000
ESTIMATED_CORE_COUNTS = (2, 8, 16)  # 2 is included to show the estimation error


def benchmark_headline(runner: BenchmarkRunner) -> TableRows:
    train = runner.generate_clicks(4 * MILLION)
    test = runner.generate_clicks(MILLION, seed=1)
    large_path = runner.generate_clicks(20 * MILLION)
    vw_path = runner.convert_to_vw(train)
    vw_test_path = runner.convert_to_vw(test)
    fit_prefix = f"streamlearn fit {train}"
    gzip_command = f"streamlearn fit {runner.compress_file(train)} --label click --model linear"
    default_command = f"{fit_prefix} --label click"
    net_command = f"{fit_prefix} {AS_TOKENS.removesuffix(' -b 22')} --model net"
    groups = [
        (
            f"{VW_FTRL} -d {vw_path} -f m.vw",
            {
                "`fit --model linear`": f"{fit_prefix} {LINEAR}",
                "the same from gzip, no other option but `--label`": gzip_command,
                "`fit --engine numpy`": f"{fit_prefix} {LINEAR} --engine numpy",
            },
        ),
        (
            f"{VW_FTRL} -d {runner.convert_to_vw(large_path)} -f m.vw",
            {"`fit --model linear`, 20 million rows": f"streamlearn fit {large_path} {LINEAR}"},
        ),
        (
            f"{VW} -b 22 --ftrl --ftrl_alpha 0.02 -q :: -d {vw_path} -f m.vw",
            {
                "`fit -q '*,*'`, against `-q ::`": f"{fit_prefix} {LINEAR} -q '*,*'",
                "`fit --model net`, against `-q ::`": net_command,
                "`fit` with no option but `--label`, against `-q ::`": default_command,
            },
        ),
    ]
    yield ["", "streamlearn", "Vowpal Wabbit", "speed", "fastest runs", "our log loss", "its"]
    for baseline_command, fit_commands in groups:
        commands = (
            f"{command} -o {index}.model" for index, command in enumerate(fit_commands.values())
        )
        baseline, *measurements = runner.measure_commands(baseline_command, *commands)
        loss = evaluate_vw_model("m.vw", vw_test_path)
        for index, (title, measurement) in enumerate(zip(fit_commands, measurements, strict=True)):
            losses = f"{evaluate_model(f'{index}.model', test):.4f}", f"{loss:.4f}"
            yield [title, *format_comparison(measurement, baseline), *losses]
    run_command(f"{fit_prefix} {LINEAR} -o 0.model && {VW_FTRL} -d {vw_path} -f m.vw")
    measurements = runner.measure_commands(
        f"streamlearn predict 0.model {train} -o p.csv", f"{VW} -t -i m.vw -d {vw_path} -p p.txt"
    )
    yield ["`predict`, against `-t -p`", *format_comparison(*measurements), "", ""]


def format_comparison(measurement: Measurement, baseline: Measurement) -> list[str]:
    speedup = baseline.min_seconds / measurement.min_seconds
    fastest_run_text = (
        f"{baseline.min_seconds:.2f} ÷ {measurement.min_seconds:.2f} = {speedup:.1f}x"
    )
    return [str(measurement), str(baseline), measurement.format_speedup(baseline), fastest_run_text]


def benchmark_scale(runner: BenchmarkRunner) -> TableRows:
    yield ["", "time, peak memory"]
    tiny_csv, large_csv = runner.generate_clicks(1000), runner.generate_clicks(20 * MILLION)
    medium_csv = runner.generate_clicks(4 * MILLION)
    linear_command = f"streamlearn fit {tiny_csv} --label click --model linear -o s.model"
    commands = {
        "`--help`": "streamlearn --help",
        "`fit`, 1,000 rows": linear_command,
        "`predict`, 1,000 rows": f"streamlearn predict s.model {tiny_csv}",
        "`fit` of the default model, 1,000 rows": f"streamlearn fit {tiny_csv} --label click -o m",
        "`fit`, 4 million rows": f"streamlearn fit {medium_csv} {LINEAR} -o m",
        "`fit`, 40 million rows": f"streamlearn fit {large_csv} {large_csv} {LINEAR} -o m",
    }
    for order, passes in itertools.product(("never", "always"), (1, 3)):
        options = f"--shuffle {order} --passes {passes}"
        commands[f"`fit {options}`, 20 million rows"] = (
            f"streamlearn fit {large_csv} {LINEAR} {options} -o m"
        )
    for title, measurement in zip(
        commands, runner.measure_commands(*commands.values()), strict=True
    ):
        yield [title, str(measurement)]
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_measurement = run_command(f"XDG_CACHE_HOME={cache_directory} {linear_command}")
    yield ["the very first `fit`, which compiles", str(cold_measurement)]


def benchmark_latency(runner: BenchmarkRunner) -> TableRows:
    yield ["one row", "live pipe", "`predict_one`"]
    path = runner.generate_clicks(MILLION, seed=1)
    for options in (
        "--model linear",
        "--engine numpy",
        "--engine vw",
        "--model net",
        "--model trees",
        "--model auto",
        "--model linear --date hour:%y%m%d%H",
        "--model linear --derive day=hour//100",
    ):
        run_command(f"streamlearn fit {path} --label click {options} -o m")
        latencies = parse_last_json(run_command(f"python -m probes measure_latency m {path}"))
        yield [f"`{options}`", f"{latencies['pipe']:.2f} ms", f"{latencies['python']:.2f} ms"]


def benchmark_tools(runner: BenchmarkRunner) -> TableRows:
    train = runner.generate_clicks(4 * MILLION)
    vw_path, gzip_path = runner.convert_to_vw(train), runner.compress_file(train)
    default_vw_path = runner.convert_to_vw(train, "--label click", "defaults.vw")
    sites_command = f"tail -n +2 {train} | cut -d, -f6 | sort -u | awk '{{print $0 \",\" NR % 97}}'"
    table = ensure_file("sites.csv", f"(echo site_id,size; {sites_command}) > {{}}")
    derive_options = (
        f"--derive day=hour//100 --derive h=hour%100 --derive 'area=C15*C16' --join {table}:site_id"
    )
    baseline_case = "`fit`", f"streamlearn fit {train} --label click --model linear -o m"
    pairs = {
        "`convert`": (
            f"streamlearn convert {train} {AS_TOKENS} -o out.vw",
            "a `csv`-module script",
            f"python -m baselines convert_to_vw {train} out.vw",
        ),
        "`fit --engine numpy`": (
            f"streamlearn fit {train} {LINEAR} --engine numpy -o m",
            "`csv`, `FeatureHasher`, `SGDClassifier`",
            f"python -m baselines fit_scikit_learn {train}",
        ),
        "`fit --engine vw`": (
            f"streamlearn fit {train} {LINEAR} --engine vw -o m",
            "Vowpal Wabbit on converted text",
            f"{VW} -b 22 -d {vw_path} -f m.vw",
        ),
        "the same from gzip": (
            f"streamlearn fit {gzip_path} {LINEAR} --engine vw -o m",
            "Vowpal Wabbit on converted text",
            f"{VW} -b 22 -d {vw_path} -f m.vw",
        ),
        "the same with no option but `--label`": (
            f"streamlearn fit {gzip_path} --label click --engine vw -o m",
            "Vowpal Wabbit on converted text",
            f"{VW} -b 22 -d {default_vw_path} -f m.vw",
        ),
        "`fit` with three expressions and a join": (
            f"{baseline_case[1]} {derive_options}",
            *baseline_case,
        ),
        "`profile`": (f"streamlearn profile {train} --label click", *baseline_case),
        "`tune`, 20 trials": (
            f"streamlearn tune {train} --label click --model linear -o m",
            *baseline_case,
        ),
    }
    yield ["", "streamlearn", "compared with", "its figures", "our time over its"]
    for title, (command, name, baseline_command) in pairs.items():
        measurement, baseline = runner.measure_commands(command, baseline_command)
        yield [
            title,
            str(measurement),
            name,
            str(baseline),
            f"{measurement.seconds / baseline.seconds:.2f}",
        ]


def benchmark_stages(runner: BenchmarkRunner) -> TableRows:
    """Time each stage. On more cores, `fit` is bounded by the longest sequential stage."""
    train, small_path = runner.generate_clicks(4 * MILLION), runner.generate_clicks(1000)
    fit_prefix = f"streamlearn fit {LINEAR} --passes 1 -o m"
    (startup_seconds,) = (
        measurement.seconds for measurement in runner.measure_commands(f"{fit_prefix} {small_path}")
    )
    warm_page_cache(
        probe_command := f"python -m probes measure_stages {train} {runner.compress_file(train)}"
    )
    stage_seconds = parse_last_json(run_command(probe_command))
    estimates = [f"estimate, {count} cores" for count in ESTIMATED_CORE_COUNTS]
    yield ["", "start-up", *stage_seconds, "the rest", "whole `fit`", *estimates]
    for title, path, unused_stage in (
        ("CSV", train, "gunzip"),
        ("gzip", runner.compress_file(train), "read"),
    ):
        parallel_run, serial_run = runner.measure_commands(
            f"{fit_prefix} {path}", f"{fit_prefix} {path} --threads 1"
        )
        stages = stage_seconds | {unused_stage: 0}
        other_seconds = max(serial_run.seconds - startup_seconds - sum(stages.values()), 0)
        sequential_seconds = max(stages["read"], stages["gunzip"], stages["learn"])
        durations = [startup_seconds, *stages.values(), other_seconds, parallel_run.seconds]
        durations += [
            startup_seconds
            + other_seconds
            + max(sum(stages.values()) / core_count, sequential_seconds)
            for core_count in ESTIMATED_CORE_COUNTS
        ]
        yield [title, *(f"{seconds:.2f} s" if seconds else "" for seconds in durations)]
