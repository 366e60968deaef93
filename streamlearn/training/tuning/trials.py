"""The hyperparameter search. Every trial gets a short run, and only the finalists a full run."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.spool import Spool
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.incremental import IncrementalLearner
from streamlearn.options import FitOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.executor import LocalExecutor
from streamlearn.schema.schema import Schema
from streamlearn.tasks.task import Task
from streamlearn.training.ingestion import TrainingData
from streamlearn.training.job import TrainingJob
from streamlearn.training.tuning.pairs import rank_pairs
from streamlearn.validation.out_of_fold import MAX_STORED_PREDICTION_COUNT
from streamlearn.validation.splitters import Split, check_holdout_has_rows

SHORT_RUN_EPOCH_COUNT = 3  # on a small input
SHORT_RUN_ROW_FRACTION = 0.25  # of a long input
FINALIST_COUNT = 3  # trials that get a full run, besides the defaults
MAX_VALIDATION_ROW_COUNT, MAX_SCREENING_ROW_COUNT = 400_000, 150_000
MIN_RELATIVE_CROSS_GAIN = 1e-3  # the fraction of the loss that more crosses must remove
MAX_TUNED_BITS = 24
MAX_FINAL_ROUND_TRIAL_COUNT = 6


@dataclass
class Trial:
    trial_id: int  # from 1, which is the trial of the defaults
    options: FitOptions
    schema: Schema
    hyperparameters: Hyperparameters
    short_run_loss: float = math.inf
    row_losses: Array | None = None  # float64, for each validation row, after a full run
    screening_predictions: Array | None = None  # float32, (screening_row_count, output_count)

    def to_json(self, tuned_options: tuple[str, ...], task: Task) -> dict[str, Any]:
        short_run_metric = full_run_metric = None
        if math.isfinite(self.short_run_loss):
            short_run_metric = task.evaluator.convert_loss_to_metric(self.short_run_loss)
        if self.row_losses is not None:
            loss = float(np.nan_to_num(self.row_losses.mean(), nan=99))
            full_run_metric = task.evaluator.convert_loss_to_metric(loss)
        metric_name, column_names = task.evaluator.loss_key, self.schema.names
        return {
            "trial": self.trial_id,
            **{
                name: getattr(self.hyperparameters, name)
                for name in tuned_options
                if name != "cross"
            },
            "crosses": [[column_names[index] for index in cross] for cross in self.schema.crosses],
            f"early_{metric_name}": short_run_metric,
            metric_name: full_run_metric,
        }


def _get_short_run_loss(trial: Trial) -> float:
    return trial.short_run_loss


@dataclass
class HyperparameterSearch:
    job: TrainingJob
    data: TrainingData
    context: TrainingContext
    validation: Spool  # in memory
    screening_rows: Batch  # on which pairs of columns are ranked
    rng: np.random.Generator
    trials: list[Trial] = field(default_factory=list)

    @classmethod
    def from_training_data(
        cls, job: TrainingJob, data: TrainingData, context: TrainingContext
    ) -> Self:
        check_holdout_has_rows(data.validation)
        max_row_count = MAX_STORED_PREDICTION_COUNT // data.task.loss.output_count
        validation = Spool.from_batch(
            _subsample_rows(data.validation, min(MAX_VALIDATION_ROW_COUNT, max_row_count))
        )
        screening_rows = _subsample_rows(
            data.spool if data.plan.is_multi_epoch else validation,
            min(MAX_SCREENING_ROW_COUNT, max_row_count // 4),
        )
        rng = np.random.default_rng(context.seed)
        return cls(job, data, context, validation, screening_rows, rng)

    def run(self, trial_count: int) -> tuple[list[Trial], Trial]:
        """Run `trial_count` trials, and return all trials and the best one."""
        self.context.progress.start_stage("trials", trial_count + FINALIST_COUNT + 1, unit="runs")
        default_trial = self._create_trial(self.job.options, self.data.schema)
        best_trial = self._run_short_trials([default_trial])
        if "cross" in self.job.spec.tuned_options:
            best_trial = self._add_crosses(best_trial, max_trial_count=trial_count // 2)
        # Each round samples half of the remaining trials near the best trial so far.
        while (round_size := trial_count - len(self.trials)) > 0:
            if round_size > MAX_FINAL_ROUND_TRIAL_COUNT:
                round_size = math.ceil(round_size / 2)
            candidates = [self._sample_trial_near(best_trial) for _ in range(round_size)]
            best_trial = min(
                best_trial, self._run_short_trials(candidates), key=_get_short_run_loss
            )
        finalists = sorted(self.trials[1:], key=_get_short_run_loss)[:FINALIST_COUNT]
        self._run_in_parallel([default_trial, *finalists], is_full_run=True)
        return self.trials, _select_best_trial(default_trial, finalists)

    def _add_crosses(self, best_trial: Trial, max_trial_count: int) -> Trial:
        """Add crosses to `best_trial` by greedy forward selection, and return the best trial.

        Each step evaluates the top `step_size` pairs and the top `2 * step_size` pairs.
        """
        step_size = 2
        while len(self.trials) + 2 <= max_trial_count and (
            pairs := self._rank_new_pairs(best_trial)
        ):
            pair_counts = sorted({min(step_size, len(pairs)), min(2 * step_size, len(pairs))})
            candidate_trial = self._run_short_trials(
                [
                    self._create_trial_with_crosses(best_trial, pairs[:pair_count])
                    for pair_count in pair_counts
                ]
            )
            if candidate_trial.short_run_loss > best_trial.short_run_loss * (
                1 - MIN_RELATIVE_CROSS_GAIN
            ):
                break
            step_size = len(candidate_trial.schema.crosses) - len(best_trial.schema.crosses)
            best_trial = candidate_trial
        return best_trial

    def _rank_new_pairs(self, trial: Trial) -> list[tuple[int, int]]:
        """Return the column pairs that `trial` does not cross, by descending estimated gain.

        Columns with a comma in their name are excluded, because -q cannot specify them.
        """
        if (predictions := trial.screening_predictions) is None:
            return []
        loss, names = self.data.task.loss, trial.schema.names
        return [
            pair
            for pair in rank_pairs(
                self.screening_rows, loss, predictions, self.context.thread_count
            )
            if pair not in trial.schema.crosses and not any("," in names[index] for index in pair)
        ]

    def _create_trial_with_crosses(self, trial: Trial, pairs: list[tuple[int, int]]) -> Trial:
        specs = tuple(",".join(trial.schema.names[index] for index in pair) for pair in pairs)
        schema = replace(trial.schema, crosses=tuple(sorted([*trial.schema.crosses, *pairs])))
        return self._create_trial(replace(trial.options, cross=trial.options.cross + specs), schema)

    def _sample_trial_near(self, trial: Trial) -> Trial:
        """Return a trial with random hyperparameters near `trial`'s. User-set options are kept."""
        hyperparameters = trial.hyperparameters
        rng = self.rng
        tuned_options = self.job.spec.tuned_options
        # The other optimizers apply their penalties at every update.
        penalty_scale = 1 if hyperparameters.optimizer == "ftrl" else 1e-5
        learning_rate = (hyperparameters.learning_rate or 0) * 3 ** rng.uniform(-1, 1)
        values: dict[str, Any] = {
            "learning_rate": float(f"{learning_rate:.2g}"),
            "l1": float(rng.choice([0, 0.1, 0.3, 1, 1, 2, 4])) * penalty_scale,
            "l2": float(rng.choice([0, 0, 1, 5, 20, 80])) * penalty_scale,
        }
        if hyperparameters.bits < MAX_TUNED_BITS and not self.data.plan.is_multi_epoch:
            values["bits"] = min(
                hyperparameters.bits + int(rng.choice([0, 0, 1, 2])), MAX_TUNED_BITS
            )
        if "hidden" in tuned_options:
            values["hidden"] = int(rng.choice([64, 128, 192, 256]))
        changes = {
            name: value
            for name, value in values.items()
            if name in tuned_options and getattr(self.job.options, name) is None
        }
        return self._create_trial(replace(trial.options, **changes), trial.schema)

    def _create_trial(self, options: FitOptions, schema: Schema) -> Trial:
        hyperparameters = self.job.spec.tuning_spec.resolve_hyperparameters(
            options, schema, self.data.task.loss, self.data.plan.is_multi_epoch
        )
        self.trials.append(Trial(len(self.trials) + 1, options, schema, hyperparameters))
        return self.trials[-1]

    def _run_short_trials(self, trials: list[Trial]) -> Trial:
        """Run a short training for each of `trials`, and return the one with the lowest loss."""
        self._run_in_parallel(trials, is_full_run=False)
        return min(trials, key=_get_short_run_loss)

    def _run_in_parallel(self, trials: list[Trial], is_full_run: bool) -> None:
        executor = LocalExecutor(self.context.thread_count)
        partitions = [(trial, is_full_run) for trial in trials]
        for _ in executor.map_partitions(self._run_trial, partitions):
            self.context.progress.advance(1)

    def _run_trial(self, trial: Trial, is_full_run: bool) -> None:
        """Train and validate a model for `trial`, and store its losses in `trial`."""
        data, context = self.data, replace(self.context.copy_without_progress(), thread_count=1)
        config = LearnerConfig(trial.hyperparameters, trial.schema, data.task.loss)
        learner = self.job.spec.tuning_spec.create_learner(config)
        split, epoch_count = Split(data.spool, self.validation), data.plan.max_epoch_count
        if is_full_run or data.plan.is_multi_epoch:
            epoch_count = epoch_count if is_full_run else min(epoch_count, SHORT_RUN_EPOCH_COUNT)
            learner.train_with_early_stopping(split, epoch_count, context)
        else:
            self._train_on_prefix(learner, context)
            # No further epoch is trained, but an ensemble fits its weights.
            learner.train_with_early_stopping(split, 1, context, first_epoch=1)
        predictor, rows = learner.get_predictor(), self.validation.read_all()
        losses = predictor.loss.compute_row_losses(predictor.predict(rows.features), rows.labels)
        losses = losses * rows.weights / rows.weights.mean()
        if is_full_run:
            trial.row_losses = losses.astype(np.float64)
        elif np.isfinite(losses).all():
            trial.short_run_loss = float(losses.mean(dtype=np.float64))
            trial.screening_predictions = predictor.predict(self.screening_rows.features)

    def _train_on_prefix(self, learner: IncrementalLearner, context: TrainingContext) -> None:
        remaining_count = int(self.data.spool.row_count * SHORT_RUN_ROW_FRACTION)
        for batch in self.data.spool.iter_batches(thread_count=1):
            if remaining_count < len(batch):
                batch = batch.take(slice(remaining_count))
            learner.partial_fit(batch, context)
            remaining_count -= len(batch)
            if not remaining_count:
                break
        learner.flush(context)
        learner.close()


def _subsample_rows(spool: Spool, max_row_count: int) -> Batch:
    """Return at most `max_row_count` evenly spaced rows of `spool`."""
    step, row_count, batches = spool.row_count // max_row_count + 1, 0, []
    for batch in spool.iter_batches():
        batches.append(batch.take(np.arange(-row_count % step, len(batch), step)))
        row_count += len(batch)
    return Batch.concat(batches)


def _select_best_trial(default_trial: Trial, finalists: list[Trial]) -> Trial:
    """Return the best of `finalists` with a gain above 2 standard errors, or `default_trial`."""
    best_trial, best_gain = default_trial, 0.0
    for trial in finalists:
        assert default_trial.row_losses is not None and trial.row_losses is not None
        gains = default_trial.row_losses - trial.row_losses
        if gains.mean() > max(best_gain, 2 * gains.std() / math.sqrt(len(gains))):
            best_trial, best_gain = trial, gains.mean()
    return best_trial
