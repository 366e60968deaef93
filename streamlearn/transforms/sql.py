"""Parse and validate SQL in a sandboxed DuckDB: expressions may come from untrusted models."""

import json
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import duckdb

from streamlearn.errors import UsageError, quote

SANDBOX_CONFIG: dict[str, Any] = {
    "temp_directory": "",
    "python_enable_replacements": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
    "enable_optimizer": False,  # with it, a prepared query over Arrow is planned for every batch
}
ROW_LEVEL_NODE_CLASSES = {
    "BETWEEN", "CASE", "CAST", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "FUNCTION",
    "OPERATOR", "TYPE",
}  # fmt: skip
# DuckDB marks these deterministic, but they expose process state or call functions by name.
FORBIDDEN_FUNCTION_PREFIXES = (
    "current_",
    "getenv",
    "getvariable",
    "json_serialize",
    "json_deserialize",
    "version",
)
TEXT_TYPE_NAMES = ("VARCHAR", "TEXT", "STRING", "CHAR", "BPCHAR")
CONCATENATIONS = ("||", "concat", "concat_ws")  # they cast any argument to VARCHAR
Cursor = duckdb.DuckDBPyConnection
Node = dict[str, Any]  # of DuckDB's syntax tree
# Such as ln(0), a zero divisor, 31 February, or a cast that fails.
ROW_LEVEL_ERRORS = (
    duckdb.OutOfRangeException,
    duckdb.InvalidInputException,
    duckdb.ConversionException,
)


@cache
def _get_database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config=dict(SANDBOX_CONFIG))
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false")
    database.execute("SET lock_configuration = true")
    return database


def create_cursor() -> Cursor:
    return _get_database().cursor()


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def format_error(error: Exception) -> str:
    return str(error).split("\n")[0].rstrip(".")


@cache
def find_input_columns(sql: str, flag: str) -> tuple[str, ...]:
    """Validate that `sql` is one expression over one row, and return the columns it names."""
    try:
        nodes = list(_iter_nodes(parse_expression(sql)))
        if construct := _find_forbidden_construct(nodes):
            raise ValueError(
                f"{construct} is not allowed; an expression sees one row and nothing else"
            )
    except ValueError as error:
        raise UsageError(f"{flag} {quote(sql)}: {format_error(error)}.") from None
    names = (".".join(node["column_names"]) for node in nodes if node["class"] == "COLUMN_REF")
    return tuple(dict.fromkeys(names))


def rename_columns(sql: str, rename: Callable[[str, bool], str]) -> str:
    """Return `sql` with each column name replaced by `rename(name, is_used_as_text)`."""
    text, offset = sql.encode(), len("SELECT (")  # locations count the bytes of the parsed query
    tree = parse_expression(sql)
    text_locations = {node["query_location"] for node in _find_text_references(tree)}
    references = {
        node["query_location"]: node for node in _iter_nodes(tree) if node["class"] == "COLUMN_REF"
    }
    for location, node in sorted(references.items(), reverse=True):
        name = quote_identifier(rename(".".join(node["column_names"]), location in text_locations))
        start = location - offset
        text = text[:start] + name.encode() + text[start + node["query_location_length"] :]
    return text.decode()


def find_text_columns(sql: str) -> list[str]:
    """Return the columns that `sql` casts to VARCHAR or passes to a string function."""
    return [".".join(node["column_names"]) for node in _find_text_references(parse_expression(sql))]


def _find_text_references(tree: Node) -> Iterator[Node]:
    for node in _iter_nodes(tree):
        for index, operand in enumerate(get_operands(node)):
            if operand["class"] == "COLUMN_REF" and _takes_text(node, index):
                yield operand


def _takes_text(node: Node, index: int) -> bool:
    """Whether `node` takes its operand at `index` as a string, and never as a number."""
    if node["class"] == "CAST":
        return node["type_expr"]["type_name"].upper() in TEXT_TYPE_NAMES
    if (function_name := node.get("function_name", "").lower()) in CONCATENATIONS:
        return True
    overloads = _load_function_overloads().get(function_name, ()) if function_name else ()
    types = {types[index] for *_, types in overloads if index < len(types)}
    return "VARCHAR" in types and types.isdisjoint(["BIGINT", "INTEGER", "DOUBLE", "ANY"])


def calls_function(sql: str, name: str) -> bool:
    nodes = _iter_nodes(parse_expression(sql))
    return any(node.get("function_name", "").lower() == name for node in nodes)


def get_operands(node: Node) -> list[Node]:
    """Return the child expressions of `node`."""

    def find_expressions(value: object) -> Iterator[Node]:
        if isinstance(value, dict) and "class" in value:
            yield value
        elif isinstance(value, dict | list):
            for child in value.values() if isinstance(value, dict) else value:
                yield from find_expressions(child)

    return [child for child in find_expressions(list(node.values())) if child["class"] != "TYPE"]


def is_constant(node: Node) -> bool:
    return all(child["class"] != "COLUMN_REF" for child in _iter_nodes(node))


def format_expression(node: Node) -> str:
    """Return the SQL of `node`: the inverse of `parse_expression`."""
    tree = _serialize("SELECT 1")
    tree["statements"][0]["node"]["select_list"] = [node]
    return _call_function("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT ")


def _call_function(name: str, argument: str) -> str:
    return create_cursor().execute(f"SELECT {name}(?)", [argument]).fetchall()[0][0]


def _serialize(query: str) -> dict[str, Any]:
    return json.loads(_call_function("json_serialize_sql", query))


def parse_expression(sql: str) -> Node:
    """Return the syntax tree of `sql`, or raise ValueError.

    `sql` must parse both bare and in parentheses, so that it cannot escape from parentheses.
    """
    for query in (f"SELECT {sql}", f"SELECT ({sql}\n)"):
        tree = _serialize(query)
        if tree["error"]:
            raise ValueError(tree["error_message"])
        if (
            len(tree["statements"]) != 1
            or len(tree["statements"][0]["node"].get("select_list", ())) != 1
        ):
            raise ValueError("give one expression")
    return tree["statements"][0]["node"]["select_list"][0]


def _iter_nodes(tree: object) -> Iterator[Node]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for child in (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    ):
        yield from _iter_nodes(child)


def _find_forbidden_construct(
    nodes: list[Node], enclosing_macros: tuple[str, ...] = ()
) -> str | None:
    """Describe the first of `nodes` that depends on more than the current row."""
    for node in nodes:
        if node["class"] not in ROW_LEVEL_NODE_CLASSES:
            return f"a {node['class'].lower()}"
        name = node.get("function_name", "").lower()
        if node["class"] != "FUNCTION" or node.get("is_operator") or name in enclosing_macros:
            continue
        if name.startswith(FORBIDDEN_FUNCTION_PREFIXES) or not _is_pure(
            name, (*enclosing_macros, name)
        ):
            return f"the function {name}"
        if name == "age" and len(node.get("children") or node.get("arguments") or ()) < 2:
            return "age from today"
    return None


def _is_pure(name: str, enclosing_macros: tuple[str, ...]) -> bool:
    """Whether the function `name` is deterministic. DuckDB reports an unknown name later."""
    overloads = [
        overload
        for overload in _load_function_overloads().get(name, ())
        if overload[0] in ("scalar", "macro", "aggregate")
    ]
    for function_type, stability, definition, _ in overloads:
        if function_type == "aggregate" or stability == "VOLATILE":
            return False
        if function_type == "macro" and (
            "current_" in definition
            or _find_forbidden_construct(
                list(_iter_nodes(parse_expression(definition))), enclosing_macros
            )
        ):
            return False
    # Date parts also have a form that depends on the time zone, which is fixed.
    is_consistent = any(
        function_type == "macro" or stability == "CONSISTENT"
        for function_type, stability, *_ in overloads
    )
    return is_consistent or name not in _load_function_overloads()


@cache
def _load_function_overloads() -> dict[str, set[tuple[str, str, str, tuple[str, ...]]]]:
    """Map function names to (function type, stability, macro definition, parameter types)."""
    overloads: dict[str, set[tuple[str, str, str, tuple[str, ...]]]] = {}
    query = (
        "SELECT function_name, function_type, stability, macro_definition, parameter_types "
        "FROM duckdb_functions()"
    )
    rows = create_cursor().execute(query).fetchall()
    for name, function_type, stability, definition, types in rows:
        overloads.setdefault(name.lower(), set()).add(
            (function_type, stability, definition, tuple(types))
        )
    return overloads
