"""`profile`: the statistics of a table, in one pass and bounded memory.

Missing counts, distinct counts, extremes and the class balance cover every row. The other
statistics come from a uniform sample, which for a small input is every row.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.registry import get_sort_order
from streamlearn.dataset.reader import RowReader
from streamlearn.dataset.sample import ReservoirSample
from streamlearn.errors import DataError
from streamlearn.io.source import SourceLike
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import DataOptions, ProfileOptions
from streamlearn.reports.sketches import ColumnSketches
from streamlearn.reports.summary import format_leak_warnings
from streamlearn.runtime.arithmetic import Array, pad_array
from streamlearn.runtime.engine import select_engine
from streamlearn.runtime.plaintext import format_text_table
from streamlearn.runtime.progress import Progress
from streamlearn.schema.encode import FeatureEncoder
from streamlearn.schema.keys import ExactValueReader
from streamlearn.schema.row_counts import RowCounts, format_skipped_rows
from streamlearn.schema.schema import Schema
from streamlearn.signatures import ProfileCall, add_function_options
from streamlearn.tasks.information import compute_column_information
from streamlearn.tasks.registry import infer_task
from streamlearn.tasks.task import Task
from streamlearn.transforms.open_table import open_table

SAMPLE_CELL_COUNT = 1_500_000
MIN_SAMPLE_ROW_COUNT = 100
QUANTILES = {"p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95}
TOP_VALUE_COUNT = 10
MAX_PRINTED_CLASS_COUNT = 8


class ColumnSample(NamedTuple):
    texts: list[str]  # distinct; a missing value is ""
    codes: Array  # indices into `texts`, shape (sample_row_count,)
    values: Array | None  # float64 of the same shape, NaN if missing; None unless ordered
    is_time: bool


class Profile(NamedTuple):
    statistics: dict[str, Any]  # the dict of `profile --json`
    columns: dict[str, ColumnSample]
    task: Task | None
    labels: Array  # encoded by `task`, shape (sample_row_count,)


class _TableScan(NamedTuple):
    """The result of the pass over the input."""

    schema: Schema  # as inferred
    unsplit_schema: Schema  # with one token per cell; `sketches` follows its column order
    feature_names: list[str]  # in input order
    task: Task | None
    sample: ReservoirSample
    sketches: ColumnSketches
    row_counts: RowCounts
    stratum_counts: Array


@add_function_options(ProfileCall)
def profile(source: SourceLike, **options: Any) -> dict[str, Any]:
    """Compute the statistics of a table's columns, in one pass.

    Args:
        source: As for `fit`.
        **options: Those of the `profile` command. With `label=`, it also checks for leakage.

    Returns:
        The dict of `profile --json`.

    Example:
        >>> columns = streamlearn.profile("train.csv.gz", label="click")["columns"]
    """
    return compute_profile(source, ProfileOptions.parse(options), Progress()).statistics


def compute_profile(source: SourceLike, options: ProfileOptions, progress: Progress) -> Profile:
    data_options = DataOptions(**options.get_non_defaults())
    select_engine("numba")
    scan = _scan_table(source, data_options, progress)
    if not (sampled_rows := scan.sample.select_rows(lambda labels: np.ones(len(labels), bool))):
        raise DataError("the input has no rows.")
    cells, labels = sampled_rows
    schema, task, row_counts = scan.unsplit_schema, scan.task, scan.row_counts
    row_count = row_counts.read_count - row_counts.skipped_count
    statistics: dict[str, Any] = {
        "rows": row_count,
        "skipped": row_counts.skipped_count,
        "first_skipped": row_counts.skip_messages,
        "sample_rows": len(cells),
        "label": task.name if task else None,
        "classes": [],
        "leaks": [],
    }
    gains = None
    if task:
        label_encoder = task.label_encoder
        map_labels = label_encoder.finalize_encoding(data_options)
        labels = map_labels(labels)
        statistics["unlabelled"] = row_counts.unlabelled_count + label_encoder.dropped_row_count
        statistics |= task.reporter.summarize_labels(scan.stratum_counts, map_labels)
        gains, statistics["leaks"] = _compute_gains_and_leaks(schema, cells, task, labels)
    samples = {column.name: _read_column_sample(cells, column, schema) for column in schema.columns}
    columns = _summarize_columns(scan, samples, gains, row_count)
    statistics["columns"] = [columns[name] for name in scan.feature_names]
    statistics["bits"] = _estimate_table_bits(schema, columns, len(statistics["classes"]))
    return Profile(statistics, samples, task, labels)


def _scan_table(source: SourceLike, options: DataOptions, progress: Progress) -> _TableScan:
    with progress.track_reading() as monitor:
        pipeline, inference_sample, roles, schema = open_table(
            source, options, monitor, keep_identifiers=True
        )
        columns = [column.to_single_token_column() for column in schema.columns]
        unsplit_schema = replace(schema, columns=tuple(sorted(columns, key=get_sort_order)))
        task = (
            infer_task(options, roles.label, inference_sample.batches, schema)
            if roles.label
            else None
        )
        if inference_sample.is_complete:
            sample_row_count = inference_sample.row_count + 1
        else:
            sample_row_count = max(SAMPLE_CELL_COUNT // len(columns), MIN_SAMPLE_ROW_COUNT)
        sample = ReservoirSample(
            unsplit_schema.names,
            sample_row_count,
            inference_sample.row_count,
            inference_sample.is_complete,
            block_count=2000,
        )
        value_reader, sketches = ExactValueReader(unsplit_schema), ColumnSketches(len(columns))
        reader, stratum_counts = RowReader(task, options.threads), np.zeros(0, np.int64)
        for batch in reader.read(inference_sample.replay(), value_reader.read):
            cells, (value_bits, is_missing) = batch.cells, batch.result
            valid_rows = (
                np.flatnonzero(cells.get_valid_row_mask()) if cells.skipped_lines else slice(None)
            )
            sketches.add(value_bits[valid_rows], is_missing[valid_rows])
            if task:
                strata = task.label_encoder.assign_strata(batch.labels[batch.is_labelled])
                batch_counts = np.bincount(strata, minlength=len(stratum_counts))
                stratum_counts = pad_array(stratum_counts, len(batch_counts)) + batch_counts
            labels = batch.labels if task else np.zeros(len(cells))
            sample.add(cells.take(valid_rows), labels[valid_rows])
            progress.advance(len(cells))
        pipeline.check_joins()
    return _TableScan(
        schema,
        unsplit_schema,
        roles.features,
        task,
        sample,
        sketches,
        reader.row_counts,
        stratum_counts,
    )


def _compute_gains_and_leaks(
    schema: Schema, cells: TextBatch, task: Task, labels: Array
) -> tuple[Array | None, list[str]]:
    """Return each column's information gain (None without labels), and the leaking columns."""
    indices = np.flatnonzero(task.label_encoder.is_labelled(labels))
    indices = indices[:: len(indices) * len(schema.columns) // SAMPLE_CELL_COUNT + 1]
    if not len(indices):
        return None, []
    encoder, cells = FeatureEncoder(schema), cells.take(indices)
    strata = task.label_encoder.assign_strata(labels[indices])
    gains, is_leak = compute_column_information(encoder, cells, encoder.encode(cells), strata)
    return gains, [schema.names[index] for index in np.flatnonzero(is_leak)]


def _read_column_sample(cells: TextBatch, column: Column, schema: Schema) -> ColumnSample:
    texts, codes = column.read_distinct_texts(cells, schema.preprocessing.na)
    values = column.read_floats(cells, schema.preprocessing.na) if column.is_ordered else None
    unique_texts = texts.dictionary_encode()
    codes = unique_texts.indices.to_numpy()[codes]
    return ColumnSample(unique_texts.dictionary.to_pylist(), codes, values, column.is_time)


def _summarize_columns(
    scan: _TableScan, samples: dict[str, ColumnSample], gains: Array | None, row_count: int
) -> dict[str, dict[str, Any]]:
    """Return the JSON entry of each column, by name."""
    sketches = scan.sketches
    type_name_by_column = {column.name: column.kind for column in scan.schema.columns}
    distinct_counts = sketches.estimate_distinct_counts()
    return {
        column.name: {
            "name": column.name,
            "kind": type_name_by_column[column.name],
            "likely_identifier": column.name in scan.schema.likely_identifiers,
            "missing": float(sketches.missing_counts[index] / row_count),
            "distinct": int(
                min(distinct_counts[index], row_count - sketches.missing_counts[index])
            ),
            "stray_words": scan.row_counts.unparsed_counts[column.name],
            "information": None if gains is None else round(float(gains[index]), 4),
            **_summarize_values(column, samples[column.name], sketches.extremes[index], row_count),
        }
        for index, column in enumerate(scan.unsplit_schema.columns)
    }


def _summarize_values(
    column: Column, sample: ColumnSample, extremes: Array, row_count: int
) -> dict[str, Any]:
    """Return the top values and quantiles, and an exact distinct count if `sample` is complete."""
    counts = np.bincount(sample.codes, minlength=len(sample.texts))
    ranking = np.argsort(-counts, kind="stable")[: TOP_VALUE_COUNT + 1]
    top_codes = [code for code in ranking if sample.texts[code]][:TOP_VALUE_COUNT]
    summary: dict[str, Any] = {
        "commonest": [
            {"value": sample.texts[code], "share": float(counts[code] / len(sample.codes))}
            for code in top_codes
        ],
        "quantiles": None,
    }
    if len(sample.codes) == row_count:
        summary["distinct"] = len(sample.texts) - ("" in sample.texts)
    if sample.values is not None and len(values := sample.values[~np.isnan(sample.values)]):
        quantiles = np.quantile(values, list(QUANTILES.values()), method="inverted_cdf")
        formatted_values = map(column.format_value, [extremes[0], *quantiles, extremes[1]])
        summary["quantiles"] = dict(zip(["min", *QUANTILES, "max"], formatted_values, strict=True))
    return summary


def _estimate_table_bits(
    schema: Schema, columns: dict[str, dict[str, Any]], class_count: int
) -> int:
    """Return the --bits that give a load factor of at most 0.5, without identifiers or crosses."""
    feature_count = 1
    for column in schema.columns:
        if not columns[column.name]["likely_identifier"]:
            feature_count += column.estimate_slot_count(columns[column.name]["distinct"])
    output_count = class_count if class_count > 2 else 1
    return min(max(math.ceil(math.log2(2 * feature_count * output_count)), 16), 32)


def format_column_values(column: dict[str, Any]) -> str:
    """Format the range and median of the JSON entry `column`, or else its top values."""
    if quantiles := column["quantiles"]:
        minimum, median, maximum = (
            f"{value:.8g}" if isinstance(value, float) else value
            for value in map(quantiles.get, ("min", "median", "max"))
        )
        return f"{minimum} to {maximum}, median {median}"
    return ", ".join(
        f"{entry['value'][:20]} {entry['share']:.0%}" for entry in column["commonest"][:3]
    )


def format_profile(statistics: dict[str, Any]) -> list[str]:
    label_name, bits = statistics["label"], statistics["bits"]
    lines = [f"{statistics['rows']:,} rows. The table needs -b {bits}, without crosses."]
    lines += format_skipped_rows(statistics["skipped"], statistics["first_skipped"])
    if classes := statistics["classes"]:
        lines.append(f"Label {label_name}: {_format_class_balance(classes)}.")
    if label_statistics := statistics.get("label_values"):
        lines.append(f"Label {label_name}: {_format_label_statistics(label_statistics)}.")
    rows = [["column", "kind", "missing", "distinct", "explains", "values"]]
    rows += [
        [
            column["name"],
            "identifier" if column["likely_identifier"] else column["kind"],
            f"{column['missing']:.1%}",
            f"{column['distinct']:,}",
            f"{column['information'] or 0:.1%}",
            format_column_values(column),
        ]
        for column in statistics["columns"]
    ]
    alignment = "<<>>><"
    if not label_name:  # omit "explains"
        rows, alignment = [[*row[:4], row[5]] for row in rows], "<<>><"
    lines += ["", *format_text_table(rows[0], rows[1:], alignment)]
    if statistics["leaks"]:
        lines += ["", *format_leak_warnings(statistics["leaks"])]
    return lines


def _format_class_balance(classes: list[dict[str, Any]]) -> str:
    top_classes = sorted(classes, key=lambda entry: -entry["rows"])[:MAX_PRINTED_CLASS_COUNT]
    text = ", ".join(f"{entry['name']} {entry['share']:.1%}" for entry in top_classes)
    omitted_count = len(classes) - len(top_classes)
    return f"{text} and {omitted_count} more" if omitted_count else text


def _format_label_statistics(statistics: dict[str, float]) -> str:
    return (
        "mean {mean:.6g}, standard deviation {deviation:.6g}, median {median:.8g}; "
        "90% are from {p5:.8g} to {p95:.8g}"
    ).format(**statistics)
