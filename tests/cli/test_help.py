"""Each command's help lists every option once, under headings, and ends with a working example."""

import re
import shlex
from pathlib import Path

import click
import make_avazu
import pytest
from click.testing import CliRunner
from helpers import fit_linear, run_command

from streamlearn.cli.main import main


def get_help_text(command_name):
    return CliRunner().invoke(main, [command_name, "--help"]).output


def get_example_arguments(command_name):
    *_, heading, example = get_help_text(command_name).splitlines()
    program, *arguments = shlex.split(example)
    assert (heading, program, arguments[0]) == ("Example:", "streamlearn", command_name)
    return arguments


@pytest.mark.parametrize("command_name", main.commands)
def test_every_option_is_listed_once_with_common_options_first(command_name):
    command = main.commands[command_name]
    flags = {
        option.name: option.opts[-1]
        for option in command.params
        if isinstance(option, click.Option) and not option.hidden
    }
    text = get_help_text(command_name)
    listed_flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE)
    assert sorted(listed_flags) == sorted([*flags.values(), "--help"])
    assert re.findall(r"^(\w.*):$", text, re.MULTILINE)[0] == "Common options"
    assert listed_flags[: len(command.common_options)] == [
        flags[option_name] for option_name in command.common_options
    ]


@pytest.mark.slow
@pytest.mark.parametrize("command_name", sorted(main.commands.keys() - {"serve"}))
def test_the_example_runs(command_name):
    make_avazu.generate_files(Path(), 500)
    fit_linear("train.csv.gz", "click.model", label="click")
    run_command(*get_example_arguments(command_name))


def test_serve_example_parses():
    context = main.commands["serve"].make_context("serve", get_example_arguments("serve")[1:])
    assert context.params["model_path"] == "click.model"
