from typing import Any

import click

from streamlearn.cli import common
from streamlearn.cli.help import Command
from streamlearn.options import EvaluateOptions


@click.command(
    "evaluate",
    cls=Command,
    common_options=["by", "cost", "compare", "weight", "top", "report_path", "as_json"],
    example="click.model later.csv.gz --by banner_pos --cost 1,5",
)
@common.model_argument
@common.inputs_argument
@common.json_flag
@common.report_option
@common.add_options(EvaluateOptions)
def run_evaluate_command(
    model_path: str, inputs: list[str], as_json: bool, report_path: str | None, **option_values: Any
) -> None:
    """Evaluate a model on labelled rows, and compare it with the best constant prediction."""
    options = EvaluateOptions.parse(option_values)
    from streamlearn.model import evaluate, load
    from streamlearn.reports.evaluation import format_evaluation
    from streamlearn.runtime.files import check_output
    from streamlearn.runtime.progress import Progress
    from streamlearn.schema.row_counts import format_skipped_rows
    from streamlearn.scoring.drift import format_drift

    if report_path:
        from streamlearn.reports.evaluation_page import write_evaluation_page

        check_output(report_path, [model_path, *inputs, *options.joined_files])
    with load(model_path) as model:
        result = evaluate(model, inputs, options, Progress(is_shown=not options.quiet))
    common.print_status(format_skipped_rows(result.skipped, result.first_skipped))
    common.print_status(format_drift(result.drift), options.quiet)
    common.print_result(result.to_json(), format_evaluation(result, model.task), as_json)
    if report_path:
        write_evaluation_page(report_path, model, result)
