"""Inference of the schema, the task and the data profile from the first input rows."""

from collections import deque
from collections.abc import Set
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

from streamlearn.dataset.label_order import LabelOrder
from streamlearn.dataset.sample import ReservoirSample
from streamlearn.dataset.sort_order import (
    ColumnRanges,
    SortOrder,
    compute_test_row_count,
    detect_sort_order,
)
from streamlearn.errors import DataError, quote
from streamlearn.io.source import SourceLike, map_batches
from streamlearn.io.streams import ReadInterruptedError
from streamlearn.options import FitOptions
from streamlearn.runtime.engine import select_engine
from streamlearn.runtime.progress import ReadMonitor
from streamlearn.schema import inference_sample
from streamlearn.schema.infer import ColumnRoles, infer_schema
from streamlearn.schema.inference_sample import InferenceSample, read_inference_sample
from streamlearn.schema.schema import HOLDOUT_COLUMN, Schema
from streamlearn.tasks.registry import REGRESSION, infer_task
from streamlearn.tasks.task import Task
from streamlearn.training.job import TrainingJob
from streamlearn.training.planner import (
    DataProfile,
    RetryReason,
    TrainingPlan,
    create_training_plan,
    needs_stored_scenarios,
)
from streamlearn.training.split_inference import (
    add_time_axis_and_grouping,
    find_grouping,
    resolve_split_options,
)
from streamlearn.transforms.open_table import open_table
from streamlearn.transforms.pipeline import Pipeline

# Of the uniform sample that a scan of the whole input takes, in blocks of consecutive rows.
SCAN_SAMPLE_CELL_COUNT, SCAN_SAMPLE_BLOCK_COUNT = 2_000_000, 1000


@dataclass(frozen=True)
class InferenceResult:
    pipeline: Pipeline
    sample: InferenceSample  # replays the whole input
    schema: Schema
    task: Task  # before any label is encoded
    sample_task: Task  # a copy that has encoded the sample's labels
    profile: DataProfile
    plan: TrainingPlan
    sorted_date_column: str | None = None  # may be a birth date, not an event timestamp
    sample_ranges: ColumnRanges | None = None  # if the sample is only the start of the input


class _OpenedInput(NamedTuple):
    pipeline: Pipeline
    sample: InferenceSample
    schema: Schema
    task: Task
    roles: ColumnRoles | None  # None if the schema is that of `--from`


def list_training_columns(schema: Schema, task: Task) -> list[str]:
    return [*schema.names, task.name, *filter(None, [schema.weight])]


def infer_and_plan(
    source: SourceLike,
    job: TrainingJob,
    monitor: ReadMonitor,
    retry_reasons: Set[RetryReason] = frozenset(),
) -> InferenceResult:
    """Read the inference sample, and plan the training.

    The start of an input that will be shuffled does not represent the rest. Such an input is
    scanned once for a uniform sample, so `source` must be replayable.
    """
    options = resolve_split_options(job)
    if RetryReason.NUMERIC_LABEL in retry_reasons:
        options = replace(options, task=REGRESSION)
    pipeline, sample, schema, task, roles = _open_input(source, job, options, monitor)
    if sample.is_complete and not sample.row_count:
        raise DataError(_describe_empty_input(sample, options, is_continued=not roles))
    sample_task, label_order = _encode_sample_labels(sample, task)
    grouping = find_grouping(sample, schema, task, options)
    profile, order = DataProfile(label_order.row_count, fits_in_sample=sample.is_complete), None
    if sample.row_count and not sample.is_complete:
        order = detect_sort_order(
            sample.sample_columns(schema.names, compute_test_row_count(schema)), schema
        )
    schema = add_time_axis_and_grouping(schema, grouping, sample, task.name, options, order)
    if order:
        profile = _profile_long_input(sample, schema, sample_task, label_order, order, options)
    profile = profile.with_schema(schema)

    max_small_cell_count = (
        job.spec.multi_epoch_size_factor * inference_sample.INFERENCE_SAMPLE_CELL_COUNT
    )
    max_small_row_count = max_small_cell_count // len(schema.columns)
    will_store = profile.is_sorted or bool(retry_reasons - {RetryReason.NUMERIC_LABEL})
    will_store |= not profile.is_chronological and needs_stored_scenarios(profile, options)
    may_scan = not (
        options.keeps_order or options.shuffle == "never" or monitor.cancellation.is_cancelled
    )
    if order and may_scan and (will_store or max_small_cell_count):
        row_limit = None if will_store else max_small_row_count
        sample, row_count = _scan_input(source, pipeline, sample, monitor, options, row_limit)
        if row_count is not None:
            profile = profile._replace(
                row_count=row_count, is_small=row_count <= max_small_row_count
            )
            order = None
            if roles:
                roles = replace(
                    roles, features=schema.names, exclusion_reasons=schema.exclusion_reasons
                )
                schema = infer_schema(
                    sample, roles, options, schema.preprocessing, keep_identifiers=True
                )
                task = infer_task(options, task.name, sample.batches, schema)
                schema = add_time_axis_and_grouping(schema, grouping, sample, task.name, options)
            sample_task = _encode_sample_labels(sample, task)[0]
            has_drift = not profile.is_small and _has_label_drift(sample, schema, sample_task)
            profile = profile.with_schema(schema)._replace(has_label_drift=has_drift)

    plan = create_training_plan(
        profile, options, retry_reasons, needs_folds=max_small_cell_count > 0
    )
    profile = profile._replace(row_count=max(profile.row_count, 1))
    result = InferenceResult(pipeline, sample, schema, task, sample_task, profile, plan)
    if order and roles:
        result = replace(result, sample_ranges=order.ranges)
    if order and not plan.shuffles:
        schema = replace(schema, columns=order.streaming_schema.columns) if roles else schema
        result = replace(result, schema=schema, sorted_date_column=order.sorted_date_column)
    return result


def _profile_long_input(
    sample: InferenceSample,
    schema: Schema,
    task: Task,
    label_order: LabelOrder,
    order: SortOrder,
    options: FitOptions,
) -> DataProfile:
    """Return the profile of an input that continues after `sample`, which `task` has encoded."""
    is_chronological = False
    if schema.time_axis:
        from streamlearn.training.time_order import is_sample_chronological

        is_chronological = is_sample_chronological(sample, schema, options)
    if is_chronological:
        label_order.allow_drift(is_numeric=task.label_encoder.may_drift)
    is_label_sorted = label_order.is_sample_sorted() or not task.label_encoder.has_distinct_labels
    # Any other number that the rows are sorted by may be a measurement.
    is_known_time = options.time_column or (schema.time_axis and schema.time_axis.column.is_time)
    is_sorted_by_feature = order.is_sorted and not (is_chronological and is_known_time)
    return DataProfile(
        label_order.row_count,
        is_sorted=is_label_sorted or is_sorted_by_feature,
        is_chronological=is_chronological,
        has_label_drift=not is_chronological and _has_label_drift(sample, schema, task),
    )


def _has_label_drift(sample: InferenceSample, schema: Schema, task: Task) -> bool:
    if not schema.time_axis:
        return False
    from streamlearn.training.time_order import has_label_drift

    return has_label_drift(sample, schema, task)


def _open_input(
    source: SourceLike, job: TrainingJob, options: FitOptions, monitor: ReadMonitor
) -> _OpenedInput:
    select_engine(options.engine)
    max_row_count = options.save_every
    if not job.initial_model:
        table = open_table(source, options, monitor, options.key, max_row_count=max_row_count)
        task = infer_task(options, str(table.roles.label), table.sample.batches, table.schema)
        return _OpenedInput(table.pipeline, table.sample, table.schema, task, table.roles)
    schema, task = job.initial_model.schema, deepcopy(job.initial_model.task)
    column_names = list_training_columns(schema, task)
    if schema.time_axis and schema.time_axis.column.name not in column_names:
        column_names.append(schema.time_axis.column.name)  # to extend the period
    pipeline = Pipeline(options, schema, column_names)
    if options.holdout_where is not None:
        column_names.append(HOLDOUT_COLUMN)
    batches = pipeline.open(source, monitor, max_row_count)
    sample = read_inference_sample(batches, lambda _: column_names, max_row_count, options.threads)
    return _OpenedInput(pipeline, sample, schema, task, roles=None)


def _describe_empty_input(sample: InferenceSample, options: FitOptions, is_continued: bool) -> str:
    """Return the error message for an empty input, naming each filter that may be the cause."""
    conditions, hints = [], []
    if options.where is not None:
        conditions.append(f"matches --where {quote(options.where)}")
        hints.append(
            "--from keeps the model's --where. Pass another, or --where true to read every row."
            if is_continued
            else "Check the expression."
        )
    if options.weight is not None:
        conditions.append(f"has a weight above 0 in {quote(options.weight)}")
    if skip_reasons := [
        reason for cells in sample.buffered_batches for reason in cells.skipped_lines.values()
    ]:
        conditions.append("can be read")
        hints.append(f"Skipped {len(skip_reasons):,} bad rows. The first: {skip_reasons[0]}")
    cause = f": no row {' and '.join(conditions)}" if conditions else ""
    return "\n".join([f"{sample.batches[0].input.name} has no rows to train on{cause}.", *hints])


def _encode_sample_labels(sample: InferenceSample, task: Task) -> tuple[Task, LabelOrder]:
    task, order = deepcopy(task), LabelOrder()
    for cells in sample.batches:
        labels = task.label_encoder.encode(cells)
        order.add(task.label_encoder.assign_strata(labels[task.label_encoder.is_labelled(labels)]))
    return task, order


def _scan_input(
    source: SourceLike,
    pipeline: Pipeline,
    sample: InferenceSample,
    monitor: ReadMonitor,
    options: FitOptions,
    row_limit: int | None,
) -> tuple[InferenceSample, int | None]:
    """Return a uniform sample of the whole input, and the input's row count.

    Past `row_limit` rows, or after a cancellation, return the first `sample` and None instead.
    """
    first_batches, buffered_batches = sample.batches, sample.buffered_batches.copy()
    names = first_batches[0].names
    row_count = max(SCAN_SAMPLE_CELL_COUNT // len(names), 500)
    sampler = ReservoirSample(
        names,
        row_count,
        sample.row_count,
        is_row_count_exact=False,
        block_count=SCAN_SAMPLE_BLOCK_COUNT,
    )
    try:
        with closing(map_batches(lambda cells: cells, sample.replay(), options.threads)) as batches:
            for cells in batches:
                sampler.add(cells, cells.get_valid_row_mask())
                if row_limit is not None and sampler.input_row_count > row_limit:
                    reopened_sample = replace(
                        sample,
                        batches=first_batches,
                        buffered_batches=deque(),
                        remaining_batches=pipeline.open(source, monitor),
                    )
                    return reopened_sample, None
    except ReadInterruptedError:  # the first sample's rows can still be trained on
        truncated_sample = replace(
            sample,
            batches=first_batches,
            buffered_batches=buffered_batches,
            remaining_batches=iter(()),
        )
        return truncated_sample, None
    sampled_rows = sampler.select_rows(lambda is_valid: is_valid)
    uniform_batches = [sampled_rows[0]] if sampled_rows else first_batches
    reopened_batches = pipeline.open(source, monitor)
    uniform_sample = replace(sample, batches=uniform_batches, remaining_batches=reopened_batches)
    return uniform_sample, sampler.input_row_count
