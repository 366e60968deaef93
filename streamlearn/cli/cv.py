import os
from typing import Any

import click

from streamlearn.cli import common
from streamlearn.cli.help import Command
from streamlearn.errors import UsageError
from streamlearn.options import CrossValidateOptions


@click.command(
    "cv",
    cls=Command,
    common_options=["label", "folds", "every", "gap", "output", "id", "report_path", "as_json"],
    example="train.csv.gz --label click --ignore id --folds 2 -o out_of_fold.csv",
)
@common.inputs_argument
@common.create_single_value_option(
    "-o", "--output", metavar="FILE", help="Write each row's out-of-fold prediction, as CSV."
)
@common.report_option
@common.json_flag
@common.verbose_flag
@common.add_options(CrossValidateOptions, hidden_names=CrossValidateOptions.UNSUPPORTED_REASONS)
def run_cv_command(
    inputs: list[str],
    output: str | None,
    report_path: str | None,
    as_json: bool,
    **option_values: Any,
) -> None:
    """Cross-validate, or backtest if there is a time column.

    Each fold is a complete `fit` on its training rows, scored as `evaluate` would.
    """
    options = CrossValidateOptions.parse(option_values)
    from streamlearn.reports.cross_validation import format_cross_validation, format_notes
    from streamlearn.runtime.files import check_output
    from streamlearn.runtime.progress import Progress
    from streamlearn.training.cross_validation.run import run_cross_validation

    if output == "-":
        raise UsageError("-o -: standard output gets the table of folds. Give -o a file name.")
    if report_path:
        from streamlearn.reports.cross_validation_page import write_cross_validation_page

        if output and os.path.realpath(output) == os.path.realpath(report_path):
            raise UsageError(f"-o and --report are both {output}. Choose another name.")
        check_output(report_path, [*inputs, *options.joined_files])
    progress = Progress(is_shown=not options.quiet)
    result, task = run_cross_validation(inputs, options, output, progress)
    common.print_status(format_notes(result), options.quiet)
    common.print_result(result, format_cross_validation(result, task), as_json)
    if report_path:
        write_cross_validation_page(report_path, result, task)
