"""Label standardization, which makes training independent of the label's unit and offset."""

import math
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from streamlearn.file_key import FileKey
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.regression.losses import RegressionLoss

# If the number of extreme labels exceeds these limits, they are a heavy tail, not outliers.
MAX_OUTLIER_COUNT = 10
ROWS_PER_OUTLIER = 500
CLIP_MULTIPLIER = 10  # times the largest distance of any other label from the median
MAX_LABEL = 1e100  # so that its square fits a float64
MAX_STANDARDIZED_LABEL = 1e30  # fits a float32
MIN_UNIT = 1e-280
QUARTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class LabelScale:
    """The parameters of label standardization: (label - offset) / unit.

    `offset` and `unit` are averages. The other fields are standardized and rounded, so that a
    model file contains no single row's label.
    """

    offset: Annotated[float, FileKey("offset")] = 0.0
    unit: Annotated[float, FileKey("unit")] = 1.0
    clip_threshold: Annotated[float, FileKey("fence")] = 100.0
    # Empty if the label is constant.
    stratum_edges: Annotated[tuple[float, ...], FileKey("edges")] = ()
    # For each predicted quantile, that quantile of all the labels.
    quantile_offsets: Annotated[tuple[float, ...], FileKey("starts")] = ()

    @classmethod
    def from_labels(
        cls, labels: Array, loss_class: type[RegressionLoss], quantiles: tuple[float, ...]
    ) -> Self:
        """Fit a scale to `labels`, float64 of shape (row_count,) without NaN."""
        zero_offsets = (0.0,) * len(quantiles)
        if not len(labels):
            return cls(quantile_offsets=zero_offsets)
        labels = np.sort(labels)
        distances = np.abs(labels - labels[len(labels) // 2])
        nonzero_distances = np.sort(distances[distances > 0])
        if not (nonzero_count := len(nonzero_distances)):
            offset, unit = loss_class.compute_offset_and_unit(labels[:1])
            unit = max(unit or abs(offset) or 1.0, MIN_UNIT)
            return cls(offset, unit, quantile_offsets=zero_offsets)
        outlier_count = min(
            1 + nonzero_count // ROWS_PER_OUTLIER, MAX_OUTLIER_COUNT, nonzero_count - 1
        )
        max_distance = CLIP_MULTIPLIER * nonzero_distances[-1 - outlier_count]
        labels = labels[distances <= max_distance]
        offset, unit = loss_class.compute_offset_and_unit(labels)
        # The squares of tiny labels underflow, which gives a unit of 0.
        unit = max(unit or float(nonzero_distances[0]), MIN_UNIT)
        labels = (labels - offset) / unit
        quantile_offsets = np.quantile(labels, quantiles).round(3).tolist() if quantiles else []
        return cls(
            offset,
            unit,
            clip_threshold=float(f"{max(max_distance / unit, 1):.2g}"),
            stratum_edges=_compute_stratum_edges(labels),
            quantile_offsets=tuple(quantile_offsets),
        )

    def validate(self) -> None:
        """Raise ValueError, naming the model file's key, if a field is out of range."""
        if not self.unit >= MIN_UNIT:
            raise ValueError(f"scale.unit is {self.unit}; expected at least {MIN_UNIT}")
        if not 0 < self.clip_threshold < MAX_STANDARDIZED_LABEL:
            raise ValueError(
                f"scale.fence is {self.clip_threshold}; "
                f"expected a value between 0 and {MAX_STANDARDIZED_LABEL}"
            )
        if (edge_count := len(self.stratum_edges)) > len(QUARTILES):
            raise ValueError(f"scale.edges has {edge_count} items; expected 0 to {len(QUARTILES)}")

    def standardize(self, values: Array) -> Array:
        """Convert `values` in the label's unit to standardized float32."""
        with np.errstate(over="ignore"):
            scaled_values = (values - self.offset) / self.unit
            clipped_values = scaled_values.clip(-MAX_STANDARDIZED_LABEL, MAX_STANDARDIZED_LABEL)
            return clipped_values.astype(np.float32)

    def unstandardize(self, values: Array) -> Array:
        """Convert standardized `values` to float64 in the label's unit."""
        return values.astype(np.float64) * self.unit + self.offset

    def round_to_precision(self, values: Array) -> Array:
        """Round unstandardized `values` to the precision of a standardized float32."""
        return values.round(7 - math.floor(math.log10(self.unit))) + 0.0  # -0.0 becomes 0.0


def _compute_stratum_edges(sorted_labels: Array) -> tuple[float, ...]:
    """Return stratum edges near the quartiles of `sorted_labels`.

    Each edge is between two distinct values, so tied labels share a stratum.
    """
    boundaries = np.flatnonzero(sorted_labels[1:] > sorted_labels[:-1])
    if not len(boundaries):
        return ()
    edges = set()
    for quartile in QUARTILES:
        index = boundaries[np.abs(boundaries - quartile * len(sorted_labels)).argmin()]
        edges.add(round(float(sorted_labels[index : index + 2].mean()), 3))
    return tuple(sorted(edges))
