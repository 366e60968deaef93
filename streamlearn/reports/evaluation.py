"""Format the result of `evaluate` as text. `values` is `EvaluationResult.to_json()`."""

from typing import Any

from streamlearn.reports.summary import (
    format_metric_table,
    is_no_better_than_baseline,
    list_metrics,
)
from streamlearn.runtime.plaintext import format_significant, format_text_table
from streamlearn.scoring.training_period import format_training_period
from streamlearn.tasks.metrics import EvaluationResult
from streamlearn.tasks.task import Task


def format_evaluation(result: EvaluationResult, task: Task) -> list[str]:
    values, lines = result.to_json(), [f"Scored {result.rows:,} rows."]
    if result.unlabelled:
        lines.append(f"Skipped {result.unlabelled:,} rows without a label.")
    lines += format_metric_table(values, task)
    if is_no_better_than_baseline(values, result.rows, task):
        baseline_name = task.evaluator.baseline_name
        lines.append(f"On these rows the model is no better than the {baseline_name}.")
    lines += format_training_period(result.training_period)
    lines += result.format_details()
    if result.compare:
        header, *rows = build_comparison_table(values, task)
        lines += ["", *format_text_table(header, rows, "<>>")]
        lines.append(format_comparison(result.compare, task))
    if result.groups:
        header, *rows = build_group_table(values, task)
        key_count = len(result.groups[0]["key"])
        alignment = "<" * key_count + ">" * (len(header) - key_count)
        lines += ["", *format_text_table(header, rows, alignment)]
    return lines


def build_comparison_table(values: dict[str, Any], task: Task) -> list[list[str]]:
    """Return a header, and a row for each metric of the model and of the --compare column."""
    comparison = values["compare"]
    pairs = zip(list_metrics(values, task), list_metrics(comparison, task), strict=True)
    rows = [
        [
            metric.title,
            format_significant(metric.value),
            format_significant(comparison_metric.value),
        ]
        for metric, comparison_metric in pairs
    ]
    return [["", "model", comparison["column"]], *rows]


def format_comparison(comparison: dict[str, Any], task: Task) -> str:
    lower_bound, upper_bound = comparison["interval"]
    if upper_bound < 0:
        conclusion = f"The model is better than {comparison['column']}"
    elif lower_bound > 0:
        conclusion = f"The model is worse than {comparison['column']}"
    else:
        conclusion = "Neither is clearly better"
    return (
        f"{conclusion}: its {task.evaluator.loss_title} differs by {comparison['difference']:+.4g} "
        f"(95% interval {lower_bound:+.4g} to {upper_bound:+.4g})."
    )


def has_scalar_mean(values: dict[str, Any]) -> bool:
    """Return whether `values["mean_label"]` is a scalar. For multiclass, it is a list."""
    return isinstance(values["mean_label"], float)


def build_group_table(values: dict[str, Any], task: Task) -> list[list[str]]:
    """Return a header, and a row for each group of --by."""
    titles = {
        key: title.format(k=values.get("k"))
        for key, title in task.evaluator.metric_titles.items()
        if key in values
    }
    if has_scalar_mean(values):
        titles = {"mean_prediction": "predicted", "mean_label": "actual"} | titles
    rows = [
        [
            *(value or "(missing)" for value in group["key"].values()),
            f"{group['rows']:,}",
            *("" if group.get(key) is None else format_significant(group[key]) for key in titles),
        ]
        for group in values["groups"]
    ]
    return [[*values["groups"][0]["key"], "rows", *titles.values()], *rows]
