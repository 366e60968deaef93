"""The charts of `evaluate --by`."""

import re
from typing import Any

import numpy as np

from streamlearn.reports import charts
from streamlearn.reports.charts import Card
from streamlearn.reports.evaluation import has_scalar_mean
from streamlearn.tasks.task import Task

MAX_PLOTTED_GROUP_COUNT = 24
DATE_PATTERN = re.compile(r"\d{4}-(0[1-9]|1[0-2])-\d\d")


def create_group_cards(values: dict[str, Any], task: Task) -> list[Card]:
    """Return the cards for `values["groups"]`, from an evaluation's JSON.

    Date keys are plotted as a time series. Otherwise, only the largest groups are plotted.
    """
    loss_key, baseline_name = task.evaluator.loss_key, task.evaluator.baseline_name
    groups = [group for group in values["groups"] if loss_key in group]
    title_prefix, caption_suffix = f"By {', '.join(groups[0]['key'])}", ""
    if group_by_date := _index_groups_by_date(groups):
        groups = list(group_by_date.values())
    elif len(groups) > MAX_PLOTTED_GROUP_COUNT:
        row_counts = np.array([group["rows"] for group in groups])
        indices = np.sort(np.argsort(-row_counts, kind="stable")[:MAX_PLOTTED_GROUP_COUNT])
        groups = [groups[index] for index in indices]
        caption_suffix = f" The {MAX_PLOTTED_GROUP_COUNT} largest groups."

    def plot_series(key_by_title: dict[str, str]) -> str:
        series = {title: [group[key] for group in groups] for title, key in key_by_title.items()}
        if group_by_date:
            return charts.plot_time_series(np.array(list(group_by_date), "datetime64[D]"), series)
        names = [
            ", ".join(value or "(missing)" for value in group["key"].values()) for group in groups
        ]
        return charts.plot_paired_dots(names, series)

    loss_card = Card(
        f"{title_prefix}: {task.evaluator.loss_title}",
        f"Beside each group's own {baseline_name}.{caption_suffix}",
        plot_series({"model": loss_key, baseline_name: f"base_{loss_key}"}),
    )
    if not has_scalar_mean(values):
        return [loss_card]
    mean_card = Card(
        f"{title_prefix}: the mean",
        f"A gap is a bias in that group.{caption_suffix}",
        plot_series({"predicted": "mean_prediction", "actual": "mean_label"}),
    )
    return [mean_card, loss_card]


def _index_groups_by_date(groups: list[dict[str, Any]]) -> dict[np.datetime64, dict[str, Any]]:
    """Return `groups` indexed by date, or {} unless every key is a single date.

    The group with a missing key is omitted.
    """
    group_by_key = {",".join(group["key"].values()): group for group in groups}
    group_by_key.pop("", None)
    if len(group_by_key) < 2 or not all(map(DATE_PATTERN.fullmatch, group_by_key)):
        return {}
    try:
        return {np.datetime64(key): group for key, group in group_by_key.items()}
    except ValueError:  # text that matches the pattern but is not a valid date
        return {}
