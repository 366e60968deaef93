"""Infer the schema: which columns are features, their types, and their crosses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.registry import get_sort_order
from streamlearn.errors import DataError, UsageError, quote, suggest_column
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.names import fold_name
from streamlearn.options import ConvertOptions, DataOptions, SplitOptions
from streamlearn.schema import selection
from streamlearn.schema.column_types import get_declared_columns, infer_columns, is_identifier
from streamlearn.schema.identifiers import classify_unique_integer, create_ambiguity_error
from streamlearn.schema.inference_sample import InferenceSample
from streamlearn.schema.schema import HOLDOUT_COLUMN, Preprocessing, Schema
from streamlearn.schema.weights import compute_mean_weight, read_weights

MIN_IDENTIFIER_ROW_COUNT = 1000


@dataclass
class ColumnRoles:
    """The role of each column, from the header and the options alone."""

    names: list[str]
    label: str | None
    weight: str | None
    features: list[str]
    exclusion_reasons: dict[str, str]
    keys: Sequence[str]
    # The columns of --time and --group, as the options write them. They need not be features.
    split_names: Sequence[str] = ()

    @classmethod
    def from_options(
        cls,
        batch: TextBatch,
        options: DataOptions,
        preprocessing: Preprocessing,
        keys: Sequence[str] = (),
        id_column: str | None = None,
    ) -> "ColumnRoles":
        names = [name for name in batch.names if name != HOLDOUT_COLUMN]
        label, weight, id_column = (
            _resolve_column_name(batch, names, name, flag)
            for flag, name in (
                ("--label", options.label),
                ("--weight", options.weight),
                ("--id", id_column),
            )
        )
        if label and label == weight:
            raise UsageError("--label and --weight name the same column.")
        only_columns = selection.select_by_patterns(options.only, names, "--only")
        key_columns = selection.select_by_patterns(keys, names, "--key")
        exclusion_reasons = {
            name: "not in a key" for name in names if keys and name not in key_columns
        }
        exclusion_reasons |= {
            name: "not in --only" for name in names if only_columns and name not in only_columns
        }
        exclusion_reasons |= dict.fromkeys(
            selection.select_by_patterns(options.ignore, names, "--ignore"), "ignored"
        )
        for role, target in (("label", label), ("weight", weight)):
            derivations = preprocessing.resolve_dependencies([target] if target else [])[0]
            source_keys = {
                batch.names.get_key(name)
                for derivation in derivations
                for name in derivation.input_names
            }
            for name in names:
                if batch.names.get_key(name) in source_keys and not (
                    only_columns.get(name) or key_columns.get(name)
                ):
                    exclusion_reasons.setdefault(name, f"a source of the {role}")
        features = [
            name
            for name in names
            if name not in exclusion_reasons and name not in (label, weight, id_column)
        ]
        exclusion_reasons = {
            name: reason
            for name, reason in exclusion_reasons.items()
            if name not in (label, weight, id_column)
        }
        split_names = (
            [name for name in (options.time_column, options.group_column) if name]
            if isinstance(options, SplitOptions)
            else []
        )
        return cls(names, label, weight, features, exclusion_reasons, keys, split_names)

    def list_used_columns(self, batch: TextBatch, *extra_names: str | None) -> list[str]:
        """Return the features, then the other roles' columns and `extra_names` that `batch` has."""
        other_names = [
            batch.names[batch.names.get_index(name)]
            for name in (self.label, self.weight, *self.split_names, *extra_names, HOLDOUT_COLUMN)
            if name and batch.has_column(name)
        ]
        return list(dict.fromkeys([*self.features, *other_names]))


def _resolve_column_name(
    batch: TextBatch, names: list[str], name: str | None, flag: str
) -> str | None:
    """Return `name`, the value of the option `flag`, as spelled in `batch`'s header."""
    if name is None:
        return None
    if not batch.has_column(name):
        raise UsageError(
            f"{flag}: {batch.input.name} has no column {quote(name)}. "
            f"{suggest_column(name, names)}\n"
            "If the input has no header, name its columns with --columns."
        )
    return batch.names[batch.get_column_indices([name])[0]]


class FeatureColumns(NamedTuple):
    """The fitted feature columns, in any order, and the columns that are or may be excluded."""

    columns: list[Column]
    exclusion_reasons: dict[str, str]
    likely_identifiers: list[str]


def infer_schema(
    sample: InferenceSample,
    roles: ColumnRoles,
    options: DataOptions,
    preprocessing: Preprocessing,
    keep_identifiers: bool = False,
) -> Schema:
    """Infer the schema from `sample`. See `infer_features` for `keep_identifiers`."""
    features = infer_features(sample, roles, options, preprocessing, keep_identifiers)
    return create_schema(features, sample, roles, options, preprocessing)


def infer_features(
    sample: InferenceSample,
    roles: ColumnRoles,
    options: DataOptions,
    preprocessing: Preprocessing,
    keep_identifiers: bool,
) -> FeatureColumns:
    """Fit a column to each of `roles.features` in `sample`.

    Row identifiers are excluded. With `keep_identifiers` they stay features, and are listed in
    `likely_identifiers`.
    """
    # A glob such as --date 'order*' does not apply to the week of `order_date`.
    derived_names = {derivation.name for derivation in preprocessing.date_derivations}
    declared_columns = get_declared_columns(
        options, [name for name in roles.names if name not in derived_names]
    )
    cross_specs = (*options.cross, *(spec.partition("=")[2] for spec in options.namespace))
    patterns = [fold_name(pattern) for text in cross_specs for pattern in text.split(",")]
    crossed_names = {
        name
        for name in roles.features
        if any(selection.has_match(pattern, [name]) for pattern in patterns)
    }
    is_plain = bool(roles.keys) or _has_vw_output(options)
    columns = infer_columns(
        sample,
        roles.features,
        declared_columns,
        options.na,
        options.threads,
        is_plain,
        crossed_names,
    )
    explicit_names = {
        *patterns,
        *(fold_name(name) for text in options.only for name in text.split(",")),
    }
    identifiers = [
        column.name
        for column in (columns if sample.row_count >= MIN_IDENTIFIER_ROW_COUNT else ())
        if not (
            roles.keys
            or column.name in declared_columns
            or column.name in derived_names
            or fold_name(column.name) in explicit_names
        )
        and is_identifier(sample, column)
    ]
    if identifiers and roles.label:
        identifiers = _confirm_identifiers(
            sample, columns, identifiers, roles.label, options.na, may_raise=not keep_identifiers
        )
    exclusion_reasons = dict(roles.exclusion_reasons)
    if not keep_identifiers:
        exclusion_reasons |= dict.fromkeys(identifiers, "a row identifier")
        columns = [column for column in columns if column.name not in exclusion_reasons]
        identifiers = []
    if not columns:
        reasons = "".join(
            f" {quote(name)} is {reason}." for name, reason in list(exclusion_reasons.items())[:3]
        )
        raise DataError(
            f"no column is left to train on.{reasons}\n"
            "Setting a column's type, as --categorical does, keeps it."
        )
    return FeatureColumns(columns, exclusion_reasons, identifiers)


def create_schema(
    feature_columns: FeatureColumns,
    sample: InferenceSample,
    roles: ColumnRoles,
    options: DataOptions,
    preprocessing: Preprocessing,
) -> Schema:
    """Return the schema of `feature_columns`, with the crosses and namespaces of `options`."""
    # Sorted, so that the input's column order cannot change the rounding of sums.
    columns = sorted(
        feature_columns.columns,
        key=lambda column: (get_sort_order(column), fold_name(column.name), column.name),
    )
    features = [column.name for column in columns]
    namespaces = selection.resolve_namespaces(options.namespace, features, roles.names)
    return Schema(
        columns=tuple(columns),
        preprocessing=preprocessing,
        crosses=selection.resolve_crosses(options.cross, namespaces, features, roles.names),
        keys=tuple(
            selection.find_feature_indices(key, features, roles.names, "--key")
            for key in roles.keys
        ),
        namespaces=tuple(namespaces.items()),
        weight=roles.weight,
        mean_weight=_compute_sample_mean_weight(sample, roles.weight),
        exclusion_reasons=feature_columns.exclusion_reasons,
        likely_identifiers=tuple(feature_columns.likely_identifiers),
    )


def _confirm_identifiers(
    sample: InferenceSample,
    columns: Sequence[Column],
    candidates: list[str],
    label: str,
    na: Sequence[str],
    may_raise: bool,
) -> list[str]:
    """Return `candidates` (columns with no duplicates), excluding the informative integers."""
    covariates = [column for column in columns if column.name not in candidates]
    feature_names = set()
    for column in columns:
        if column.is_ordered and column.name in candidates:
            role = classify_unique_integer(sample, column, label, covariates, na)
            if role == "ambiguous" and may_raise:
                raise create_ambiguity_error(sample, column.name, label)
            if role == "feature":
                feature_names.add(column.name)
    return [name for name in candidates if name not in feature_names]


def _has_vw_output(options: DataOptions) -> bool:
    return isinstance(options, ConvertOptions) or getattr(options, "engine", None) == "vw"


def _compute_sample_mean_weight(sample: InferenceSample, name: str | None) -> float:
    if name is None or not sample.row_count:
        return 1.0
    return compute_mean_weight(
        np.concatenate([read_weights(batch, name) for batch in sample.batches])
    )
