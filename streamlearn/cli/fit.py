from typing import Any

import click

from streamlearn.cli import common
from streamlearn.cli.help import Command
from streamlearn.options import FitOptions


@click.command(
    "fit",
    cls=Command,
    common_options=["label", "output", "model", "ignore", "holdout", "as_json"],
    example="train.csv.gz --label click --ignore id -o click.model",
)
@common.inputs_argument
@common.model_output_option
@common.json_flag
@common.verbose_flag
@common.add_options(FitOptions)
def run_fit_command(inputs: list[str], output: str, as_json: bool, **option_values: Any) -> None:
    """Train a model that predicts a class or a number.

    An INPUT is a CSV, JSON Lines or Parquet file. With none, standard input is read.
    """
    options = FitOptions.parse(option_values)
    from streamlearn.reports.summary import format_summary
    from streamlearn.runtime.context import TrainingContext
    from streamlearn.runtime.progress import Progress
    from streamlearn.training.fit import run_fit

    context = TrainingContext(
        thread_count=options.threads,
        seed=options.seed,
        progress=Progress(is_shown=not options.quiet),
    )
    common.install_signal_handlers(context.cancellation)
    model, row_counts, is_interrupted = run_fit(inputs, options, output, context)
    common.print_status(
        format_summary(model.summary, model.task, row_counts.skip_messages), options.quiet
    )
    if is_interrupted:
        common.print_status([f"Interrupted. The model trained so far is in {output}.partial."])
        raise click.exceptions.Exit(common.get_interrupt_exit_status())
    common.print_result(model.summary, [], as_json)
