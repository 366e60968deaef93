from typing import Any

import click

from streamlearn.cli import common
from streamlearn.cli.help import Command
from streamlearn.options import ConvertOptions


@click.command(
    "convert",
    cls=Command,
    common_options=["label", "output", "id"],
    example="train.csv.gz --label click --id id -o train.vw",
)
@common.inputs_argument
@common.text_output_option
@common.add_options(ConvertOptions)
def run_convert_command(inputs: list[str], output: str | None, **option_values: Any) -> None:
    """Write the rows in Vowpal Wabbit's format."""
    options = ConvertOptions.parse(option_values)
    from streamlearn.learners.vowpal_wabbit.convert import run_conversion
    from streamlearn.runtime.progress import Progress

    progress = Progress(is_shown=bool(output) and not options.quiet)
    common.print_status(run_conversion(inputs, options, output, progress).describe(), options.quiet)
