"""Normalization, validation and lookup of column names."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache

import numpy as np

from streamlearn.errors import DataError, quote
from streamlearn.runtime.arithmetic import Array

MAX_COLUMNS = 20_000


@lru_cache(maxsize=2 * MAX_COLUMNS)
def fold_name(name: str) -> str:
    """Return `name` trimmed, case-folded and in NFC."""
    return unicodedata.normalize("NFC", name.strip().casefold())


@lru_cache(maxsize=2 * MAX_COLUMNS)
def normalize_name(name: str) -> str:
    """Return `name` trimmed and in NFC, with its letter case preserved."""
    return unicodedata.normalize("NFC", name.strip())


def find_case_sensitive_names(names: Iterable[str]) -> frozenset[str]:
    """Return the folded form of each name that `names` has in several letter cases."""
    counts = Counter(map(fold_name, set(map(normalize_name, names))))
    return frozenset(name for name, count in counts.items() if count > 1)


def get_name_key(name: str, case_sensitive_names: Collection[str]) -> str:
    """Return a dict key for `name`, folded unless that form is in `case_sensitive_names`."""
    return normalize_name(name) if fold_name(name) in case_sensitive_names else fold_name(name)


class ColumnNames(tuple[str, ...]):
    """Column names with cached lookups, since every batch repeats them.

    Letter case is ignored, except among names that differ in nothing else, such as `b` and `B`.
    """

    @cached_property
    def case_sensitive_names(self) -> frozenset[str]:
        return find_case_sensitive_names(self)

    def get_key(self, name: str) -> str:
        return get_name_key(name, self.case_sensitive_names)

    def get_index(self, name: str) -> int:
        """Return the index of `name`, or -1 if it is absent or its letter case is ambiguous."""
        return self.index_by_key.get(self.get_key(name), -1)

    @cached_property
    def index_by_key(self) -> dict[str, int]:
        return {self.get_key(name): index for index, name in enumerate(self)}

    def get_indices(self, names: Sequence[str]) -> Array:
        """Return the int32 index of each of `names`, with -1 for an absent one."""
        if (key := tuple(names)) not in self._index_cache:
            self._index_cache[key] = np.array(list(map(self.get_index, key)), np.int32)
        return self._index_cache[key]

    @cached_property
    def _index_cache(self) -> dict[tuple[str, ...], Array]:
        return {}


@lru_cache(maxsize=16)
def intern_names(names: tuple[str, ...]) -> ColumnNames:
    """Return one shared object for equal `names`, so that batches share its caches."""
    return ColumnNames(names)


def parse_column_names(cells: Iterable[object], location: str) -> ColumnNames:
    """Return `cells` as trimmed column names, with `column_N` for an empty cell.

    Raise DataError for a duplicate name or for more than MAX_COLUMNS names.
    """
    return _validate_names(tuple(map(str, cells)), location)


@lru_cache(maxsize=16)  # a server sees the same names in every request
def _validate_names(cells: tuple[str, ...], location: str) -> ColumnNames:
    names = ColumnNames(
        cell.strip() or f"column_{column_number}" for column_number, cell in enumerate(cells, 1)
    )
    if len(names) > MAX_COLUMNS:
        raise DataError(f"{location}: {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    for index, name in enumerate(names):
        if (other_index := names.get_index(name)) != index:
            raise DataError(
                f"{location}: duplicate column name {quote(name)}, in columns {index + 1} and "
                f"{other_index + 1}.\nRename one, or remove the header and pass --columns."
            )
    return names
