"""Test `convert` and the vw engine against Vowpal Wabbit, including its failure modes."""

import gzip
import math
import os
import resource
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import vowpalwabbit
from helpers import (
    fit_linear,
    generate_bookings,
    generate_clicks,
    list_current_directory,
    predict_all,
    run_command,
    write_csv,
    write_file,
)

import streamlearn
from streamlearn import DataError, StreamlearnError, UsageError
from streamlearn.learners.vowpal_wabbit.process import VowpalWabbitProcess
from streamlearn.storage import model_file

SPECIAL_STRINGS = [
    "a b",
    "a_b",
    "a%20b",
    "a:1",
    "a|b",
    "a\tb",
    "a\nb",
    "a\rb",
    "a=b",
    "007",
    "7",
    "'q",
    "é",
    "a\\",
    "\0",
    "save_x",
    "",
]


def convert_to_lines(rows, **options):
    streamlearn.convert(rows, "out.vw", **options)
    return Path("out.vw").read_bytes().decode().split("\n")[:-1]


def parse_lines(lines, arguments=""):
    """Return each line's tag and (namespace, slot, value) features, from the library's parser."""
    workspace, examples = vowpalwabbit.Workspace(f"--quiet --noconstant -b 24 {arguments}"), []
    for line in lines:
        example = workspace.parse(line)
        namespaces = [chr(example.namespace(n)) for n in range(example.num_namespaces())]
        features = [
            (s, example.feature(s, n), example.feature_weight(s, n))
            for s in namespaces
            for n in range(example.num_features_in(s))
        ]
        examples.append((example.get_tag(), features))
        workspace.finish_example(example)
    return examples


def run_vw(command):
    return subprocess.run(
        [sys.executable, "-m", "vowpalwabbit", *shlex.split(command)[1:]],
        capture_output=True,
        text=True,
        check=True,
    )


def list_child_pids():
    """Return child process IDs, read per thread. A thread may exit during the scan."""
    child_pids = []
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            pids = (task / "children").read_text().split()
            child_pids += [
                p for p in pids if b"child.py" in Path(f"/proc/{p}/cmdline").read_bytes()
            ]
    return child_pids


def test_text_format_of_each_column_type():
    rows = [
        {
            "id": "r1",
            "t": "x",
            "n": "12.0",
            "p": "-1.5",
            "d": "2020-01-01 05:00",
            "s": "b a b",
            "w": "2.5",
            "y": "no",
        },
        {"id": "r2", "t": "", "n": "NA", "p": "3", "d": "", "s": "", "w": "1", "y": "yes"},
    ]
    first_line, second_line = convert_to_lines(rows, label="y", id="id", weight="w", tokens="s")
    assert first_line == (
        "-1 2.5 'r1|a d@year=2020 d@month=1 d@day=1 d@weekday=2 d@hour=5 d@date=18262 "
        "d@time:0.00006 n:2.5649493 n=12 p:-0.91629076 s=a s=b t=x"
    )
    assert second_line == "1 1 'r2|a d= n= p:1.3862944 p=3 s= t="
    assert convert_to_lines(rows, only="n,p", raw_numbers=True, numeric="n", categorical="p") == [
        "|a n:12 p=-1.5",
        "|a n= p=3",
    ]


def test_special_characters_in_values_and_ids_are_escaped():
    lines = convert_to_lines(
        [{"id": text, "t": f"<{text}>", "y": n % 2} for n, text in enumerate(SPECIAL_STRINGS)],
        label="y",
        id="id",
    )
    examples = parse_lines(lines)
    assert [unquote(tag) for tag, _ in examples] == SPECIAL_STRINGS
    assert all(len(features) == 1 and features[0][2] == 1 for _, features in examples)
    assert len({features[0][1] for _, features in examples}) == len(SPECIAL_STRINGS)


def test_special_characters_in_column_names_are_escaped():
    names = [name for name in SPECIAL_STRINGS if name.strip("\0")]
    ((_, features),) = parse_lines(convert_to_lines([dict.fromkeys(names, 0.5)]))
    assert len({slot for _, slot, _ in features}) == len(names)
    assert all(value == pytest.approx(math.log(1.5)) for _, _, value in features)


def test_conversion_of_a_row_is_independent_of_other_rows():
    rows = generate_bookings(1500)
    assert convert_to_lines(rows, label="cancelled")[:40] == convert_to_lines(
        rows[:40], label="cancelled"
    )
    assert "ref=r0-0" in convert_to_lines(rows, label="cancelled")[0]


def test_missing_label_column_is_accepted_but_a_typo_is_rejected():
    rows = [{"x": "a", "id": "1"}, {"x": "b", "id": "2"}]
    assert convert_to_lines(rows, label="click", weight="w", id="id") == ["'1|a x=a", "'2|a x=b"]
    with pytest.raises(UsageError, match="Did you mean"):
        convert_to_lines(generate_bookings(9), label="canceled")


def test_multiclass_labels_require_classes_and_are_one_based():
    rows = [{"x": "a", "y": name} for name in ["b", "c", "a a"] * 5]
    with pytest.raises(DataError, match="--classes 'a a,b,c'"):
        convert_to_lines(rows, label="y")
    assert [
        line.split()[0] for line in convert_to_lines(rows, label="y", classes="c,b,a a")[:3]
    ] == ["2", "1", "3"]


@pytest.mark.parametrize(
    ("options", "cross_count"),
    [
        ({"namespace": ["site=a,b", "sex=c"], "cross": "site,sex"}, 2),
        ({"cross": "*,*"}, 6),
        ({"namespace": "n=a,b,c", "cross": ["n,n", "a,b,d"]}, 4),
    ],
    ids=str,
)
def test_printed_flags_generate_exactly_the_requested_crosses(options, cross_count):
    command = streamlearn.convert(generate_clicks(10), "out.vw", label="y", **options).command
    assert f"total feature number = {10 * (4 + 1 + cross_count)}\n" in run_vw(command).stderr


@pytest.mark.slow
@pytest.mark.parametrize("class_arguments", [[], ["--classes", "a,b,c,d"]])
def test_the_printed_command_trains_on_the_output(class_arguments):
    path = write_csv("t.csv", generate_bookings(3000, 0, 4 if class_arguments else 2))
    result = run_command(
        "convert", path, "--label", "cancelled", "--id", "ref", "-o", "out.vw.gz", *class_arguments
    )
    assert (
        gzip.decompress(Path("out.vw.gz").read_bytes()).decode()
        == run_command(
            "convert", path, "--label", "cancelled", "--id", "ref", *class_arguments
        ).stdout
    )
    log = run_vw(result.stderr.splitlines()[-1] + " -p p.txt").stderr
    assert "number of examples = 3000" in log
    assert float(log.split("average loss = ")[1].split()[0]) < 0.62
    assert 0 < float(Path("p.txt").read_text().splitlines()[-1].split()[0].split(":")[-1]) < 1


@pytest.mark.parametrize("optimizer", [None, "ftrl", "sgd", "adagrad"])
def test_optimizers_converge_with_large_feature_values(optimizer):
    train_rows, test_rows = (
        [row | {"hour": 14102100 + n % 24} for n, row in enumerate(generate_clicks(6000, seed))]
        for seed in (0, 1)
    )
    scores = fit_linear(train_rows, label="y", engine="vw", optimizer=optimizer, passes=1).evaluate(
        test_rows
    )
    assert scores.log_loss < 0.95 * scores.base_log_loss


def test_engine_matches_vowpal_wabbit_on_converted_rows():
    rows = generate_clicks(1500)
    model = fit_linear(
        rows,
        label="y",
        engine="vw",
        passes=3,
        shuffle="never",
        cross="a,b",
        bits=18,
        learning_rate=0.1,
        l2=1e-6,
        vw_args="--power_t 0.4",
    )
    command = streamlearn.convert(rows, "out.vw", label="y", cross="a,b", bits=18).command
    write_file("out.vw", Path("out.vw").read_bytes() * 3)
    run_vw(f"{command} -l 0.1 --l2 1e-6 --power_t 0.4")
    run_vw("vw -t -i model.vw -d out.vw -p p.txt")
    np.testing.assert_allclose(predict_all(model, rows), np.loadtxt("p.txt")[:1500], atol=2e-3)
    assert list_current_directory() == ["model.vw", "out.vw", "p.txt"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--examples 100", "trained on 10. of|stopped"),
        ("--no_such_option", "no_such_option"),
        ("--passes 3", "see --passes"),
        ("-c", "sets -c itself"),
        ("; touch x", "Vowpal Wabbit"),
    ],
)
def test_incomplete_training_raises_and_leaves_no_file_or_process(arguments, message):
    initial_pids = list_child_pids()
    with pytest.raises(StreamlearnError, match=message):
        fit_linear(generate_clicks(300), "m", label="y", engine="vw", vw_args=arguments)
    assert list_current_directory() == [] and set(list_child_pids()) <= set(initial_pids)


@pytest.mark.parametrize("fault", ["malformed", "terminated", "lost rows"])
def test_failure_is_detected_despite_exit_status_zero(fault):
    process = VowpalWabbitProcess(
        ["--loss_function", "logistic"], None, saves_model=True, writes_predictions=False
    )
    process.send_lines(
        memoryview(b"1 |a x\n" + b"1 |a x:nan\n" * (fault == "malformed") + b"1 |a x\n"),
        2 + (fault != "terminated"),
    )
    if fault == "terminated":
        os.kill(process.child.pid, signal.SIGTERM)
    with pytest.raises(StreamlearnError, match="Vowpal Wabbit"):
        process.finish_training()


def test_loading_ignores_vw_args_and_rejects_stored_output_options():
    fit_linear(
        generate_clicks(300),
        "m",
        label="y",
        engine="vw",
        passes=1,
        cross="a,b",
        vw_args="--ngram 2 --readable_model dump.txt",
    )
    Path("dump.txt").unlink()
    assert len(predict_all(streamlearn.load("m"), generate_clicks(5))) == 5
    assert list_current_directory() == ["m"]
    metadata, arrays = model_file.read_model_file("m")
    tampered_model = arrays["vw"].tobytes().replace(b"--quadratic ab", b"-r raw.txt    ")
    model_file.write_model_file("m", metadata, {"vw": np.frombuffer(tampered_model, np.uint8)})
    with pytest.raises(StreamlearnError, match="may not ask for -r"):
        predict_all(streamlearn.load("m"), generate_clicks(5))
    assert list_current_directory() == ["m"]


def test_truncated_model_write_is_an_error(train_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would also truncate .pyc files

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    command = [
        "fit",
        train_path,
        "--label",
        "cancelled",
        "--engine",
        "vw",
        "--passes",
        1,
        "-o",
        "/dev/null",
    ]
    assert (
        "Vowpal Wabbit failed" in run_command(*command, status=1, preexec_fn=limit_file_size).stderr
    )


def test_class_unseen_in_the_inference_sample_is_an_error(small_buffers):
    rows = [
        row | {"y": "abc"[n % 3] if n < 9000 else "d"}
        for n, row in enumerate(generate_clicks(9001))
    ]
    with pytest.raises(DataError, match="--classes"):
        fit_linear(write_csv("t.csv", rows), label="y", engine="vw")
