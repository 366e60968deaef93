"""Assign columns to namespaces, so that Vowpal Wabbit generates exactly the schema's crosses."""

import string
from collections import defaultdict
from typing import NamedTuple

from streamlearn.errors import UsageError
from streamlearn.io.text.names import fold_name
from streamlearn.schema.schema import Schema

NAMESPACE_INITIALS = string.ascii_letters + "_.,+/@"  # -q sees only a namespace's first byte


class NamespaceLayout(NamedTuple):
    namespaces: dict[str, list[int]]  # each namespace's indices in `schema.columns`
    flags: list[str]


def assign_namespaces(schema: Schema) -> NamespaceLayout:
    """Return the namespaces of `schema`. Columns with the same cross partners share one.

    Such columns are never crossed with each other. That is required, because `-q aa` would also
    cross each feature with itself.
    """
    partners = defaultdict(set)
    for cross in schema.crosses:
        for index in cross:
            partners[index].add(tuple(other for other in cross if other != index))
    sorted_indices = sorted(
        range(len(schema.columns)), key=lambda index: fold_name(schema.columns[index].name)
    )
    groups = defaultdict(list)
    for index in sorted_indices:
        user_namespace = "_".join(
            name for name, column_indices in schema.namespaces if index in column_indices
        )
        groups[user_namespace, frozenset(partners[index])].append(index)
    if len(groups) > len(NAMESPACE_INITIALS):
        pair_count = len(sorted_indices) * (len(sorted_indices) - 1) // 2
        if sum(len(cross) == 2 for cross in schema.crosses) == len(schema.crosses) == pair_count:
            return NamespaceLayout({"a": sorted_indices}, ["-q", "aa"])
        raise UsageError(
            f"these crosses need {len(groups)} namespaces, and Vowpal Wabbit tells only "
            f"{len(NAMESPACE_INITIALS)} apart.\nCross groups of columns, with --namespace."
        )
    unused_initials, namespaces = list(NAMESPACE_INITIALS), {}
    for (user_namespace, _), column_indices in sorted(
        groups.items(), key=lambda group: not group[0][0]
    ):
        initial = user_namespace[0] if user_namespace[:1] in unused_initials else unused_initials[0]
        unused_initials.remove(initial)
        name = (
            user_namespace
            if user_namespace[:1] == initial
            else f"{initial}_{user_namespace}".removesuffix("_") or initial
        )
        namespaces[name] = column_indices
    initial_by_column = {
        index: name[0] for name, column_indices in namespaces.items() for index in column_indices
    }
    interactions = sorted(
        {"".join(sorted(initial_by_column[index] for index in cross)) for cross in schema.crosses}
    )
    flags = []
    for interaction in interactions:
        flags += ["-q" if len(interaction) == 2 else "--cubic", interaction]
    return NamespaceLayout(namespaces, flags)
