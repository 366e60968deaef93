from typing import Any

import click

from streamlearn.cli import common
from streamlearn.cli.help import Command
from streamlearn.options import PredictOptions


@click.command(
    "predict",
    cls=Command,
    common_options=["output", "id", "top", "long", "explain", "name", "json"],
    example="click.model test.csv.gz --id id -o predictions.csv",
)
@common.model_argument
@common.inputs_argument
@common.text_output_option
@common.add_options(PredictOptions)
def run_predict_command(
    model_path: str, inputs: list[str], output: str | None, **option_values: Any
) -> None:
    """Write a prediction for each row, as CSV or JSON Lines.

    The prediction is a probability for classification, and a number for regression.
    """
    options = PredictOptions.parse(option_values)
    from streamlearn.model import load
    from streamlearn.runtime.files import check_output, write_chunks
    from streamlearn.runtime.progress import Progress
    from streamlearn.schema.row_counts import format_skipped_rows
    from streamlearn.scoring.drift import format_drift
    from streamlearn.scoring.prediction_writer import PredictionWriter

    if options.cluster is None:
        check_output(output or "-", [model_path, *inputs, *options.joined_files])
    with load(model_path) as model:
        stats = model.create_scoring_stats()
        if options.cluster is None:
            progress = Progress(is_shown=bool(output) and not options.quiet)
            writer = PredictionWriter(model, options)
            write_chunks(output, writer.iter_chunks(inputs, stats, progress))
        else:
            from streamlearn.scoring.shards import predict_shards

            predict_shards(model, inputs, output, options, stats)
    common.print_status(
        format_skipped_rows(stats.row_counts.skipped_count, stats.row_counts.skip_messages)
    )
    common.print_status(format_drift(stats.drift_detector.detect_drift(model.task)), options.quiet)
