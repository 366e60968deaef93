from typing import Any

import click

from streamlearn.cli import common
from streamlearn.cli.help import Command
from streamlearn.options import InspectOptions


@click.command(
    "inspect", cls=Command, common_options=["top", "as_json"], example="click.model --top 10"
)
@common.model_argument
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@common.json_flag
@common.add_options(InspectOptions)
def run_inspect_command(
    model_path: str, inputs: list[str], as_json: bool, **option_values: Any
) -> None:
    """Show a model's hyperparameters, columns and top features.

    A model file holds no rare values. Give an INPUT to resolve those features' names.
    """
    options = InspectOptions.parse(option_values)
    from streamlearn.model import load
    from streamlearn.reports.inspection import format_inspection, inspect_model

    model = load(model_path)
    result = inspect_model(model, list(inputs) or None, options)
    common.print_result(result, format_inspection(result, model.task), as_json)
