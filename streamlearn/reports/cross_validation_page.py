"""Render the HTML page of `cv --report`. `result` is the dict of `cv --json`."""

from typing import Any

import numpy as np

from streamlearn.reports import charts
from streamlearn.reports.charts import Card
from streamlearn.reports.cross_validation import (
    build_fold_table,
    count_key_columns,
    describe_folds,
    format_notes,
)
from streamlearn.reports.pages import write_page
from streamlearn.reports.summary import list_metrics
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.files import FilePath
from streamlearn.tasks.task import Task


def write_cross_validation_page(path: FilePath, result: dict[str, Any], task: Task) -> None:
    with charts.apply_style():
        card = _create_loss_card(result, task)
    write_page(
        path,
        "cross_validation.html",
        task=task,
        description=describe_folds(result),
        notes=format_notes(result),
        metrics=list_metrics(result, task),
        card=card,
        table=build_fold_table(result, task),
        key_count=count_key_columns(result),
    )


def _create_loss_card(result: dict[str, Any], task: Task) -> Card:
    evaluator, folds = task.evaluator, result["folds"]
    positions, x_label = np.arange(1, len(folds) + 1), "fold"
    if (starts := _get_period_starts(result)) is not None:
        positions, x_label = starts, charts.truncate_text(result["time_column"], max_length=40)
    svg = charts.plot_curves(
        {"": (positions, [fold[evaluator.loss_key] for fold in folds])},
        x_label=x_label,
        y_label=evaluator.loss_title,
        reference=(positions, [fold[f"base_{evaluator.loss_key}"] for fold in folds]),
        has_markers=True,
        width=2 * charts.WIDTH,
    )
    caption = f"The dotted line is the {evaluator.baseline_name}."
    if result["validation"] == "time":
        return Card("Loss over time", f"One point for each period. {caption}", svg)
    return Card("Loss by fold", caption, svg)


def _get_period_starts(result: dict[str, Any]) -> Array | None:
    """Return the periods' starts as datetime64 or float64, or None if they are neither."""
    if result["validation"] != "time":
        return None
    starts = [fold["period"]["start"] for fold in result["folds"]]
    try:
        return np.array(starts, "datetime64[s]" if isinstance(starts[0], str) else np.float64)
    except ValueError:  # times of day
        return None
