"""scikit-learn estimators for frames of raw, mixed columns."""

from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

import streamlearn
from streamlearn.errors import UsageError, import_extra
from streamlearn.io.arrow.formatting import convert_to_arrow, format_python_values
from streamlearn.io.arrow.tables import convert_pandas_frame, is_pandas_frame
from streamlearn.io.text.names import ColumnNames, fold_name
from streamlearn.options import FitOptions, TargetOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.classification.state import ClassificationState, normalize_class_name

if not TYPE_CHECKING:
    import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    check_non_negative,
    column_or_1d,
    validate_data,
)

DEFAULT_LABEL_NAME, WEIGHT_NAME = "y", "sample_weight"


@dataclass(kw_only=True, repr=False, eq=False)
class _StreamEstimator(BaseEstimator):
    model: str | None = None
    engine: str | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    l1: float | None = None
    l2: float | None = None
    bits: int | None = None
    hidden: int | None = None
    passes: int | None = None
    cross: Any = None
    namespace: Any = None
    key: Any = None
    ignore: Any = None
    only: Any = None
    categorical: Any = None
    numeric: Any = None
    tokens: Any = None
    date: Any = None
    na: Any = None
    derive: Any = None
    time: str = "auto"
    group: str = "auto"
    threads: int | None = None
    seed: int = 0

    @property
    def feature_importances_(self) -> Array:
        """The permutation importance of each column of X, normalized to sum to 1.

        A derived column's importance is divided equally among its source columns.
        """
        check_is_fitted(self)
        names = ColumnNames(self._get_feature_names())
        importances = np.zeros(len(names))
        for name, importance in self.model_.diagnostics.get("importance", {}).items():
            _, sources = self.model_.schema.preprocessing.resolve_dependencies([name])
            if indices := [index for index in names.get_indices(sources) if index >= 0]:
                importances[indices] += importance / len(indices)
        return importances / (importances.sum() or 1)

    def _get_feature_names(self) -> list[str]:
        default_names = [f"x{index}" for index in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", default_names))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _convert_to_table(self, X: Any, reset: bool) -> pa.Table:
        """Validate `X` and return it as a table. `reset` records its feature names."""
        is_frame = hasattr(X, "columns") and hasattr(X, "__arrow_c_stream__")
        X = validate_data(
            self, X, reset=reset, skip_check_array=is_frame, dtype=None, ensure_all_finite=False
        )
        if not is_frame:
            table = pa.table(
                [convert_to_arrow(column) for column in X.T],
                [str(index) for index in range(X.shape[1])],
            )
        elif is_pandas_frame(X):
            table = pa.table(convert_pandas_frame(X))
        else:
            table = pa.table(X)
        return table.rename_columns(self._get_feature_names())

    def _validate_1d_target(self, y: Any) -> Array:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        return column_or_1d(y, warn=True)

    def _get_partial_fit_options(self) -> dict[str, Any]:
        options = self.get_params()
        if hasattr(self, "model_"):
            options = {"from_model": self.model_, "threads": self.threads}
        return options | {"passes": 1, "shuffle": "never"}

    def _fit_model(
        self,
        table: pa.Table,
        labels: pa.Array,
        label_name: Any,
        weights: Any,
        options: dict[str, Any],
        **target_options: Any,
    ) -> None:
        """Train `model_`. `label_name` is the `name` attribute of y, if it has one."""
        check_consistent_length(np.empty(len(table)), np.empty(len(labels)))
        if "from_model" in options:
            label_name, weight_name = self.model_.task.name, self.model_.schema.weight
        else:
            derived_names = [spec.partition("=")[0] for spec in FitOptions.parse(options).derive]
            existing_names = [*table.column_names, *derived_names]
            has_name = isinstance(label_name, str) and label_name.strip()
            label_name = _make_unique_name(
                label_name if has_name else DEFAULT_LABEL_NAME, existing_names
            )
            weight_name = _make_unique_name(WEIGHT_NAME, [*existing_names, label_name])
            options |= {"label": label_name, "weight": weight_name, **target_options}
        table = table.append_column(label_name, labels)
        table = table.append_column(
            weight_name, pa.array(_validate_sample_weight(weights, len(labels)))
        )
        self.model_: streamlearn.Model = streamlearn.fit(table, **options)

    def _predict_all(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.model_.predict_all(self._convert_to_table(X, reset=False), threads=self.threads)


class StreamClassifier(ClassifierMixin, _StreamEstimator):
    """`streamlearn.fit` as an estimator; the parameters are its options of the same names.

    X is a data frame with any mix of text, numbers, dates and missing values, or an array, whose
    columns are called x0, x1, ... The trained model is `model_`.

    Example:
        >>> estimator = StreamClassifier().fit(frame.drop(columns="click"), frame["click"])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table = self._convert_to_table(X, reset=True)
        return self._fit_table(table, y, None, sample_weight, self.get_params())

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train one epoch, in row order. The first call fixes the schema and `classes`."""
        is_first_call = not hasattr(self, "model_")
        table = self._convert_to_table(X, reset=is_first_call)
        classes = classes if is_first_call else self.classes_
        return self._fit_table(table, y, classes, sample_weight, self._get_partial_fit_options())

    def predict_proba(self, X: Any) -> Array:
        probabilities = self._predict_all(X)
        if probabilities.ndim == 1:
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> Array:
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _validate_targets(self, y: Any) -> Array:
        y = self._validate_1d_target(y)
        check_classification_targets(y)
        return y

    def _fit_table(
        self, table: pa.Table, y: Any, classes: Any, weights: Any, options: dict[str, Any]
    ) -> Self:
        label_name, y = getattr(y, "name", None), self._validate_targets(y)
        # Training drops the rows of weight 0.
        weighted_labels = y[_validate_sample_weight(weights, len(y)) > 0]
        classes = np.unique(weighted_labels if classes is None else classes)
        if len(classes) < 2:
            raise ValueError("y has 1 class, and a classifier needs two or more.")
        if not np.isin(weighted_labels, classes).all():
            raise ValueError(f"y has labels that are not among the classes {classes}.")
        target_options = {} if "from_model" in options else _create_class_options(classes)
        class_names = target_options.get("classes") or self.model_.classes
        # A row of weight 0 may have a label that is not among the classes.
        indices = np.searchsorted(classes, y).clip(max=len(classes) - 1)
        labels = pa.DictionaryArray.from_arrays(indices, class_names)
        self._fit_model(table, labels, label_name, weights, options, **target_options)
        self.classes_ = classes
        return self


@dataclass(kw_only=True, repr=False, eq=False)
class StreamRegressor(RegressorMixin, _StreamEstimator):
    """Like `StreamClassifier`, for a numeric label, with `loss` as in `streamlearn.fit`.

    With several quantiles, `predict` gives a column for each.

    Example:
        >>> estimator = StreamRegressor().fit(frame.drop(columns="C14"), frame["C14"])
    """

    loss: str = "squared"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit_table(
            self._convert_to_table(X, reset=True), y, sample_weight, self.get_params()
        )

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train one epoch, in row order. The first call fixes the schema and the scale of y."""
        table = self._convert_to_table(X, reset=not hasattr(self, "model_"))
        return self._fit_table(table, y, sample_weight, self._get_partial_fit_options())

    def predict(self, X: Any) -> Array:
        return self._predict_all(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _validate_targets(self, y: Any) -> Array:
        return check_array(
            self._validate_1d_target(y), ensure_2d=False, dtype=float, input_name="y"
        )

    def _fit_table(self, table: pa.Table, y: Any, weights: Any, options: dict[str, Any]) -> Self:
        labels, label_name = pa.array(self._validate_targets(y)), getattr(y, "name", None)
        self._fit_model(table, labels, label_name, weights, options, task="regression")
        return self


def _make_unique_name(name: str, existing_names: list[str]) -> str:
    name, folded_names = name.strip(), set(map(fold_name, existing_names))
    while fold_name(name) in folded_names:
        name += "_"
    return name


def _create_class_options(classes: Array) -> dict[str, Any]:
    """Return the options that give a model these `classes`, in this order.

    Class indices replace names that a label column cannot distinguish, such as "a" and "A".
    """
    names = list(map(normalize_class_name, format_python_values(list(classes))))
    with suppress(UsageError):
        if all(names):
            model_order = ClassificationState.from_options(
                TargetOptions.parse({"classes": names}), "", ()
            ).classes
            if model_order == names:
                return {"classes": names}
            if model_order == names[::-1]:
                return {"classes": names, "positive": names[1]}
    return {"classes": [str(index) for index in range(len(classes))]}


def _validate_sample_weight(sample_weight: Any, row_count: int) -> Array:
    """Return non-negative weights of shape (row_count,), from an array, a scalar or None."""
    if sample_weight is None or isinstance(sample_weight, Real):
        sample_weight = np.full(row_count, 1.0 if sample_weight is None else sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=[float, "f4"], input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise ValueError(
            f"sample_weight has the shape {weights.shape}, but there are {row_count} rows."
        )
    check_non_negative(weights, "sample_weight")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row.")
    return weights
