"""Open a table and infer its schema: the first step of `fit`, `tune`, `profile` and `convert`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamlearn.io.source import SourceLike
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import DataOptions, ModelOptions
from streamlearn.runtime.progress import ReadMonitor
from streamlearn.schema.infer import ColumnRoles, create_schema, infer_features
from streamlearn.schema.inference_sample import InferenceSample, read_inference_sample
from streamlearn.schema.schema import Schema
from streamlearn.transforms.base import peek_batch
from streamlearn.transforms.date_features import add_date_features, defer_derived_patterns
from streamlearn.transforms.float_lists import FloatListExpander, find_float_list_features
from streamlearn.transforms.pipeline import Pipeline


class OpenedTable(NamedTuple):
    pipeline: Pipeline
    sample: InferenceSample
    roles: ColumnRoles
    schema: Schema


def open_table(
    source: SourceLike,
    options: DataOptions,
    monitor: ReadMonitor,
    keys: Sequence[str] = (),
    tag: str | None = None,
    max_row_count: int | None = None,
    keep_identifiers: bool = False,
    adapt_options: Callable[[TextBatch], DataOptions] | None = None,
) -> OpenedTable:
    """Fit a pipeline on the start of `source`, and infer the schema of its output.

    Args:
        keys: The values of --key, for the counts model.
        tag: The column of --id, which is not a feature.
        max_row_count: Limits the inference sample, for a live pipe.
        keep_identifiers: Keep row identifiers as features.
        adapt_options: Receives the first batch, and returns the options that assign the roles.
    """
    required_names = [name for name in (options.label, options.weight, tag) if name]
    pipeline = Pipeline(options, column_names=required_names)
    first_batch, batches = peek_batch(pipeline.open(source, monitor, max_row_count))
    role_options = adapt_options(first_batch) if adapt_options else options
    if derives_dates := _supports_date_features(options):
        role_options = defer_derived_patterns(role_options, first_batch.names)
    roles = ColumnRoles.from_options(first_batch, role_options, pipeline.preprocessing, keys, tag)
    if list_names := find_float_list_features(first_batch, roles, options):
        expander = FloatListExpander(list_names)
        batches = pipeline.append_transformer(expander, batches, max_row_count)
        scalar_names = [name for name in roles.features if name not in list_names]
        output_names = expander.output_names
        roles = replace(
            roles, names=roles.names + output_names, features=scalar_names + output_names
        )
    sample = read_inference_sample(
        batches, lambda batch: roles.list_used_columns(batch, tag), max_row_count, options.threads
    )
    if sample.is_complete:
        pipeline.check_joins()
    # A live pipe's sample may be too small to distinguish a row identifier from a customer's.
    keep_identifiers |= max_row_count is not None and not sample.is_complete
    features = infer_features(sample, roles, options, pipeline.preprocessing, keep_identifiers)
    if derives_dates:
        features, roles = add_date_features(features, roles, sample, pipeline, options)
    decimal_mark = _get_decimal_mark_to_store(sample)
    pipeline.preprocessing = replace(pipeline.preprocessing, decimal_mark=decimal_mark)
    schema = create_schema(features, sample, roles, options, pipeline.preprocessing)
    return OpenedTable(pipeline, sample, roles, schema)


def _supports_date_features(options: DataOptions) -> bool:
    return (
        isinstance(options, ModelOptions) and options.engine != "vw" and options.model != "counts"
    )


def _get_decimal_mark_to_store(sample: InferenceSample) -> str:
    """Return the decimal mark detected in `sample`, or "" if there is none to store.

    A comma-separated file always uses ".", which cannot disambiguate `1,234` in another file.
    """
    if not sample.batches:
        return ""
    first_input = sample.batches[0].input
    decimal_mark = first_input.detected_formats.get("decimal", "")
    return "" if (decimal_mark, first_input.delimiter) == (".", ",") else decimal_mark
