"""Run prepared queries on successive batches, planning each query once."""

import duckdb
import pyarrow as pa

from streamlearn.io.arrow.formatting import format_python_values
from streamlearn.transforms import sql

NUMPY_TYPES = {"BIGINT", "INTEGER", "DOUBLE", "BOOLEAN"}
PYTHON_FORMATTED_TYPES = {*NUMPY_TYPES, "VARCHAR"}  # Python and Arrow format these alike


class _BatchProvider:
    """The table that queries read. DuckDB requests its rows on each execution."""

    def __init__(self, table: pa.RecordBatch) -> None:
        self.table = table

    def __arrow_c_schema__(self) -> object:
        return self.table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class QueryRunner:
    """Runs prepared queries that read `FROM batch`. Each thread needs a separate instance."""

    def __init__(self) -> None:
        self.cursor = sql.create_cursor()
        self._provider: _BatchProvider | None = None
        # By query: its statement, and the types of its result.
        self._prepared_queries: dict[str, tuple[duckdb.Statement, set[str]]] = {}

    def set_batch(self, batch: pa.RecordBatch) -> None:
        if self._provider and self._provider.table.schema == batch.schema:
            self._provider.table = batch
        else:
            self._provider, self._prepared_queries = _BatchProvider(batch), {}
            self.cursor.register("batch", self._provider)

    def run_query(self, query: str) -> list[pa.Array]:
        """Return the result columns of `query` for the batch last passed to `set_batch`."""
        if query not in self._prepared_queries:
            name, column_types = f"query{len(self._prepared_queries)}", self.cursor.sql(query).types
            self.cursor.execute(f"PREPARE {name} AS {query}")
            (statement,) = self.cursor.extract_statements(f"EXECUTE {name}")  # parsed only once
            self._prepared_queries[query] = statement, set(map(str, column_types))
        statement, types = self._prepared_queries[query]
        # Fetching an Arrow table takes several times as long as Python values or numpy arrays.
        if self._provider and len(self._provider.table) == 1 and types <= PYTHON_FORMATTED_TYPES:
            row = self.cursor.execute(statement).fetchall()[0]
            return [pa.array([text], pa.string()) for text in format_python_values(row)]
        if types <= NUMPY_TYPES:
            return list(map(pa.array, self.cursor.execute(statement).fetchnumpy().values()))
        table = self.cursor.sql(statement).to_arrow_table()
        return [column.combine_chunks() for column in table.columns]
