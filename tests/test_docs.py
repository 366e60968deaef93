"""The documented commands run, the reference is complete, and the package installs."""

import doctest
import inspect
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import examples
import make_avazu
import pandas
import pytest
from helpers import ROOT

import streamlearn
import streamlearn.sklearn
from streamlearn.cli.main import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_WITH_EXAMPLES = [page for page in PAGES if examples.BLOCK_PATTERN.search(page.read_text())]


def run_successfully(command, **environment):
    process = subprocess.run(
        command,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert process.returncode == 0, f"{command}\n{process.stderr}"
    return process.stdout


def parse_numbers(text_line):
    return [float(token.replace(",", "")) for token in examples.NUMBER_PATTERN.findall(text_line)]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_print_documented_output(page):
    """`page` shows the actual output. Regenerate it with `scripts/dev/examples.py PAGE`."""
    documented_lines = page.read_text().splitlines()
    actual = examples.refresh_page(page.read_text()).splitlines()
    assert list(map(examples.get_line_pattern, actual)) == list(
        map(examples.get_line_pattern, documented_lines)
    )
    for actual_line, documented_line in zip(actual, documented_lines, strict=True):
        # Last digits differ between processors, and may move a tree's split or a threshold.
        assert parse_numbers(actual_line) == pytest.approx(
            parse_numbers(documented_line), rel=0.03, abs=0.01
        ), actual_line


@pytest.mark.slow
@pytest.mark.parametrize(
    ("documented_output", "expected"),
    [
        ("a 9\n...\n", "a 1\n...\n"),
        ("...\nb 9\n...\n", "...\nb 2\n...\n"),
        ("a 1\nc 3\n", "a 1\nb 2\nc 3\n"),
        ("a 1\nb 2\n", "a 1\nb 2\nc 3\n"),
        ("...\nd 3\n", "a 1\nb 2\nc 3\n"),
    ],
)
def test_refresh_removes_stale_output(documented_output, expected):
    page = "```console\n$ printf '%s\\n' 'a 1' 'b 2' 'c 3'\n{}```"
    assert examples.refresh_page(page.format(documented_output)) == page.format(expected)


@pytest.mark.slow
def test_public_api_has_runnable_examples():
    estimators = [streamlearn.sklearn.StreamClassifier, streamlearn.sklearn.StreamRegressor]
    exported_objects = [getattr(streamlearn, name) for name in streamlearn.__all__]
    members = [member for name, member in vars(streamlearn.Model).items() if name[0] != "_"]
    public_functions = [
        member for member in (*exported_objects, *members) if inspect.isfunction(member)
    ]
    make_avazu.generate_files(Path(), 1000)
    frame = pandas.read_csv("train.csv.gz")
    model = streamlearn.fit("train.csv.gz", "click.model", label="click")
    namespace = {"streamlearn": streamlearn, "pandas": pandas, "model": model}
    namespace |= {member.__name__: member for member in estimators}
    for member in (*public_functions, streamlearn.Model, *estimators):
        names = namespace | {"frame": frame.copy(), "row": frame.iloc[0].to_dict()}
        example = doctest.DocTestParser().get_doctest(
            member.__doc__, names, member.__name__, None, 0
        )
        failure_count, attempt_count = doctest.DocTestRunner(verbose=False).run(example)
        assert attempt_count and not failure_count, member


def test_reference_lists_exactly_the_options():
    reference = (ROOT / "docs" / "commands.md").read_text()
    flags = {
        flag
        for command in main.commands.values()
        for option in command.params
        for flag in option.opts
        if flag[0] == "-"
    }
    assert set(re.findall(r"(?<=[` ])--?[a-z][a-z\d-]*", reference)) == flags
    assert all(f"| `{name} " in reference for name in main.commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
def test_demo_runs():
    assert "id,click" in run_successfully([sys.executable, ROOT / "scripts" / "demo.py"])


@pytest.mark.slow
def test_wheel_works_and_does_not_write_to_its_directory(train_path, tmp_path):
    run_successfully(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", ".", ROOT]
    )
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        wheel.extractall("site")
    installed_paths = sorted(Path("site").rglob("*"))
    program = f"""if True:
        import streamlearn, streamlearn.reports.evaluation_page as page
        assert streamlearn.__file__.startswith({str(tmp_path)!r})
        model = streamlearn.fit("train.csv", label="cancelled")
        page.write_evaluation_page("page.html", model, model.evaluate("train.csv"))
    """
    run_successfully([sys.executable, "-B", "-c", program], PYTHONPATH=str(tmp_path / "site"))
    assert "ROC" in Path("page.html").read_text()
    assert sorted(Path("site").rglob("*")) == installed_paths
