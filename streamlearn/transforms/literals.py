"""Detect an invalid constant that makes an expression fail for every row.

DuckDB casts literals and compiles patterns at execution time, so these errors are indistinguishable
from row errors. Each operation with a constant operand is therefore executed in isolation, with
probe values as its other operands. An error that is independent of the probe values is attributed
to the constant.
"""

from copy import deepcopy

import duckdb

from streamlearn.transforms import sql

# A probe value is the first of its texts that casts to the operand's type, or else NULL.
PROBE_TEXTS = (("1", "2001-02-03 04:05:06"), ("2", "2002-03-04 05:06:07"))


def find_literal_error(cursor: sql.Cursor, expression: str, input_query: str) -> str | None:
    """Return DuckDB's message for the first invalid constant of `expression`, if it has one.

    `input_query` selects the columns that `expression` uses.
    """
    pending_nodes = [sql.parse_expression(expression)]
    while pending_nodes:
        node = pending_nodes.pop()
        if node["type"] == "OPERATOR_TRY" or not (operands := sql.get_operands(node)):
            continue
        error = None
        if sql.is_constant(node):
            error = _find_error(cursor, f"SELECT {sql.format_expression(node)}")
        else:
            pending_nodes += operands
            if any(map(sql.is_constant, operands)):
                run_probe = _probe_branches if node["class"] == "CASE" else _probe_operation
                error = run_probe(cursor, node, input_query)
        if error:
            return error
    return None


def _probe_operation(cursor: sql.Cursor, node: sql.Node, input_query: str) -> str | None:
    node = deepcopy(node)
    variables = [operand for operand in sql.get_operands(node) if not sql.is_constant(operand)]
    types = _get_types(cursor, variables, input_query)
    for index, operand in enumerate(variables):
        alias = operand["alias"]
        operand.clear()
        operand.update(sql.parse_expression(f"probe{index}"), alias=alias)
    operation = sql.format_expression(node)

    def run_probe(first_text: str, second_text: str) -> str | None:
        columns = ", ".join(
            f"coalesce(TRY_CAST('{first_text}' AS {type_name}), "
            f"TRY_CAST('{second_text}' AS {type_name})) AS probe{index}"
            for index, type_name in enumerate(types)
        )
        return _find_error(cursor, f"SELECT {operation} FROM (SELECT {columns})")

    if (error := run_probe(*PROBE_TEXTS[0])) and error == run_probe(*PROBE_TEXTS[1]):
        return error
    null_columns = ", ".join(
        f"NULL::{type_name} AS probe{index}" for index, type_name in enumerate(types)
    )
    return _find_error(cursor, f"SELECT {operation} FROM (SELECT {null_columns})")  # for coalesce


def _probe_branches(cursor: sql.Cursor, node: sql.Node, input_query: str) -> str | None:
    """Return the error, if any, from casting the constant branches of the CASE `node`.

    DuckDB casts a branch to the result type only for the rows that take that branch.
    """
    branches = [node["else_expr"], *(check["then_expr"] for check in node["case_checks"])]
    (result_type,) = _get_types(cursor, [node], input_query)
    constants = map(sql.format_expression, filter(sql.is_constant, branches))
    casts = ", ".join(f"CAST({constant} AS {result_type})" for constant in constants)
    return _find_error(cursor, f"SELECT {casts}") if casts else None


def _get_types(cursor: sql.Cursor, nodes: list[sql.Node], input_query: str) -> list[str]:
    columns = ", ".join(sql.format_expression(node | {"alias": ""}) for node in nodes)
    return list(map(str, cursor.sql(f"SELECT {columns} FROM ({input_query})").types))


def _find_error(cursor: sql.Cursor, query: str) -> str | None:
    try:
        cursor.sql(query).to_arrow_table()
    except sql.ROW_LEVEL_ERRORS as error:
        return sql.format_error(error)
    except duckdb.Error:  # the probe does not bind, so the result is inconclusive
        pass
    return None
