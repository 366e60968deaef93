"""`fit`: check the options, train on this machine or on a cluster, and save."""

import warnings
from dataclasses import replace
from typing import Any

from streamlearn.errors import StreamlearnWarning
from streamlearn.io.source import SourceLike
from streamlearn.model import Model
from streamlearn.options import FitOptions
from streamlearn.reports.summary import list_warnings
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.files import FilePath
from streamlearn.signatures import FitCall, add_function_options
from streamlearn.training.driver import open_replayable_inputs, run_with_retries, train_model
from streamlearn.training.job import TrainedModel, create_job
from streamlearn.training.split_inference import resolve_split_options


@add_function_options(FitCall)
def fit(source: SourceLike, output: FilePath | None = None, **options: Any) -> Model:
    """Train a model.

    Args:
        source: A path, an open file, a data frame, an iterable of dicts, or a list of these.
        output: The path of the model file. If None, the model is not saved.
        **options: The `fit` command's options, with underscores. Only `label` is required.

    Raises:
        DataError: If the input cannot be read or trained on.
        UsageError: If an option is unknown, has an invalid value, or conflicts with another.

    Example:
        >>> model = streamlearn.fit("train.csv.gz", "click.model", label="click")
    """
    fit_options = FitOptions.parse(options)
    context = TrainingContext(thread_count=fit_options.threads, seed=fit_options.seed)
    model = run_fit(source, fit_options, output, context).model
    emit_warnings(model)
    return model


def emit_warnings(model: Model) -> None:
    """Issue the warnings of the model's summary, attributed to the caller's caller."""
    for text in list_warnings(model.summary, model.task):
        warnings.warn(text, StreamlearnWarning, stacklevel=3)


def run_fit(
    source: SourceLike, options: FitOptions, output: FilePath | None, context: TrainingContext
) -> TrainedModel:
    job = create_job(source, options, output)
    with context:
        if options.cluster is None:
            with open_replayable_inputs(source, job) as (replayable_source, job):
                if job.options.keeps_order or job.options.shuffle == "never":
                    replayable_source.stop_buffering()
                result = run_with_retries(train_model, replayable_source, job, context)
        else:
            from streamlearn.training.distributed.fit import fit_on_cluster

            job = replace(job, options=resolve_split_options(job))
            result = fit_on_cluster(source, job, context)
    if output is not None:
        with context.time_stage("Saving"):
            result.model.save(f"{output}.partial" if result.is_interrupted else output)
    return result
