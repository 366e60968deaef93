"""The first pass of `cv`: choose how to split, store each row's key, and list the classes."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.dataset.reader import RowReader
from streamlearn.errors import UsageError
from streamlearn.io.replay import ReplayableSource
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import CrossValidateOptions, DataOptions, FitOptions, SplitOptions
from streamlearn.runtime.arithmetic import Array, hash_to_uniform
from streamlearn.runtime.context import TrainingContext
from streamlearn.schema.row_counts import RowCounts
from streamlearn.schema.schema import Schema
from streamlearn.schema.time_inference import infer_time_axis
from streamlearn.tasks.classification.state import ONE_VS_REST, ClassificationState
from streamlearn.tasks.task import Task
from streamlearn.training.cross_validation.folds import (
    BUCKET_COUNT,
    BacktestPlanner,
    BucketPlanner,
    Fold,
    FoldPlanner,
)
from streamlearn.training.cross_validation.row_keys import PartitionCounter, RowKeyStore
from streamlearn.training.driver import run_with_retries
from streamlearn.training.inference import InferenceResult
from streamlearn.training.ingestion import TrainingData
from streamlearn.training.job import TrainingJob, create_job
from streamlearn.training.split_inference import resolve_split_options


class SplitMethod(NamedTuple):
    name: str  # "time", "group" or "random"
    planner: FoldPlanner
    # Returns a batch's timestamps, or the IDs to hash. None means that the row index is hashed.
    read_values: Callable[[TextBatch], Array | None]
    time_column: Column | None = None
    group_column: str | None = None
    groups_duplicates: bool = False


@dataclass(frozen=True)
class ScanResult:
    schema: Schema  # of all rows, so no model uses it
    task: Task  # with the classes of all rows
    method: SplitMethod
    keys: RowKeyStore
    folds: list[Fold]
    fit_options: FitOptions  # of each fold
    row_counts: RowCounts
    missing_time_count: int


def scan_input(
    source: ReplayableSource,
    job: TrainingJob,
    options: CrossValidateOptions,
    keys: RowKeyStore,
    context: TrainingContext,
) -> ScanResult:
    """Read `source` once, write each row's key to `keys`, and create the folds."""
    fit_options, inference_options = job.options, job.options
    unnamed_job = replace(job, options=replace(fit_options, time="auto", group="auto"))
    is_split_supported = resolve_split_options(unnamed_job).time != "none"
    if not is_split_supported:  # the time and the groups are found as for the linear model
        shared_options = fit_options.get_non_defaults(DataOptions, SplitOptions)
        inference_options = FitOptions(**shared_options, model="linear")
    if (options.every or options.gap) and options.group == "auto":
        inference_options = replace(inference_options, group="none")
    inference_job = create_job(source, inference_options, job.output)
    scan = run_with_retries(partial(_scan_rows, options, keys), source, inference_job, context)

    # Every fold predicts the same classes, even if its training rows lack one.
    fit_options = replace(fit_options, task=scan.task.kind, where=None)  # the keys apply --where
    if isinstance(scan.task, ClassificationState) and scan.task.mode != ONE_VS_REST:
        fit_options = replace(fit_options, classes=tuple(scan.task.classes))
    if not is_split_supported:
        fit_options = replace(fit_options, time="none", group="none")
    elif scan.method.time_column:
        fit_options = replace(fit_options, time=scan.method.time_column.name)
    elif scan.method.group_column:
        fit_options = replace(fit_options, group=scan.method.group_column)
    return replace(scan, fit_options=fit_options)


def _scan_rows(
    options: CrossValidateOptions,
    keys: RowKeyStore,
    inference: InferenceResult,
    source: ReplayableSource,
    job: TrainingJob,
    context: TrainingContext,
) -> ScanResult:
    method, task = _choose_method(inference, job, options, context), inference.task
    reader = RowReader(task, options.threads, inference.schema.weight)
    partitions, row_count, missing_time_count = PartitionCounter(), 0, 0
    keys.clear()  # of an earlier attempt
    # Not the sample's replay, which may lack the columns that are not features.
    inference.sample.batches.clear()
    inference.sample.buffered_batches.clear()
    batches = inference.pipeline.open(source, context.start_reading())
    is_sequential = method.name == "group"  # a GroupIdReader needs the batches in order
    for batch in reader.read(batches, (lambda _: None) if is_sequential else method.read_values):
        cells = batch.cells
        values = method.read_values(cells) if is_sequential else batch.result
        if cells.is_first_batch:
            cells.get_column_indices([name for name in options.id if name])  # fails before training
        is_valid = cells.get_valid_row_mask()
        if method.time_column and values is not None:
            row_keys = np.where(np.isfinite(values) & is_valid, values, np.nan)
            missing_time_count += int(np.count_nonzero(np.isnan(row_keys) & batch.is_labelled))
        else:
            ids = np.arange(row_count, row_count + len(cells)) if values is None else values
            buckets = np.floor(hash_to_uniform(ids, options.seed + 3) * BUCKET_COUNT)
            row_keys = np.where(is_valid, buckets, np.nan)
        keys.write(partitions.get_index(cells), cells.line_numbers, row_keys)
        method.planner.add(row_keys[batch.is_labelled & ~np.isnan(row_keys)])
        row_count += len(cells)
        context.progress.advance(len(cells))
    task.label_encoder.finalize_encoding(options)
    reader.row_counts.skipped_count += task.label_encoder.dropped_row_count
    return ScanResult(
        schema=inference.schema,
        task=task,
        method=method,
        keys=keys,
        folds=method.planner.create_folds(),
        fit_options=job.options,
        row_counts=reader.row_counts,
        missing_time_count=missing_time_count,
    )


def _choose_method(
    inference: InferenceResult,
    job: TrainingJob,
    options: CrossValidateOptions,
    context: TrainingContext,
) -> SplitMethod:
    schema, time_axis = inference.schema, inference.schema.time_axis
    if options.time_column and not time_axis:
        # Two distinct times are too few for `fit` to validate on, but enough for a backtest.
        sample = replace(inference.sample, is_complete=False)
        time_axis = infer_time_axis(sample, schema, inference.task.name, options)
    if time_axis:
        column = time_axis.column
        read_timestamps = partial(column.read_floats, na=schema.preprocessing.na)
        return SplitMethod("time", BacktestPlanner(options, column), read_timestamps, column)
    if options.every or options.gap:
        flag = f"--every {options.every}" if options.every else f"--gap {options.gap}"
        raise UsageError(f"{flag} needs a time column, and there is none.\nName it with --time.")
    if schema.grouping:
        from streamlearn.dataset.group_ids import GroupIdReader

        planner, name = BucketPlanner(options, "groups"), schema.grouping.column_name
        return SplitMethod("group", planner, GroupIdReader(schema).read, group_column=name)
    encoder = job.spec.create_encoder(schema)
    with closing(TrainingData(inference, job, encoder, context)) as data:
        groups_duplicates = data.groups_duplicates

    def read_fingerprints(cells: TextBatch) -> Array | None:
        return encoder.encode(cells).compute_fingerprints() if groups_duplicates else None

    planner = BucketPlanner(options, "distinct rows" if groups_duplicates else "rows")
    return SplitMethod("random", planner, read_fingerprints, groups_duplicates=groups_duplicates)


def describe_scan(scan: ScanResult, options: CrossValidateOptions) -> dict[str, Any]:
    """Return the keys of `cv --json` that describe the split and the rows that are in no fold."""
    method, row_counts, grouping = scan.method, scan.row_counts, scan.schema.grouping
    return {
        "label": scan.task.name,
        "classes": scan.task.classes,
        "validation": method.name,
        "time_column": method.time_column and method.time_column.name,
        "group_column": grouping.description if grouping and method.name == "group" else None,
        "groups_duplicates": method.groups_duplicates,
        "every": options.every,
        "gap": options.gap and str(options.gap),
        "skipped": row_counts.skipped_count,
        "first_skipped": row_counts.skip_messages,
        "unlabelled": row_counts.unlabelled_count,
        "missing_time": scan.missing_time_count,
    }
