"""Render the HTML page of `evaluate --report`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamlearn.reports import charts
from streamlearn.reports.charts import Card
from streamlearn.reports.classification_charts import create_classification_cards
from streamlearn.reports.evaluation import (
    build_comparison_table,
    build_group_table,
    format_comparison,
)
from streamlearn.reports.evaluation_groups import create_group_cards
from streamlearn.reports.pages import write_page
from streamlearn.reports.residuals import create_residual_cards
from streamlearn.reports.summary import list_metrics
from streamlearn.runtime.files import FilePath
from streamlearn.scoring.drift import format_drift
from streamlearn.scoring.scorer import Scorer
from streamlearn.scoring.training_period import format_training_period
from streamlearn.tasks.metrics import EvaluationResult

MAX_PLOTTED_COLUMN_COUNT = 15
# Each function takes its task's subclass of EvaluationResult.
CARD_FACTORY_BY_TASK_KIND: dict[str, Callable[..., list[Card]]] = {
    "classification": create_classification_cards,
    "regression": create_residual_cards,
}


def write_evaluation_page(path: FilePath, model: Scorer, result: EvaluationResult) -> None:
    values, task = result.to_json(), model.task
    context: dict[str, Any] = {
        "metrics": list_metrics(values, task),
        "warnings": format_training_period(result.training_period) + format_drift(result.drift),
    }
    with charts.apply_style():
        task_cards = CARD_FACTORY_BY_TASK_KIND[task.kind](result)
        context["cards"] = [*task_cards, *_create_training_cards(model)]
        if result.groups:
            context["group_cards"] = create_group_cards(values, task)
            context["group_table"] = build_group_table(values, task)
    if result.compare:
        context["comparison_text"] = format_comparison(result.compare, task)
        context["comparison_table"] = build_comparison_table(values, task)
    write_page(path, "evaluation.html", model=model, result=result, **context)


def _create_training_cards(model: Scorer) -> list[Card]:
    cards, evaluator = [], model.task.evaluator
    if len(curve := model.summary.get("learning_curve", [])) > 1:
        row_counts, losses = np.array(curve).T
        baseline_loss = model.summary[f"base_{evaluator.loss_key}"]
        svg = charts.plot_curves(
            {"": (row_counts, losses)},
            x_label="training rows",
            y_label=f"{evaluator.loss_title} so far",
            reference=([row_counts[0], row_counts[-1]], [baseline_loss] * 2),
            has_log_x=True,
            has_markers=True,
        )
        caption = f"The first pass; the dotted line is the {evaluator.baseline_name}."
        cards.append(Card("Learning curve", caption, svg))
    if importances := model.diagnostics.get("importance"):
        names = list(importances)[:MAX_PLOTTED_COLUMN_COUNT]
        svg = charts.plot_bars(names, [importances[name] for name in names])
        caption = "How much the predictions change when a column is shuffled."
        cards.append(Card("Column importance", caption, svg))
    return cards
