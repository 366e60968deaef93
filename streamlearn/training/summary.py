"""The summary of training, as data for `--json` and the model file. reports/ formats it."""

import math
from typing import Any

from streamlearn.dataset.label_order import LabelOrder
from streamlearn.learners.history import DivergenceError, TrainingHistory
from streamlearn.model import Model
from streamlearn.reports.json_types import convert_to_json_types
from streamlearn.schema.row_counts import RowCounts
from streamlearn.tasks.metrics import Metrics
from streamlearn.tasks.task import Task
from streamlearn.training.job import TrainingJob, get_model_options
from streamlearn.training.planner import TrainingPlan


def create_summary(
    model: Model,
    job: TrainingJob,
    plan: TrainingPlan,
    history: TrainingHistory,
    row_counts: RowCounts,
    label_order: LabelOrder,
    join_rates: dict[str, float],
) -> dict[str, Any]:
    """Return the training summary of `model`, as JSON types.

    Raise DivergenceError if the validation loss is not finite, or if progressive validation or
    cross-validation scored far worse than the baseline.
    """
    metrics, is_holdout = history.metrics, history.validation == "holdout"
    if metrics.total_weight:
        if not math.isfinite(metrics.loss):
            raise DivergenceError
        # Other validation rows may differ from the training rows, and sorted rows from each other.
        is_random = history.validation in ("progressive", "tenth")
        is_representative = is_random and not label_order.is_input_sorted()
        if is_representative and (reason := model.task.evaluator.detect_divergence(metrics)):
            raise DivergenceError(reason)
    time_axis, grouping = model.schema.time_axis, model.schema.grouping
    summary = {
        "rows": history.row_count,
        "skipped": row_counts.skipped_count,
        "unlabelled": row_counts.unlabelled_count,
        "passes": history.epoch_count,
        "shuffled": plan.shuffles,
        "grouped": label_order.is_input_sorted(),
        "validation": history.validation,
        "validation_rows": metrics.row_count,
        "holdout": plan.holdout.description if is_holdout and plan.holdout else None,
        **_summarize_metrics(model.task, metrics),
        "time_column": time_axis.column.name if time_axis else None,
        "group_column": grouping.description if grouping else None,
        "random_split": _summarize_random_split(model.task, history.random_split),
        "refit": job.options.refit,
        "where": job.options.where,
        "label": model.task.name,
        "classes": list(model.classes),
        "columns": {column.name: column.kind for column in model.schema.columns},
        "left_out": model.schema.exclusion_reasons,
        "likely_identifiers": list(model.schema.likely_identifiers),
        "stray_words": dict(sorted(row_counts.unparsed_counts.items())),
        "joins": {key: round(rate, 6) for key, rate in join_rates.items()},
        "members": _summarize_members(model),
        "table": model.predictor.get_table_stats(),
        "learning_curve": history.curve,
        "options": (job.initial_model and job.initial_model.summary.get("options"))
        or get_model_options(job.options),
    }
    return convert_to_json_types(summary)


def _summarize_metrics(task: Task, metrics: Metrics) -> dict[str, Any]:
    if not metrics.total_weight:
        return {}
    return {
        key: _round_significant(value) if isinstance(value, float) else value
        for key, value in metrics.compute_result().to_json().items()
        if key.removeprefix("base_") in (*task.evaluator.metric_titles, "k")
    }


def _summarize_random_split(task: Task, history: TrainingHistory | None) -> dict[str, Any] | None:
    if history is None:
        return None
    return {
        "validation_rows": history.metrics.row_count,
        **_summarize_metrics(task, history.metrics),
    }


def _summarize_members(model: Model) -> dict[str, dict[str, float | None]]:
    members = {}
    for name, (weight, loss, pruned_at_row) in model.predictor.get_member_stats().items():
        metric = None
        if not math.isnan(loss):
            metric = _round_significant(model.task.evaluator.convert_loss_to_metric(loss))
        members[name] = {"share": weight, "dropped_at": pruned_at_row, "loss": metric}
    return members


def _round_significant(value: float) -> float:
    return float(f"{value:.6g}")
