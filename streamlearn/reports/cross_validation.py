"""Format the result of `cv` as text. `result` is the dict of `cv --json`."""

from typing import Any

from streamlearn.reports.summary import format_leak_warnings
from streamlearn.runtime.plaintext import format_significant, format_text_table
from streamlearn.schema.row_counts import format_skipped_rows
from streamlearn.scoring.training_period import format_period
from streamlearn.tasks.task import Task


def format_cross_validation(result: dict[str, Any], task: Task) -> list[str]:
    header, *rows = build_fold_table(result, task)
    key_count = count_key_columns(result)
    alignment = "<" * key_count + ">" * (len(header) - key_count)
    return [describe_folds(result), "", *format_text_table(header, rows, alignment)]


def describe_folds(result: dict[str, Any]) -> str:
    fold_count = len(result["folds"])
    if result["validation"] == "time":
        unit = (result["every"] or "period") + "s" * (fold_count > 1)
        gap = f", less a gap of {result['gap']}" if result["gap"] else ""
        return (
            f"Backtest by {result['time_column']} on the latest {fold_count} {unit}. "
            f"Each model trained on the rows before its period{gap}."
        )
    if result["validation"] == "group":
        return f"{fold_count}-fold cross-validation, grouped by {result['group_column']}."
    suffix = ", with duplicate rows in the same fold" if result["groups_duplicates"] else ""
    return f"{fold_count}-fold cross-validation on random rows{suffix}."


def format_notes(result: dict[str, Any]) -> list[str]:
    """Return the lines about rows that are in no fold, and the warnings."""
    lines = format_skipped_rows(result["skipped"], result["first_skipped"])
    if result["unlabelled"]:
        lines.append(f"Skipped {result['unlabelled']:,} rows without a label.")
    if result["missing_time"]:
        lines.append(f"Skipped {result['missing_time']:,} rows without {result['time_column']}.")
    return [*lines, *format_leak_warnings(result["leaks"])]


def list_cross_validation_warnings(result: dict[str, Any]) -> list[str]:
    return [text.removeprefix("WARNING: ") for text in format_leak_warnings(result["leaks"])]


def count_key_columns(result: dict[str, Any]) -> int:
    """Return the number of leading columns of `build_fold_table` that are not numbers."""
    return 2 if result["validation"] == "time" else 1


def build_fold_table(result: dict[str, Any], task: Task) -> list[list[str]]:
    """Return a header, a row for each fold, and rows for the mean, spread and pooled metrics."""
    evaluator = task.evaluator
    titles = {
        evaluator.loss_key: evaluator.loss_title,
        f"base_{evaluator.loss_key}": evaluator.baseline_name,
    }
    for key, title in evaluator.metric_titles.items():
        if result.get(key) is not None:
            titles[key] = title.format(k=result.get("k"))
    has_periods = result["validation"] == "time"

    def build_row(name: str, values: dict[str, Any]) -> list[str]:
        period = format_period(**values["period"]) if values.get("period") else ""
        counts = [f"{values[key]:,}" if key in values else "" for key in ("training_rows", "rows")]
        metrics = ["" if values[key] is None else format_significant(values[key]) for key in titles]
        return [name, *[period] * has_periods, *counts, *metrics]

    rows = [build_row(str(fold["fold"]), fold) for fold in result["folds"]]
    if len(rows) > 1:
        rows += [build_row(name, result[name]) for name in ("mean", "std")]
        rows.append(build_row("pooled", result))
    return [["fold", *["period"] * has_periods, "trained on", "rows", *titles.values()], *rows]
