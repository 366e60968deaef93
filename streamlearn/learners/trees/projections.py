"""Linear projections of the numeric features, which axis-aligned splits approximate poorly."""

from typing import NamedTuple

import numpy as np

from streamlearn.runtime.arithmetic import Array, find_unique_sorted
from streamlearn.runtime.jit.kernel import kernel

MAX_DISCRETE_VALUE_COUNT = 10  # a feature with at most this many distinct values is not a source
MAX_Z_SCORE = np.float32(5)  # standardised values are clipped to it
RIDGE_PENALTY = 0.01


class Projections(NamedTuple):
    """Linear projections of numeric features. The field names are part of the tensor names."""

    sources: Array  # int32, (source_count,): indices of numeric features
    scaling: Array  # float32, (source_count, 3): 1 to take the logarithm, the mean, and the scale
    weights: Array  # float32, (projection_count, source_count), over the standardised sources

    @classmethod
    def create_empty(cls) -> "Projections":
        return cls.fit_scaling(np.empty((0, 0), np.float32))

    @classmethod
    def fit_scaling(cls, numeric_features: Array) -> "Projections":
        """Return the sources and scaling for `numeric_features`, with no projection weights.

        Skewed features are log-transformed, which turns products and ratios into sums.
        """
        sources, scaling = [], []
        for source, column in enumerate(numeric_features.T):
            values = column[np.isfinite(column)].astype(float)
            if len(find_unique_sorted(values)) <= MAX_DISCRETE_VALUE_COUNT:
                continue
            takes_log = (
                values.min() > 0
                and 2 * _compute_skewness(np.log(values)) < _compute_skewness(values) > 0.5
            )
            values = np.log(values) if takes_log else values
            scale = float(f"{values.std():.2g}")
            if 1e-30 < scale < 1e30:
                sources.append(source)
                scaling.append((takes_log, round(values.mean() / scale, 1) * scale, scale))
        weights = np.empty((0, len(sources)), np.float32)
        scales = np.array(scaling, np.float32).reshape(-1, 3)
        return cls(np.array(sources, np.int32), scales, weights)

    def with_weights(self, weights: Array) -> "Projections":
        return self._replace(weights=np.ascontiguousarray(weights, np.float32))

    def project_columns(self, columns: Array, out: Array) -> None:
        """Write each projection of `columns`, which starts with the numeric features, to `out`."""
        _project_columns(self, columns, out, np.empty((len(self.sources), 256), np.float32))


def _compute_skewness(values: Array) -> float:
    deviations = values - values.mean()
    return abs((deviations**3).mean()) / deviations.std() ** 3


def compute_principal_components(source_values: Array, max_count: int) -> Array:
    """Return the top components of `source_values`, which has shape (source_count, row_count)."""
    eigenvectors = np.linalg.eigh(_compute_covariance(source_values, source_values))[1]
    return eigenvectors.T[::-1][:max_count].round(3)


def fit_ridge_weights(source_values: Array, targets: Array, weights: Array) -> Array:
    """Return each target's ridge regression coefficients: (target_count, source_count)."""
    weighted_sources = source_values * weights
    ridge = np.eye(len(weighted_sources)) * (RIDGE_PENALTY + len(weighted_sources) / len(weights))
    covariance = _compute_covariance(weighted_sources, source_values) + ridge
    return np.linalg.solve(covariance, _compute_covariance(weighted_sources, targets.T)).T.round(4)


def _compute_covariance(left: Array, right: Array) -> Array:
    # einsum avoids BLAS, whose rounding depends on its thread count.
    return np.einsum("ar,br->ab", left, np.ascontiguousarray(right)).astype(float) / left.shape[1]


@kernel
def _project_columns(projections: Projections, columns: Array, out: Array, scratch: Array) -> None:
    for start in range(0, columns.shape[1], scratch.shape[1]):
        stop = min(start + scratch.shape[1], columns.shape[1])
        for source_index in range(len(projections.sources)):
            values = columns[projections.sources[source_index], start:stop]
            standardized_values = scratch[source_index]
            takes_log, mean, scale = projections.scaling[source_index]
            for row in range(len(values)):
                standardized_values[row] = values[row]
            if takes_log:
                for row in range(len(values)):
                    standardized_values[row] = np.log(np.maximum(values[row], np.float32(0)))
            for row in range(len(values)):
                z_score = (standardized_values[row] - mean) / scale
                standardized_values[row] = (
                    min(max(z_score, -MAX_Z_SCORE), MAX_Z_SCORE)
                    if z_score == z_score
                    else np.float32(0)
                )
        for projection in range(len(out)):
            sums = out[projection, start:stop]
            for row in range(len(sums)):
                sums[row] = 0
            for source_index in range(len(projections.sources)):
                weight = projections.weights[projection, source_index]
                if weight:
                    for row in range(len(sums)):
                        sums[row] += weight * scratch[source_index, row]
