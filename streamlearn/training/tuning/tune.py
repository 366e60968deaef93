"""`tune`: select crosses and hyperparameters on a holdout, then train on all rows."""

import os
import shlex
from dataclasses import replace
from functools import partial
from typing import Any

from streamlearn.errors import UsageError
from streamlearn.io.replay import ReplayableSource
from streamlearn.io.source import SourceLike, is_path, list_inputs
from streamlearn.model import Model
from streamlearn.options import FitOptions, TuneOptions
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.files import FilePath
from streamlearn.signatures import TuneCall, add_function_options
from streamlearn.training.driver import open_replayable_inputs, run_with_retries, train_model
from streamlearn.training.fit import emit_warnings
from streamlearn.training.inference import InferenceResult
from streamlearn.training.ingestion import open_training_data
from streamlearn.training.job import TrainingJob, create_job
from streamlearn.training.planner import create_tuning_plan
from streamlearn.training.tuning.trials import HyperparameterSearch, Trial
from streamlearn.validation.holdout import HoldoutSpec


@add_function_options(TuneCall)
def tune(source: SourceLike, output: FilePath | None = None, **options: Any) -> Model:
    """Search hyperparameters and feature crosses, and train the best model on all rows.

    Args:
        source: As for `fit`.
        output: The path of the model file. If None, the model is not saved.
        **options: The options of `fit`, and `trials`.

    Returns:
        The best model. Its `summary["tuning"]` has the trials and the `fit` command.

    Example:
        >>> model = streamlearn.tune("train.csv.gz", label="click", trials=4)
    """
    tune_options = TuneOptions.parse(options)
    context = TrainingContext(thread_count=tune_options.threads, seed=tune_options.seed)
    model, _ = run_tune(source, tune_options, output, context)
    emit_warnings(model)
    return model


def run_tune(
    source: SourceLike, options: TuneOptions, output: FilePath | None, context: TrainingContext
) -> tuple[Model, dict[str, Any]]:
    """Return the best model, and the result of `tune --json`."""
    fit_options = {
        name: value for name, value in options.get_non_defaults().items() if name != "trials"
    }
    job = create_job(source, FitOptions(**fit_options), output)
    if not job.spec.tuned_options:
        raise UsageError(
            "tune works on auto, the linear model and the net, with the numba and numpy engines."
        )
    # Any other holdout is part of the input, all of which the final model trains on.
    holdout = HoldoutSpec.from_options(options, options.seed)
    refits_file = options.refit and holdout and holdout.kind == "file"
    with context, open_replayable_inputs(source, job) as (replayable_source, job):
        search = partial(_run_trials, trial_count=options.trials)
        trials, best_trial = run_with_retries(search, replayable_source, job, context)
        best_options = best_trial.options
        if not refits_file:
            best_options = replace(best_options, holdout=None, holdout_where=None, refit=False)
        best_job = replace(job, options=best_options)
        model = run_with_retries(train_model, replayable_source, best_job, context).model
    if refits_file:
        holdout_path = options.holdout if is_path(options.holdout) else "HOLDOUT"
        best_options = replace(best_options, holdout=holdout_path)
    paths = [os.fspath(path) for path in list_inputs(source) if is_path(path) and path != "-"]
    arguments = [*paths, *best_options.to_arguments(), "-o", os.fspath(output or "MODEL")]
    tuning_summary = {
        "trials": [trial.to_json(job.spec.tuned_options, model.task) for trial in trials],
        "winner": best_trial.trial_id,
        "command": shlex.join(["streamlearn", "fit", *arguments]),
    }
    if output is not None:
        model.save(output)
    # Added after saving, because the command contains local paths.
    model.summary["tuning"] = tuning_summary
    return model, {**model.summary, **tuning_summary}


def _run_trials(
    inference: InferenceResult,
    source: ReplayableSource,
    job: TrainingJob,
    context: TrainingContext,
    trial_count: int,
) -> tuple[list[Trial], Trial]:
    """Run one search attempt of `trial_count` trials. Return all trials and the best one."""
    plan = create_tuning_plan(inference.plan, inference.profile.row_count, context.seed)
    encoder = job.spec.tuning_spec.create_encoder(inference.schema)
    with open_training_data(replace(inference, plan=plan), job, encoder, context) as data:
        if not plan.stores_first:
            for batch in data.training.iter_batches():
                context.progress.advance(len(batch))
        with context.time_stage("Trials"):
            return HyperparameterSearch.from_training_data(job, data, context).run(trial_count)
