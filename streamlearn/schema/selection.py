"""Resolve the names and globs in options to columns, namespaces and crosses."""

import itertools
import math
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from streamlearn.errors import UsageError, format_list, quote, suggest_column
from streamlearn.io.text.names import fold_name, normalize_name
from streamlearn.schema.crosses import MAX_CROSSES


def split_patterns(text: str, names: Iterable[str]) -> list[str]:
    """Split `text` at its commas, unless it is itself one of `names`."""
    return [text] if "," in text and fold_name(text) in map(fold_name, names) else text.split(",")


def match_columns(pattern: str, names: Sequence[str], flag: str) -> list[str]:
    """Return the `names` that `pattern` matches, as a name or else as a glob."""
    folded_pattern = fold_name(pattern)
    matches = [name for name in names if fold_name(name) == folded_pattern]
    if len(matches) > 1:
        if exact_matches := [
            name for name in matches if normalize_name(name) == normalize_name(pattern)
        ]:
            return exact_matches
        raise UsageError(
            f"{flag}: {quote(pattern)} is ambiguous: the columns {format_list(matches)} differ "
            "only in letter case.\nWrite the name as the header does."
        )
    matches = matches or [name for name in names if fnmatchcase(fold_name(name), folded_pattern)]
    if not matches:
        raise UsageError(
            f"{flag}: no column matches {quote(pattern)}. {suggest_column(pattern, names)}"
        )
    return matches


def has_match(pattern: str, names: Iterable[str]) -> bool:
    """Return whether `pattern` matches any of `names`, literally or as a glob, ignoring case."""
    pattern = fold_name(pattern)
    return any(name == pattern or fnmatchcase(name, pattern) for name in map(fold_name, names))


def select_by_patterns(
    pattern_lists: Iterable[str], names: Sequence[str], flag: str
) -> dict[str, bool]:
    """Map each of `names` that `pattern_lists` match to whether it matches without a glob."""
    is_exact_by_name: dict[str, bool] = {}
    for pattern in (pattern for text in pattern_lists for pattern in split_patterns(text, names)):
        for name in match_columns(pattern, names, flag):
            is_exact = fold_name(name) == fold_name(pattern)
            is_exact_by_name[name] = is_exact_by_name.get(name, False) or is_exact
    return is_exact_by_name


def find_feature_indices(
    pattern_list: str, features: Sequence[str], names: Sequence[str], flag: str
) -> tuple[int, ...]:
    """Return the sorted indices in `features` of the columns that `pattern_list` matches."""
    is_exact_by_name = select_by_patterns([pattern_list], names, flag)
    index_by_name = {name: index for index, name in enumerate(features)}
    for name, is_exact in is_exact_by_name.items():
        if name not in index_by_name and (
            is_exact or not is_exact_by_name.keys() & index_by_name.keys()
        ):
            raise UsageError(f"{flag}: {quote(name)} is not among the features.")
    return tuple(sorted(index_by_name[name] for name in is_exact_by_name if name in index_by_name))


def resolve_namespaces(
    specs: Sequence[str], features: Sequence[str], names: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    """Map each folded namespace name in `specs` to indices in `features`."""
    namespaces: dict[str, tuple[int, ...]] = {}
    for spec in specs:
        name, _, pattern_list = spec.partition("=")
        if not (name.strip() and pattern_list):
            raise UsageError(f"--namespace {quote(spec)}: write it as NAME=COLS.")
        member_indices = find_feature_indices(pattern_list, features, names, "--namespace")
        namespaces[fold_name(name)] = tuple(
            sorted({*namespaces.get(fold_name(name), ()), *member_indices})
        )
    return namespaces


def resolve_crosses(
    specs: Sequence[str],
    namespaces: dict[str, tuple[int, ...]],
    features: Sequence[str],
    names: Sequence[str],
) -> tuple[tuple[int, ...], ...]:
    """Return the distinct pairs and triples of indices in `features` that `specs` select."""
    crosses: set[tuple[int, ...]] = set()
    for spec in specs:
        if len(parts := spec.split(",")) not in (2, 3):
            raise UsageError(
                f"-q {quote(spec)}: give two or three columns or namespaces, as in a,b."
            )
        factors = [
            namespaces.get(fold_name(part)) or find_feature_indices(part, features, names, "-q")
            for part in parts
        ]
        exceeds_limit = math.prod(map(len, factors)) > 8 * MAX_CROSSES
        spec_crosses = {
            tuple(sorted(cross))
            for cross in itertools.product(*([] if exceeds_limit else factors))
            if len(set(cross)) == len(parts)
        }
        if exceeds_limit or len(crosses := crosses | spec_crosses) > MAX_CROSSES:
            raise UsageError(f"-q {quote(spec)}: the limit is {MAX_CROSSES:,} crosses a row.")
        if not spec_crosses:
            raise UsageError(f"-q {quote(spec)}: a cross needs different columns.")
    return tuple(sorted(crosses))
