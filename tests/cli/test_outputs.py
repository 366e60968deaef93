"""Output columns and destinations, and the handling of repeated options, signals and forks."""

import os
import signal
import subprocess
from pathlib import Path

import click
import pytest
from helpers import (
    COMMAND,
    fit_linear,
    generate_bookings,
    parse_csv,
    read_output_line,
    run_command,
    run_python,
    start_command,
    write_csv,
    write_file,
)

import streamlearn
from streamlearn.cli.main import main


def create_labelled_rows(labels, row_count=300):
    return [
        {"x": f"v{index % len(labels)}", "y": labels[index % len(labels)]}
        for index in range(row_count)
    ]


@pytest.mark.parametrize("classes", [["0", "1"], ["Churned", "Retained"], ["a", "b", "c"]], ids=str)
def test_null_markers_in_a_label_are_missing(classes):
    rows = create_labelled_rows([*classes, "\\N", "?", " ? ", "NULL", "nan", "<NA>"], 504)
    path, labelled_count = write_csv("t.csv", rows), sum(row["y"] in classes for row in rows)
    model = fit_linear(path, label="y", passes=1)
    assert model.classes == classes and model.summary["rows"] == labelled_count
    assert model.evaluate(path).unlabelled == len(rows) - labelled_count


def test_null_marker_is_a_class_if_listed_in_classes():
    model = fit_linear(create_labelled_rows(["a", "b", "?"]), label="y", classes="a,b,?", passes=1)
    assert model.classes == ["a", "b", "?"] and model.summary["rows"] == 300


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "options", "header"),
    [
        (["Churned", "Retained"], {}, "y=Retained"),
        (["Churned", "Retained"], {"classes": "Retained,Churned"}, "y=Retained"),
        (["Churned", "Retained"], {"positive": "Retained"}, "y"),
        (["1", "2"], {}, "y=2"),
        (["a", 'b, "c"'], {}, 'y=b, "c"'),
        (["a", "b", "c"], {"positive": "a"}, "y"),
        (["No", "YES"], {}, "y"),
        (["-1", "+1"], {}, "y"),
    ],
    ids=str,
)
def test_header_names_the_positive_class_if_ambiguous(labels, options, header):
    path = write_csv("t.csv", create_labelled_rows(labels))
    fit_linear(path, "first", label="y", passes=1, **options)
    streamlearn.fit(path, "m", from_model="first", passes=1)
    assert parse_csv(run_command("predict", "m", path).stdout)[0] == [header]


@pytest.mark.slow
def test_every_id_is_copied(model_path):
    rows = generate_bookings(5)
    path, ids = write_csv("t.csv", rows), ["--id", "ref", "--id", "city"]
    expected = [["ref", "city"], *([row["ref"], row["city"]] for row in rows)]
    assert [
        row[:2] for row in parse_csv(run_command("predict", model_path, path, *ids).stdout)
    ] == expected
    long_rows = parse_csv(
        run_command("predict", model_path, path, *ids, "--top", 2, "--long").stdout
    )
    assert (
        [row[:2] for row in long_rows[::2]]
        == [row[:2] for row in long_rows[:1] + long_rows[1::2]]
        == expected
    )
    write_file(path, Path(path).read_text() + "short\n")
    last_row = parse_csv(run_command("predict", model_path, path, *ids, "--skip-bad-rows").stdout)[
        -1
    ]
    assert last_row == ["", "", ""]


@pytest.mark.parametrize("command", main.commands.values(), ids=lambda command: command.name)
def test_no_option_ignores_a_repeated_value(command):
    for option in command.params:
        if isinstance(option, click.Option) and not option.is_flag:
            assert option.multiple, option.name
            if option.callback:
                assert option.callback(None, option, ("1", "1")) == "1"
                with pytest.raises(streamlearn.UsageError, match=option.opts[-1]):
                    option.callback(None, option, ("1", "2"))


def test_two_formats_for_one_date_are_rejected(train_path):
    with pytest.raises(streamlearn.UsageError, match="two formats"):
        fit_linear(train_path, label="cancelled", date=["arrival:%Y-%m-%d", "arrival:%Y-%d-%m"])


def test_repeated_option_error_names_the_flag_and_values():
    error = run_command("convert", "t.csv", "--id", "a", "--id", "b", status=2).stderr
    assert '--id takes one value, but was given "a", "b"' in error


@pytest.mark.slow
@pytest.mark.parametrize("output_path", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "link"])
def test_output_path_of_stdout_is_written_at_the_current_offset(output_path, model_path, test_path):
    os.symlink("/dev/stdout", "link")
    with open("log", "wb", buffering=0) as log:
        log.write(b"before\n")
        subprocess.run(
            [*COMMAND, "predict", model_path, test_path, "-o", output_path], stdout=log, check=True
        )
        log.write(b"after\n")
    lines = Path("log").read_text().splitlines()
    assert lines[:2] == ["before", "cancelled"] and lines[-1] == "after" and len(lines) == 603


def test_predictions_are_not_appended_to_the_input_file(model_path, test_path):
    original_content = Path(test_path).read_bytes()
    with open(test_path, "ab") as input_file:
        result = subprocess.run(
            [*COMMAND, "predict", model_path, test_path], stdout=input_file, stderr=-1
        )
    assert result.returncode == 2 and Path(test_path).read_bytes() == original_content


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_predict_exits_with_128_plus_the_signal_number(signal_number, model_path, test_path):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # it may be ignored
    with start_command("predict", model_path) as process:
        signal.signal(signal.SIGINT, previous_handler)
        process.stdin.writelines(Path(test_path).read_bytes().splitlines(keepends=True)[:2])
        read_output_line(process)
        process.send_signal(signal_number)
        assert process.wait(60) == 128 + signal_number


@pytest.mark.slow
def test_vw_model_predicts_in_forked_children_and_in_the_parent(train_path):
    result = run_python("""if True:
        import csv, multiprocessing, os, sys, streamlearn
        model = streamlearn.fit("train.csv", label="cancelled", engine="vw", passes=1, bits=12)
        rows = list(csv.DictReader(open("train.csv")))[:60]
        def predict_row(row):
            return model.predict_one(row)
        expected = list(map(predict_row, rows))
        with model.predictor.lock:  # as if another thread were scoring
            pool = multiprocessing.get_context("fork").Pool(2)
        with pool:
            print(pool.map_async(predict_row, rows, 1).get(100) == expected)
        sys.stdout.flush()
        if not os.fork():
            with model:
                sys.exit()
        os.wait()
        print(list(map(predict_row, rows)) == expected)
    """)
    assert result.stdout == "True\nTrue\n"
