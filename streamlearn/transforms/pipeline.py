"""Read a source and pass its batches through a list of transformers."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamlearn.io.source import LazyBatch, SourceLike, map_batches, open_batches
from streamlearn.io.text.names import fold_name
from streamlearn.options import ColumnOptions, InputOptions, ModelOptions
from streamlearn.runtime.progress import ReadMonitor
from streamlearn.schema.inference_sample import ONE_BATCH
from streamlearn.schema.schema import HOLDOUT_COLUMN, Derivation, Preprocessing, Schema
from streamlearn.signatures import ReadCall, add_function_options
from streamlearn.transforms.base import FitContext, Transformer
from streamlearn.transforms.dates import DateTransformer
from streamlearn.transforms.derive import ExpressionTransformer, parse_conditions, parse_derivation
from streamlearn.transforms.float_lists import FloatListExpander
from streamlearn.transforms.join import JoinTransformer, LookupTable
from streamlearn.transforms.letter_case import LetterCaseValidator
from streamlearn.transforms.zero_weights import create_zero_weight_filter


class Pipeline:
    """The transformers from an input's columns to a model's, fitted on the first source.

    Args:
        options: How to read a source, and which joins, derivations and filters to apply.
        schema: A model's schema, whose preprocessing is repeated as far as `column_names` need
            it. If None, the transformers save their state in `preprocessing` as they are fitted.
        column_names: The columns that the caller reads from each batch.
    """

    def __init__(
        self,
        options: InputOptions,
        schema: Schema | None = None,
        column_names: Sequence[str] = (),
    ) -> None:
        self.options, self.schema = options, schema
        uses_legacy_text = schema is not None and schema.preprocessing.uses_legacy_text
        self.lookup_tables = [LookupTable(spec, options, uses_legacy_text) for spec in options.join]
        column_options = options if isinstance(options, ColumnOptions) else ColumnOptions()
        if schema:
            self.preprocessing = schema.preprocessing
        else:
            derivations = tuple(map(parse_derivation, column_options.derive))
            self.preprocessing = Preprocessing(derivations=derivations, na=column_options.na)

        conditions = parse_conditions(options)
        all_steps = [*self.preprocessing.derivations, *conditions]
        new_steps = conditions if schema else all_steps
        full_preprocessing = replace(self.preprocessing, derivations=tuple(all_steps))
        steps, self._input_names = full_preprocessing.resolve_dependencies(
            [*column_names, *(step.name for step in new_steps)]
        )
        if not schema:
            steps = all_steps
        # A feature may be absent from some inputs; the label, the weight or an identifier may not.
        feature_names = set(schema.names if schema else ())
        _, self._required_names = full_preprocessing.resolve_dependencies(
            [name for name in column_names if name not in feature_names]
        )

        self._check_storable(steps, new_steps)
        expression_transformer = ExpressionTransformer(steps, new_steps, column_options)
        self.transformers = self._create_transformers(expression_transformer, column_names)
        self._fitted_count = 0  # transformers are fitted in order

    def _create_transformers(
        self, expression_transformer: ExpressionTransformer, column_names: Sequence[str]
    ) -> list[Transformer]:
        # The weight may be an input, joined or derived column. Filter as soon as it exists.
        weight_filter = early_weight_filter = create_zero_weight_filter(self.options)
        derived_names = {fold_name(step.name) for step in expression_transformer.steps}
        if weight_filter and fold_name(weight_filter.weight_name) in derived_names:
            early_weight_filter = None

        transformers: list[Transformer | None] = [early_weight_filter]
        if self.lookup_tables or self.preprocessing.joins:
            transformers += [JoinTransformer(self.lookup_tables), early_weight_filter]
        if not self.schema or self.preprocessing.case_sensitive_names:
            transformers.append(LetterCaseValidator())
        if expression_transformer.steps:
            transformers += [expression_transformer, weight_filter]
        date_derivations, names = self.preprocessing.resolve_date_derivations(list(column_names))
        if float_lists := self.preprocessing.get_float_lists(names):
            transformers.append(FloatListExpander([float_list.name for float_list in float_lists]))
        if date_derivations:
            sources, na = self.preprocessing.date_sources, self.preprocessing.na
            transformers.append(DateTransformer(date_derivations, sources, na))
        return [transformer for transformer in transformers if transformer]

    def _check_storable(self, steps: list[Derivation], new_steps: list[Derivation]) -> None:
        if not steps or self.preprocessing.allows_hash_function:
            return
        from streamlearn.transforms.expression import check_storable

        is_training = isinstance(self.options, ModelOptions)  # which stores --derive and --where
        for step in steps:
            if step.name != HOLDOUT_COLUMN and (is_training or step not in new_steps):
                check_storable(step)

    @property
    def input_columns(self) -> list[str]:
        """The columns to read from a source: those that are needed and that no join adds."""
        get_key, joins = self.preprocessing.get_key, self.preprocessing.joins
        joined_keys = {get_key(name) for join in joins for name in join.columns.values()}
        names = list(self._input_names)
        for table in self.lookup_tables:
            joined_keys.update(map(get_key, table.names))
            names += table.left_key_names
        name_by_key = {get_key(name): name for name in names}
        return [name for key, name in name_by_key.items() if key not in joined_keys]

    def copy_with_inputs(self, names: Sequence[str]) -> "Pipeline":
        """Return a copy of a fitted pipeline that also reads the columns that `names` need."""
        _, input_names = self.preprocessing.resolve_dependencies(list(names))
        pipeline = copy(self)
        pipeline._input_names = [*self._input_names, *input_names]
        return pipeline

    def open(
        self,
        source: SourceLike,
        monitor: ReadMonitor | None = None,
        max_sample_row_count: int | None = None,
    ) -> Iterator[LazyBatch]:
        """Return the batches of `source`, as `transform_batches` does."""
        batches = open_batches(
            source, self.options, self.input_columns, monitor, self._required_names
        )
        return self.transform_batches(batches, max_sample_row_count)

    def transform_batches(
        self, batches: Iterator[LazyBatch], max_sample_row_count: int | None = None
    ) -> Iterator[LazyBatch]:
        """Return `batches` with every transformer applied lazily, as each batch is parsed.

        The first call fits the transformers, each on at most `max_sample_row_count` rows.
        """
        if self.preprocessing.decimal_mark or self.schema:
            batches = map(self._configure_input, batches)
        for index in range(len(self.transformers)):
            batches = self._apply_transformer(index, batches, max_sample_row_count)
        return batches

    def append_transformer(
        self,
        transformer: Transformer,
        batches: Iterator[LazyBatch],
        max_sample_row_count: int | None = None,
    ) -> Iterator[LazyBatch]:
        """Add a last `transformer`, and fit and apply it to this pipeline's output `batches`."""
        self.transformers.append(transformer)
        return self._apply_transformer(len(self.transformers) - 1, batches, max_sample_row_count)

    def check_joins(self) -> dict[str, float]:
        """Return each join's row match rate, by key. Raise an error if a rate is 0."""
        for table in self.lookup_tables:
            table.check_matched()
        return {
            table.left_key: table.match_count / table.row_count
            for table in self.lookup_tables
            if table.row_count
        }

    def _apply_transformer(
        self, index: int, batches: Iterator[LazyBatch], max_sample_row_count: int | None
    ) -> Iterator[LazyBatch]:
        transformer = self.transformers[index]
        if index == self._fitted_count:
            context = FitContext(
                schema=self.schema,
                preprocessing=self.preprocessing,
                input_names=self._input_names,
                max_sample_row_count=max_sample_row_count,
                thread_count=self.options.threads,
            )
            batches = transformer.fit(batches, context)
            if not self.schema:
                self.preprocessing = transformer.save_state(self.preprocessing)
            self._fitted_count += 1
        return (batch.map(transformer.transform) for batch in batches)

    def _configure_input(self, batch: LazyBatch) -> LazyBatch:
        batch.input.uses_legacy_text = self.preprocessing.uses_legacy_text
        batch.input.detection_state["usual mark"] = self.preprocessing.decimal_mark
        # A text file has one date order and decimal mark. A request or a frame takes the model's.
        batch.input.detection_state["independent rows"] = (
            bool(self.schema) and batch.input.location_unit == "row"
        )
        return batch


@add_function_options(ReadCall)
def read(source: SourceLike, **options: Any) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `source` as Arrow batches of text, as `fit` would read them.

    Args:
        source: As for `fit`.
        **options: The reading options, such as `where=` and `join=`.

    Example:
        >>> row_count = sum(len(batch) for batch in streamlearn.read("train.csv.gz"))
    """
    input_options = InputOptions.parse(options)
    pipeline, names = Pipeline(input_options), None
    batches = pipeline.open(source, max_sample_row_count=ONE_BATCH)
    for batch in map_batches(lambda batch: batch, batches, input_options.threads):
        names = names or batch.names
        if len(valid_rows := batch.take(batch.get_valid_row_mask())):
            yield pa.RecordBatch.from_arrays([valid_rows.get_column(name) for name in names], names)
    pipeline.check_joins()
