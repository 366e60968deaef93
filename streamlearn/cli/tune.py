from typing import Any

import click

from streamlearn.cli import common
from streamlearn.cli.help import Command
from streamlearn.options import TuneOptions


@click.command(
    "tune",
    cls=Command,
    common_options=["label", "output", "model", "trials", "holdout", "as_json"],
    example="train.csv.gz --label click --trials 5 -o tuned.model",
)
@common.inputs_argument
@common.model_output_option
@common.json_flag
@common.verbose_flag
@common.add_options(TuneOptions)
def run_tune_command(inputs: list[str], output: str, as_json: bool, **option_values: Any) -> None:
    """Search for better hyperparameters and crosses, and save the best model."""
    options = TuneOptions.parse(option_values)
    from streamlearn.reports.tuning import format_tuning_result
    from streamlearn.runtime.context import TrainingContext
    from streamlearn.runtime.progress import Progress
    from streamlearn.training.tuning.tune import run_tune

    context = TrainingContext(
        thread_count=options.threads,
        seed=options.seed,
        progress=Progress(is_shown=not options.quiet),
    )
    model, result = run_tune(inputs, options, output, context)
    common.print_result(result, format_tuning_result(result, model.task), as_json)
