"""Derived columns and row filters, computed by DuckDB a batch at a time."""

import threading
from collections.abc import Collection, Sequence

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.column import Column
from streamlearn.columns.date.column import DateColumn
from streamlearn.columns.text import text
from streamlearn.errors import DataError, UsageError, quote
from streamlearn.io.arrow.formatting import format_as_text
from streamlearn.io.arrow.typed_batch import create_typed_batch
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.column_concat import concat_columns
from streamlearn.io.text.names import fold_name, get_name_key
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.schema import FILTER_COLUMN, HOLDOUT_COLUMN, Derivation, Preprocessing
from streamlearn.transforms import sql
from streamlearn.transforms.literals import find_literal_error
from streamlearn.transforms.query_runner import QueryRunner
from streamlearn.transforms.sql_values import PaddedText, add_microseconds

RESULT_ALIAS = '"\1"'  # a step's result, before it takes a name that the step itself may use
# Creating the options costs more than casting a row.
INTEGER_CAST_OPTIONS = pc.CastOptions.unsafe(pa.int64())
RESULT_CONVERSIONS = {
    "INTERVAL": "epoch({0}) / 86400",
    "DOUBLE": "CASE WHEN isfinite({0}) THEN {0} END",
    "FLOAT": "CASE WHEN isfinite({0}) THEN {0} END",
    "DECIMAL": "{0}::DOUBLE",
}


class ExpressionEvaluator:
    """Evaluates `steps` in order, as one query over the columns `sources`.

    The constants of `new_steps`, which no model stores yet, are validated.
    """

    def __init__(
        self,
        steps: Sequence[Derivation],
        sources: Sequence[Column],
        preprocessing: Preprocessing,
        case_sensitive_names: Collection[str] = (),
        new_steps: Sequence[Derivation] = (),
    ) -> None:
        self.case_sensitive_names = case_sensitive_names
        self.steps, self.new_steps, self.preprocessing = steps, new_steps, preprocessing
        self.output_names = list({self._get_key(step.name): step.name for step in steps}.values())
        self._queries: dict[tuple[tuple[bool, ...], str], str] = {}
        self._thread_local = threading.local()
        for step in steps:  # an expression from a model file is untrusted too
            sql.find_input_columns(step.sql, _get_flag(step))
        self._text_views = self._create_text_views(sources)
        self.sources: list[Column | PaddedText] = [*sources, *self._text_views.values()]

    def _create_text_views(self, sources: Sequence[Column]) -> dict[str, PaddedText]:
        """Return a second source, by key, for each integer source that a step uses as text."""
        integer_sources = {
            self._get_key(source.name): source for source in sources if source.is_integer
        }
        if self.preprocessing.uses_legacy_sql_values or not integer_sources:
            return {}
        names = [name for step in self.steps for name in sql.find_text_columns(step.sql)]
        return {
            key: PaddedText(
                f"{self._get_alias(integer_sources[key].name)}#text", integer_sources[key]
            )
            for key in map(self._get_key, names)
            if key in integer_sources
        }

    def evaluate(self, batch: TextBatch) -> TextBatch:
        """Return `batch` with the derived columns, and without the rows that --where excludes."""
        columns, needs_double = self._read_sources(batch)
        results = dict(
            zip(self.output_names, self._compute_results(batch, columns, needs_double), strict=True)
        )
        condition = results.pop(FILTER_COLUMN, None)
        if results:
            table = pa.record_batch(list(results.values()), list(results))
            derived_batch = create_typed_batch(
                list(results), table, batch.line_numbers, batch.input
            )
            batch = concat_columns(batch, derived_batch, ".")
        if condition is None:
            return batch
        filtered_batch = batch.take(
            np.flatnonzero(
                text.as_mask(pc.equal(format_as_text(condition), "true"))
                | ~batch.get_valid_row_mask()
            )
        )
        # Schema inference retains batches, and a few rows must not keep a whole block in memory.
        return (
            filtered_batch.copy_columns(filtered_batch.names)
            if 4 * len(filtered_batch) < len(batch)
            else filtered_batch
        )

    def _read_sources(self, batch: TextBatch) -> tuple[list[pa.Array], Array]:
        """Return the sources as Arrow arrays, and a bool mask of shape (row_count, source_count).

        The mask marks the cells of integer columns that int64 cannot represent.
        """
        columns = [source.to_sql_array(batch, self.preprocessing.na) for source in self.sources]
        needs_double = np.zeros((len(columns), len(batch)), bool)
        for index, source in enumerate(self.sources):
            if isinstance(source, DateColumn) and not self.preprocessing.uses_legacy_sql_values:
                columns[index] = add_microseconds(columns[index], batch, source)
            if source.is_integer:
                magnitudes = np.abs(columns[index].to_numpy(zero_copy_only=False))
                needs_double[index] = (magnitudes > np.floor(magnitudes)) | (magnitudes >= 2.0**63)
        return columns, needs_double.T

    def _compute_results(
        self, batch: TextBatch, columns: list[pa.Array], needs_double: Array
    ) -> list[pa.Array]:
        """Return the outputs, with one query for each distinct row of the mask `needs_double`."""
        if not needs_double.any():
            return self._run_query(batch, columns, np.zeros(len(columns), bool))
        double_masks, group_indices = np.unique(needs_double, axis=0, return_inverse=True)
        group_results = [
            self._run_query(
                batch, [column.filter(group_indices == index) for column in columns], double_mask
            )
            for index, double_mask in enumerate(double_masks)
        ]
        original_order = np.argsort(np.argsort(group_indices, kind="stable"))
        uses_legacy_text = self.preprocessing.uses_legacy_text
        return [
            pa.concat_arrays([format_as_text(chunk, uses_legacy_text) for chunk in chunks]).take(
                original_order
            )
            for chunks in zip(*group_results, strict=True)
        ]

    def _run_query(
        self, batch: TextBatch, columns: list[pa.Array], double_mask: Array
    ) -> list[pa.Array]:
        typed_columns = [
            pc.call_function("cast", [column], INTEGER_CAST_OPTIONS)
            if source.is_integer and not is_double
            else column
            for source, column, is_double in zip(self.sources, columns, double_mask, strict=True)
        ] or [pa.nulls(len(batch), pa.int8())]
        if not hasattr(self._thread_local, "runner"):
            self._thread_local.runner = QueryRunner()
        runner = self._thread_local.runner
        runner.set_batch(
            pa.record_batch(typed_columns, [f"c{index}" for index in range(len(typed_columns))])
        )
        try:
            try:
                return runner.run_query(self._get_query(runner.cursor, tuple(double_mask), ""))
            except sql.ROW_LEVEL_ERRORS:  # TRY makes those rows' results missing, but is slow
                return runner.run_query(self._get_query(runner.cursor, tuple(double_mask), "TRY"))
        except duckdb.Error as error:
            location = batch.format_location(0) if len(batch) else batch.input.name
            raise DataError(
                f"{location} or later: an expression failed: {sql.format_error(error)}."
            ) from None

    def _get_key(self, name: str) -> str:
        return get_name_key(name, self.case_sensitive_names)

    def _get_alias(self, name: str) -> str:
        """Return the SQL alias of `name`. DuckDB identifiers ignore case; a suffix encodes it."""
        if fold_name(name) not in self.case_sensitive_names:
            return name
        return f"{name}#{self._get_key(name).encode().hex()}"

    def _get_query(
        self, cursor: sql.Cursor, double_mask: tuple[bool, ...], wrapper_function: str
    ) -> str:
        """Build and cache the query. `wrapper_function` is "TRY" (errors become NULL) or empty."""
        if query := self._queries.get((double_mask, wrapper_function)):
            return query
        aliases = {
            self._get_key(source.name): sql.quote_identifier(self._get_alias(source.name))
            for source in self.sources
        }
        select_list = [f"c{index} AS {name}" for index, name in enumerate(aliases.values())]
        query = f"SELECT {', '.join(select_list or ['c0'])} FROM batch"
        text_views = dict(self._text_views)

        def get_source_alias(name: str, is_used_as_text: bool) -> str:
            view = text_views.get(self._get_key(name))
            return view.name if view and is_used_as_text else self._get_alias(name)

        for step in self.steps:
            expression, input_query = step.sql, query
            if self.case_sensitive_names or text_views:
                expression = sql.rename_columns(expression, get_source_alias)
            flag = _get_flag(step)
            result_column = f"{wrapper_function}({expression}\n) AS {RESULT_ALIAS}"
            query = f"SELECT {', '.join([*aliases.values(), result_column])} FROM ({query})"
            try:
                result_type = str(cursor.sql(query).types[-1])
            except duckdb.Error as error:
                raise UsageError(f"{flag} {quote(step.sql)}: {sql.format_error(error)}.") from None
            if flag != "--derive" and result_type != "BOOLEAN":
                raise UsageError(
                    f"{flag} {quote(step.sql)}: this is {result_type}, not true or false."
                )
            needs_check = step in self.new_steps and not self._queries
            if needs_check and (cause := find_literal_error(cursor, expression, input_query)):
                raise UsageError(
                    f"{flag} {quote(step.sql)}: a constant is invalid, so no row has a result: "
                    f"{cause}.\nCorrect the constant."
                )
            text_views.pop(self._get_key(step.name), None)
            name = sql.quote_identifier(self._get_alias(step.name))
            aliases.pop(self._get_key(step.name), None)
            result = RESULT_CONVERSIONS.get(result_type.partition("(")[0], "{0}").format(
                RESULT_ALIAS
            )
            query = f"SELECT {', '.join([*aliases.values(), f'{result} AS {name}'])} FROM ({query})"
            aliases[self._get_key(step.name)] = name
        outputs = ", ".join(aliases[self._get_key(name)] for name in self.output_names)
        return self._queries.setdefault(
            (double_mask, wrapper_function), f"SELECT {outputs} FROM ({query})"
        )


def check_storable(step: Derivation) -> None:
    """Raise UsageError if `step` calls `hash`, whose result varies by DuckDB version."""
    if sql.calls_function(step.sql, "hash"):
        raise UsageError(
            f"{_get_flag(step)} {quote(step.sql)}: a model cannot store the function hash, whose "
            "results change between DuckDB versions.\nUse md5_number_lower(COLUMN::VARCHAR)."
        )


def _get_flag(step: Derivation) -> str:
    return {FILTER_COLUMN: "--where", HOLDOUT_COLUMN: "--holdout-where"}.get(step.name, "--derive")
