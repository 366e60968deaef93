"""The training job: validated options, the learner spec and the initial model of `--from`."""

import math
import os
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from streamlearn.errors import UsageError
from streamlearn.io.source import SourceLike, list_inputs
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.registry import check_options, choose_learner_spec
from streamlearn.learners.spec import LearnerSpec
from streamlearn.model import Model, get_training_state, load
from streamlearn.options import (
    ColumnOptions,
    FitOptions,
    HashingOptions,
    ModelOptions,
    TargetOptions,
)
from streamlearn.runtime.files import FilePath, check_output
from streamlearn.schema.row_counts import RowCounts
from streamlearn.schema.schema import Schema
from streamlearn.tasks.loss import Loss
from streamlearn.tasks.metrics import Metrics
from streamlearn.training.planner import TrainingPlan


class TrainedModel(NamedTuple):
    model: Model
    row_counts: RowCounts
    is_interrupted: bool = False


@dataclass(frozen=True)
class TrainingJob:
    options: FitOptions
    spec: LearnerSpec
    initial_model: Model | None = None  # of --from
    output: FilePath | None = None

    @property
    def spool_directory(self) -> str:
        """The directory of `output` if usable, since the temporary directory is often in RAM."""
        directory = os.path.dirname(os.path.realpath(self.output)) if self.output else os.getcwd()
        is_usable = os.access(directory, os.W_OK) and not directory.startswith(("/dev", "/proc"))
        return directory if is_usable else tempfile.gettempdir()

    def create_learner_config(
        self,
        schema: Schema,
        loss: Loss,
        plan: TrainingPlan,
        row_count: int = 0,
        create_metrics: Callable[[], Metrics] | None = None,
    ) -> LearnerConfig:
        """Return the LearnerConfig for `schema`, `loss` and `plan`.

        `row_count` is a lower bound. It is exact for an in-memory input, by whose size a half-life
        decays the initial model.
        """
        if self.initial_model:
            config = self._create_continued_config(schema, row_count if plan.in_memory else 0)
        else:
            hyperparameters = self.spec.resolve_hyperparameters(
                self.options, schema, loss, plan.is_multi_epoch
            )
            config = LearnerConfig(replace(hyperparameters, scenarios=plan.scenarios), schema, loss)
        return replace(
            config,
            schedule=plan.create_schedule(),
            create_metrics=create_metrics,
            min_row_count=row_count,
        )

    def _create_continued_config(self, schema: Schema, new_row_count: int) -> LearnerConfig:
        assert self.initial_model
        model, half_life = self.initial_model, self.options.half_life
        config = LearnerConfig(
            model.hyperparameters, schema, model.predictor.loss, get_training_state(model)
        )
        if not half_life:
            return config
        with closing(self.spec.create_learner(config)) as learner:
            old_weight = min(
                learner.row_count, _sum_decayed_weights(model.hyperparameters.half_life or math.inf)
            )
            factor = min(_sum_decayed_weights(half_life) / max(old_weight, 1), 1)
            factor *= 0.5 ** (new_row_count / half_life)
            if factor < 1:
                learner.apply_decay(factor)
            hyperparameters = replace(model.hyperparameters, half_life=half_life)
            return replace(
                config, hyperparameters=hyperparameters, initial_state=learner.get_state()
            )


def _sum_decayed_weights(half_life: float) -> float:
    """Return the total weight of an infinite stream whose row weights decay with `half_life`."""
    return half_life / math.log(2)


def get_model_options(options: FitOptions) -> dict[str, Any]:
    """Return the user's options that define a model, as JSON types."""
    values = options.get_non_defaults(TargetOptions, ColumnOptions, HashingOptions, ModelOptions)
    return {
        name: list(value) if isinstance(value, tuple) else value for name, value in values.items()
    }


def create_job(source: SourceLike, options: FitOptions, output: FilePath | None) -> TrainingJob:
    """Return the TrainingJob for `options`, without reading rows. Conflicts raise UsageError."""
    if initial_model := _load_initial_model(options):
        if options.cluster is not None and initial_model.hyperparameters.scenarios:
            initial_model = _drop_scenarios(initial_model)
        spec = initial_model.spec
        options = replace(
            options,
            model=spec.name,
            engine=initial_model.hyperparameters.engine,
            # A filter and the weights that compensate for it belong together.
            where=options.where or initial_model.summary.get("where"),
            weight=initial_model.schema.weight,
            half_life=options.half_life or initial_model.hyperparameters.half_life,
        )
    elif options.label is None:
        raise UsageError("give the column to predict, with --label.")
    else:
        spec = choose_learner_spec(options)
        options = replace(options, model=spec.name)
        check_options(spec, options)
    if not spec.supports_multiple_epochs:
        if (options.passes or 1) > 1:
            raise UsageError(
                f"--model {spec.name} takes one pass: a second would count each row twice."
            )
        options = replace(options, passes=1)
    job = TrainingJob(options, spec, initial_model, output)
    _check_schedule_options(job)
    check_output(output, [*list_inputs(source), options.holdout, *options.joined_files])
    return job


def _drop_scenarios(model: Model) -> Model:
    """Return the model of the last scenario of `model`, since a cluster trains a single model."""
    from streamlearn.learners.scenarios.predictor import ScenarioPredictor

    assert isinstance(model.predictor, ScenarioPredictor)
    *other_predictors, predictor = model.predictor.models.values()
    if model.predictor.trend and not other_predictors:
        raise UsageError(
            "--cluster cannot continue the model of --from, which has a trend from --time.\n"
            "Omit --cluster, or train that model with --time none."
        )
    hyperparameters = replace(model.hyperparameters, scenarios=())
    return replace(model, hyperparameters=hyperparameters, predictor=predictor)


def _check_schedule_options(job: TrainingJob) -> None:
    options = job.options
    reorders_rows = (options.passes or 1) > 1 or options.shuffle == "always"
    if options.save_every and (reorders_rows or options.has_holdout):
        raise UsageError(
            "--save-every is one pass in order, without --passes, --shuffle or a holdout."
        )
    if options.save_every and job.output is None:
        raise UsageError("save_every needs an output.")
    if options.refit and not options.has_holdout:
        raise UsageError("--refit needs --holdout or --holdout-where.")
    if options.half_life:
        optimizer = (
            job.initial_model.hyperparameters.optimizer if job.initial_model else options.optimizer
        )
        if optimizer == "sgd" or not job.spec.runs_in_process or options.cluster is not None:
            raise UsageError("--half-life does not work with --engine vw, sgd or --cluster.")
        if reorders_rows:
            raise UsageError("--half-life follows the rows' order: omit --passes and --shuffle.")


def _load_initial_model(options: FitOptions) -> Model | None:
    """Return the model of --from. Raise UsageError if an option conflicts with that model."""
    if (source := options.from_model) is None:
        return None
    model = source if isinstance(source, Model) else load(source, options.engine)
    if not model.spec.runs_in_process:
        raise UsageError(f"--from does not work with --engine {model.hyperparameters.engine}.")
    stored_options, get_key = model.summary.get("options", {}), model.schema.preprocessing.get_key
    for name, value in get_model_options(options).items():
        is_same_label = name == "label" and get_key(value) == get_key(model.task.name)
        is_unchanged = value in (
            stored_options.get(name),
            getattr(model.hyperparameters, name, None),
        )
        if not (is_same_label or is_unchanged or name == "seed"):
            raise UsageError(
                f"--from keeps the model's own settings: omit {options.get_flag(name)}."
            )
    return model
