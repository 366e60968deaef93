"""Format a model's training summary as text.

`values` is a summary or the JSON of an evaluation. Both have a key for each metric.
"""

import shlex
from typing import Any, NamedTuple

from streamlearn.columns.registry import DISPLAY_NAME_BY_KIND
from streamlearn.runtime.plaintext import format_significant, format_text_table
from streamlearn.schema.row_counts import format_skipped_rows
from streamlearn.tasks.task import Task

MAX_PRINTED_NAME_COUNT = 8
# A model must lower the baseline's loss by this fraction, and by this many rows' mean loss.
MIN_RELATIVE_GAIN = 0.002
NOISE_ROW_COUNT = 4


class Metric(NamedTuple):
    title: str
    value: float
    baseline: float  # the value for the best constant prediction


def format_summary(summary: dict[str, Any], task: Task, skip_messages: list[str]) -> list[str]:
    lines = [format_passes(summary)]
    lines += format_skipped_rows(summary["skipped"], skip_messages)
    if summary.get("where"):
        lines.append(f"Only the rows where {summary['where']} were read.")
    if summary["unlabelled"]:
        lines.append(f"Skipped {summary['unlabelled']:,} rows without a label.")
    lines += [task.reporter.describe_label(), *_format_columns(summary)]
    lines += [
        f"Join on {key}: {fraction:.1%} of the rows matched."
        for key, fraction in summary["joins"].items()
    ]
    lines += [
        f"{title}: {summary[key]}."
        for key, title in (("time_column", "Time"), ("group_column", "Groups"))
        if summary.get(key)
    ]
    lines += format_model(summary, task)
    if summary["validation_rows"] and task.evaluator.metric_titles.keys() & summary.keys():
        lines += ["", _format_validation(summary), *format_metric_table(summary, task)]
    if (random_split := summary.get("random_split")) and random_split["validation_rows"]:
        scope = "dated within the training period"
        if not summary["time_column"]:
            scope = "of groups that were trained on"
        lines += [
            f"Rows {scope} get a second model. On {random_split['validation_rows']:,} random rows:",
            *format_metric_table(random_split, task),
        ]
    warnings = [f"WARNING: {text}" for text in list_warnings(summary, task)]
    return [*lines, "", *warnings] if warnings else lines


def list_warnings(summary: dict[str, Any], task: Task) -> list[str]:
    warnings = [_format_leak(name) for name in summary.get("leaks", [])]
    if summary["grouped"]:
        warnings.append(
            "the rows are grouped by label and were trained on in that order, so the model "
            "is poor and the metrics are optimistic. Train with --shuffle always."
        )
    if is_no_better_than_baseline(summary, summary["validation_rows"], task):
        warnings.append(
            f"the model is no better than the {task.evaluator.baseline_name} "
            "on the rows that it was tested on."
        )
    return warnings


def is_no_better_than_baseline(values: dict[str, Any], row_count: int, task: Task) -> bool:
    """Return whether the loss in `values` fails to improve on the baseline by the minimum gain.

    Return False if the label is constant on these rows, since the baseline is then perfect.
    """
    loss_key = task.evaluator.loss_key
    baseline_loss = values.get(f"base_{loss_key}")
    if not baseline_loss or values.get("base_accuracy") == 1:
        return False
    min_gain = max(MIN_RELATIVE_GAIN, NOISE_ROW_COUNT / row_count)
    return values[loss_key] > baseline_loss * (1 - min_gain)


def format_passes(summary: dict[str, Any]) -> str:
    passes_text = "1 pass" if summary["passes"] == 1 else f"{summary['passes']} passes"
    order = "shuffled" if summary["shuffled"] else "in order"
    return f"Trained on {summary['rows']:,} rows in {passes_text}, {order}."


def _format_columns(summary: dict[str, Any]) -> list[str]:
    names_by_title: dict[str, list[str]] = {}
    for name, column_type in summary["columns"].items():
        names_by_title.setdefault(f"Read as {DISPLAY_NAME_BY_KIND[column_type]}", []).append(name)
    for name, reason in summary["left_out"].items():
        names_by_title.setdefault(f"Excluded ({reason})", []).append(name)
    if unparsed_counts := summary["stray_words"]:
        names_by_title["Unparsed values, read as text"] = [
            f"{count:,} in {name}" for name, count in unparsed_counts.items()
        ]
    lines = []
    for title, names in names_by_title.items():
        omitted_count = len(names) - MAX_PRINTED_NAME_COUNT
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        lines.append(f"{title}: {', '.join(names[:MAX_PRINTED_NAME_COUNT])}{suffix}.")
    if identifiers := summary["likely_identifiers"]:
        lines.append(
            f"No value repeats in {', '.join(identifiers)} so far. "
            f"If it is a row identifier, add {_format_ignore_flags(identifiers)}"
        )
    return lines


def format_model(summary: dict[str, Any], task: Task) -> list[str]:
    """Format an ensemble's members, or else the size of the single model."""
    if not (members := summary.get("members")):
        return [_format_table_stats(summary["table"])]
    rows = []
    for name, stats in members.items():
        loss = "" if stats["loss"] is None else format_significant(stats["loss"])
        pruned_at_row = stats.get("dropped_at")
        note = f"when it was dropped, at row {pruned_at_row:,}" if pruned_at_row else ""
        rows.append([name, f"{stats['share']:.0%}", loss, note])
    header = ["member", "weight", f"{task.evaluator.loss_title} alone", ""]
    return ["", *format_text_table(header, rows, "<>><")]


def _format_table_stats(stats: dict[str, int]) -> str:
    text = f"Table: 2^{stats['slots'].bit_length() - 1} slots"
    if "used" in stats:
        text += f", {stats['used'] / stats['slots']:.1%} full"
    if "trees" in stats:
        text += f"; {stats['trees']:,} trees with {stats['leaves']:,} leaves"
    if "nonzero" in stats:
        text += f"; {stats['nonzero']:,} weights are non-zero"
    if stats.get("dropped"):
        text += f"; {stats['dropped']:,} of the lowest-weight entries were dropped (raise --bits)"
    return text + "."


def _format_validation(summary: dict[str, Any]) -> str:
    count_text = f"{summary['validation_rows']:,} rows"
    if summary.get("refit"):
        return f"On {summary['holdout']} ({count_text}), before the refit on them:"
    return {
        "progressive": f"On {count_text} of the first pass, each scored before training on it:",
        "tenth": (f"On {count_text} held out to choose the passes (then refitted on all rows):"),
        "time": f"On the latest {count_text}, each scored by a model of earlier rows:",
        "group": f"On {count_text}, each scored by a model of other groups:",
        "holdout": (f"On {summary['holdout']} ({count_text}), excluded from training:"),
    }[summary["validation"]]


def format_leak_warnings(column_names: list[str]) -> list[str]:
    return [f"WARNING: {_format_leak(name)}" for name in column_names]


def _format_leak(column_name: str) -> str:
    return (
        f"possible leak. {column_name} predicts the label almost perfectly, "
        "alone or with one other column. "
        f"If it is known only afterwards, add {_format_ignore_flags([column_name])}"
    )


def list_metrics(values: dict[str, Any], task: Task) -> list[Metric]:
    return [
        Metric(title.format(k=values.get("k")), values[key], values[f"base_{key}"])
        for key, title in task.evaluator.metric_titles.items()
        if values.get(key) is not None
    ]


def format_metric_table(values: dict[str, Any], task: Task) -> list[str]:
    rows = [
        (metric.title, format_significant(metric.value), format_significant(metric.baseline))
        for metric in list_metrics(values, task)
    ]
    width = max(8, *(len(text) for row in rows for text in row[1:]))
    return [
        f"  {title:10}{value:>{width}}{baseline:>{width + 4}}"
        for title, value, baseline in [("", "model", task.evaluator.baseline_name), *rows]
    ]


def _format_ignore_flags(column_names: list[str]) -> str:
    return " ".join(f"--ignore {shlex.quote(name)}" for name in column_names)
