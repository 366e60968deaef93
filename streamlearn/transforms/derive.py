"""The transformer for --derive, --where and --holdout-where. DuckDB is imported lazily."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from streamlearn.columns.column import Column
from streamlearn.errors import UsageError, quote, suggest_column
from streamlearn.io.source import LazyBatch
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.names import get_name_key
from streamlearn.options import ColumnOptions, InputOptions
from streamlearn.schema.column_types import get_declared_columns, infer_columns
from streamlearn.schema.inference_sample import InferenceSample
from streamlearn.schema.schema import FILTER_COLUMN, HOLDOUT_COLUMN, Derivation, Preprocessing
from streamlearn.transforms.base import FitContext, Transformer, peek_batch


class ExpressionTransformer(Transformer):
    """Adds the derived columns and applies the row filter, in one query for each batch.

    Args:
        steps: The derivations and conditions, in evaluation order.
        new_steps: Those of `steps` that come from options, not from a model.
        options: May declare the types of the columns that `steps` read.
    """

    def __init__(
        self, steps: Sequence[Derivation], new_steps: Sequence[Derivation], options: ColumnOptions
    ) -> None:
        self.steps, self.new_steps, self.options = steps, new_steps, options

    def fit(self, batches: Iterator[LazyBatch], context: FitContext) -> Iterator[LazyBatch]:
        from streamlearn.transforms.expression import ExpressionEvaluator

        first_batch, batches = peek_batch(batches)
        case_sensitive_names = first_batch.names.case_sensitive_names.union(
            context.preprocessing.case_sensitive_names
        )
        get_key = partial(get_name_key, case_sensitive_names=case_sensitive_names)
        source_names = _list_sources(self.steps, get_key)
        column_by_key = _get_saved_columns(context, get_key)
        if untyped_names := [name for name in source_names if get_key(name) not in column_by_key]:
            sample = context.read_sample(batches)
            for column in self._infer_sources(sample, untyped_names, context):
                column_by_key[get_key(column.name)] = column
            batches = sample.replay()
        self._sources = tuple(column_by_key[get_key(name)] for name in source_names)
        self._evaluator = ExpressionEvaluator(
            self.steps, self._sources, context.preprocessing, case_sensitive_names, self.new_steps
        )
        return batches

    def transform(self, batch: TextBatch) -> TextBatch:
        return self._evaluator.evaluate(batch)

    def save_state(self, preprocessing: Preprocessing) -> Preprocessing:
        return replace(preprocessing, sources=self._sources)

    def _infer_sources(
        self, sample: InferenceSample, names: list[str], context: FitContext
    ) -> list[Column]:
        """Infer the types of the input columns `names` from `sample`."""
        first_batch = sample.batches[0]
        derived_names = [step.name for step in context.preprocessing.derivations]
        all_names = list(dict.fromkeys([*sample.names, *derived_names]))
        for name in names:
            if not first_batch.has_column(name):
                hint = suggest_column(name, [other for other in all_names if other != name])
                raise UsageError(f"an expression uses {quote(name)}, which is not a column. {hint}")
        names = [sample.names[index] for index in first_batch.get_column_indices(names)]
        # A type declared for a replaced column applies to the result, unless it has a format.
        get_key = first_batch.names.get_key
        replaced_keys = set(map(get_key, derived_names))
        declared_columns = {
            name: column
            for name, column in get_declared_columns(self.options, all_names).items()
            if get_key(name) not in replaced_keys or column != type(column)(name=name)
        }
        columns = infer_columns(
            sample,
            names,
            declared_columns,
            context.preprocessing.na,
            context.thread_count,
            is_plain=True,
        )
        return [column.drop_scale() for column in columns]


def parse_derivation(spec: str) -> Derivation:
    name, _, sql = spec.partition("=")
    if not (name.strip() and sql.strip()):
        raise UsageError(f"--derive {quote(spec)}: write it as NAME=EXPRESSION.")
    return _create_derivation(name.strip(), sql, "--derive")


def parse_conditions(options: InputOptions) -> list[Derivation]:
    """Return --where and --holdout-where as derivations of reserved columns."""
    return [
        _create_derivation(name, sql, flag)
        for name, flag, sql in (
            (FILTER_COLUMN, "--where", options.where),
            (HOLDOUT_COLUMN, "--holdout-where", getattr(options, "holdout_where", None)),
        )
        if sql is not None
    ]


def _create_derivation(name: str, sql: str, flag: str) -> Derivation:
    from streamlearn.transforms.sql import find_input_columns

    return Derivation(name, sql, find_input_columns(sql, flag))


def _list_sources(steps: Sequence[Derivation], get_key: Callable[[str], str]) -> list[str]:
    """Return the columns that `steps` read and that no earlier step derives."""
    derived_keys: set[str] = set()
    sources: dict[str, str] = {}
    for step in steps:
        sources |= {
            get_key(name): name for name in step.input_names if get_key(name) not in derived_keys
        }
        derived_keys.add(get_key(step.name))
    return list(sources.values())


def _get_saved_columns(context: FitContext, get_key: Callable[[str], str]) -> dict[str, Column]:
    """Return the input columns whose SQL type is saved in the model, keyed by `get_key`."""
    derived_keys = {get_key(step.name) for step in context.preprocessing.derivations}
    features = [
        column
        for column in (context.schema.columns if context.schema else ())
        if get_key(column.name) not in derived_keys and column.is_plain
    ]
    return {get_key(column.name): column for column in (*features, *context.preprocessing.sources)}
