"""Apply --time and --group: choose the time axis and the grouping that validation uses."""

from dataclasses import replace

from streamlearn.dataset.sort_order import SortOrder
from streamlearn.errors import DataError, UsageError, quote
from streamlearn.options import FitOptions
from streamlearn.schema.grouping import Grouping
from streamlearn.schema.inference_sample import InferenceSample
from streamlearn.schema.schema import Schema
from streamlearn.tasks.task import Task
from streamlearn.training.job import TrainingJob
from streamlearn.training.planner import TrainingPlan, may_have_scenarios
from streamlearn.validation.splitters import MIN_CROSS_VALIDATION_ROW_COUNT


class UnsplittableError(DataError):
    """The column of --time or --group has too few rows or values to validate on."""


def resolve_split_options(job: TrainingJob) -> FitOptions:
    """Return the options of `job`, with `time` or `group` set to "none" to disable inference.

    Raises:
        UsageError: If an option names a column that the model cannot use.
    """
    options = job.options
    names = {"--time": options.time_column, "--group": options.group_column}
    columns = {flag: name for flag, name in names.items() if name is not None}
    if job.initial_model:
        _check_continued_columns(job.initial_model.schema, columns)
    is_supported = job.spec.runs_in_process and not options.key and options.cluster is None
    if columns and not is_supported:
        flag, name = next(iter(columns.items()))
        raise UsageError(
            f"{flag} {quote(name)} does not work with --model counts, --engine vw or --cluster.\n"
            f"Omit {flag}, or train another model on one machine."
        )
    if job.initial_model or not is_supported:
        return replace(options, time="none", group="none")
    if columns:
        return replace(
            options, time=columns.get("--time", "none"), group=columns.get("--group", "none")
        )
    return options


def _check_continued_columns(schema: Schema, columns: dict[str, str]) -> None:
    """Raise UsageError if one of `columns`, by flag, differs from the column in `schema`."""
    stored_names = {
        "--time": schema.time_axis.column.name if schema.time_axis else None,
        "--group": schema.grouping.column_name if schema.grouping else None,
    }
    get_key = schema.preprocessing.get_key
    for flag, name in columns.items():
        stored_name = stored_names[flag]
        if stored_name is None or get_key(stored_name) != get_key(name):
            raise UsageError(
                f"{flag} {quote(name)}: --from keeps the model's own column, "
                f"{quote(stored_name) if stored_name else 'and it has none'}.\n"
                f"Omit {flag}, or train a new model."
            )


def find_grouping(
    sample: InferenceSample, schema: Schema, task: Task, options: FitOptions
) -> Grouping | None:
    """Return the grouping of `sample`, whose rows must be consecutive, unless `group` is "none"."""
    if options.group == "none" or not sample.row_count:
        return None
    from streamlearn.dataset.group_inference import infer_grouping

    return infer_grouping(sample, schema, task, options)


def add_time_axis_and_grouping(
    schema: Schema,
    grouping: Grouping | None,
    sample: InferenceSample,
    label: str,
    options: FitOptions,
    order: SortOrder | None = None,
) -> Schema:
    """Return `schema` with the time axis of `sample`, or `grouping`; both only if both are named.

    `options` are a result of `resolve_split_options`. `order` is passed for a large input.
    """
    time_axis = None
    prefers_groups = grouping and grouping.shares_label and options.time_column is None
    if options.time != "none" and not prefers_groups:
        from streamlearn.schema.time_inference import infer_time_axis

        time_axis = infer_time_axis(sample, schema, label, options)
        if order and not time_axis:
            from streamlearn.training.time_order import find_log_time_axis

            time_axis = find_log_time_axis(sample, schema, order, label, options)
    if time_axis and options.group_column is None:
        grouping = None
    return (
        replace(schema, time_axis=time_axis, grouping=grouping) if time_axis or grouping else schema
    )


def check_named_columns_are_used(plan: TrainingPlan, options: FitOptions, row_count: int) -> None:
    """Raise UnsplittableError if `row_count` training rows cannot be split per `options`."""
    scenario = "group" if options.time_column is None else "time"
    name = options.time_column or options.group_column
    if name is None or scenario in plan.scenarios or not may_have_scenarios(plan, options):
        return
    cause = "the column has too few distinct values"
    if row_count < MIN_CROSS_VALIDATION_ROW_COUNT:
        cause = f"{row_count} training rows are fewer than {MIN_CROSS_VALIDATION_ROW_COUNT}"
    raise UnsplittableError(
        f"--{scenario} {quote(name)}: cannot validate by {scenario}, because {cause}.\n"
        f"Omit --{scenario}, or train on more rows."
    )
