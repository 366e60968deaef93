"""Look up a task by name, or infer it from the options and the label."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from streamlearn.errors import UsageError
from streamlearn.io.text.batch import SourceType, TextBatch
from streamlearn.options import DataOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.schema import Schema
from streamlearn.tasks.classification.task import Classification
from streamlearn.tasks.ordinality import is_ordinal_label
from streamlearn.tasks.task import Task
from streamlearn.tasks.task_inference import is_regression_target

if TYPE_CHECKING:
    from streamlearn.tasks.regression.task import Regression

CLASSIFICATION = Classification.kind
REGRESSION = "regression"
TASK_NAME_BY_OPTION = {"positive": CLASSIFICATION, "classes": CLASSIFICATION, "loss": REGRESSION}


def get_task_class(task_name: str) -> type[Task]:
    """Return the Task subclass for `task_name`. Raise KeyError if `task_name` is unknown."""
    if task_name == REGRESSION:
        return _import_regression()
    return {CLASSIFICATION: Classification}[task_name]


def _import_regression() -> "type[Regression]":
    """Import and return `Regression` lazily, to reduce the start-up time of classification."""
    from streamlearn.tasks.regression.task import Regression

    return Regression


def infer_task(
    options: DataOptions, label_name: str, sample_batches: Sequence[TextBatch], schema: Schema
) -> Task:
    """Return a new task for the column `label_name`, from `options` or else `sample_batches`."""
    task_name = _get_requested_task_name(options)
    source_type = sample_batches[0].source_types.get(label_name) if sample_batches else None
    if not task_name and source_type is SourceType.CATEGORY:
        task_name = CLASSIFICATION

    def is_ordinal(values: Array) -> bool:
        return is_ordinal_label(sample_batches, label_name, values, schema)

    if task_name == REGRESSION or (
        not task_name and is_regression_target(sample_batches, label_name, options.na, is_ordinal)
    ):
        return _import_regression().from_options(options, label_name, sample_batches)
    task = Classification.from_options(options, label_name, options.na)
    task.is_inferred = not task_name
    return task


def _get_requested_task_name(options: DataOptions) -> str | None:
    flag_by_task_name = {options.task: f"--task {options.task}"} if options.task else {}
    for name in options.get_non_defaults():
        if name in TASK_NAME_BY_OPTION:
            flag_by_task_name.setdefault(TASK_NAME_BY_OPTION[name], options.get_flag(name))
    if len(flag_by_task_name) > 1:
        raise UsageError(
            f"{flag_by_task_name[CLASSIFICATION]} is for classes, and "
            f"{flag_by_task_name[REGRESSION]} for a numeric target. Omit one."
        )
    return next(iter(flag_by_task_name), None)
