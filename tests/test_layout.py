"""Modules import only from lower layers, including imports inside functions."""

import ast
from graphlib import TopologicalSorter

from helpers import ROOT

LAYERS = [
    "errors file_key",
    "parsers",
    "options",
    "runtime",
    "io",
    "columns signatures",
    "schema",
    "tasks",
    "transforms",
    "dataset",
    "validation",
    "learners",
    "scoring storage",
    "reports",
    "model",
    "training serving",
    "sklearn cli",
    "__main__",
]
LAYER_INDICES = {name: index for index, layer in enumerate(LAYERS) for name in layer.split()}
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "streamlearn").rglob("*.py")
    if path != ROOT / "streamlearn" / "__init__.py"
}


def find_imported_modules(path):
    modules = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                modules.add(submodule if submodule in MODULE_PATHS else node.module)
    return modules & MODULE_PATHS.keys()


def list_subdirectories(name):
    return {path.parent.name for path in (ROOT / name).glob("*/*.py")}


def test_test_directories_mirror_source_packages():
    assert list_subdirectories("tests") == list_subdirectories("streamlearn")


def test_imports_are_layered_and_acyclic():
    graph = {name: find_imported_modules(path) for name, path in MODULE_PATHS.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULE_PATHS)
    for name, imported_names in graph.items():
        package = name.split(".")[1]
        for imported_package in {other.split(".")[1] for other in imported_names} - {package}:
            assert LAYER_INDICES[imported_package] < LAYER_INDICES[package], (
                f"{name} imports {imported_package}"
            )
