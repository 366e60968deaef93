"""The interface that converts between internal predictions and output values."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.options import PredictOptions
from streamlearn.runtime.arithmetic import Array


class OutputFormat(NamedTuple):
    """The prediction columns that `predict` writes."""

    columns: list[str]
    format_values: Callable[[Array], pa.Array]  # predictions to cells, in row-major order
    lines_per_row: int = 1


class PredictionFormatter(ABC):
    """Formats `predictions`: float32 (row_count, output_count), on the learners' scale."""

    @property
    @abstractmethod
    def output_names(self) -> list[str]:
        """A name for each of the loss's outputs."""

    @property
    @abstractmethod
    def prediction_description(self) -> str:
        """The values that `encode_predictions` accepts, for errors: "a number", for example."""

    @abstractmethod
    def decode_predictions(self, predictions: Array) -> Array:
        """Return the float64 result of `Model.predict`: shape (row_count,) for a single output."""

    @abstractmethod
    def encode_predictions(self, values: Array) -> Array:
        """Invert `decode_predictions` for a single output. Out-of-range `values` become NaN."""

    @abstractmethod
    def create_output_format(self, options: PredictOptions) -> OutputFormat:
        """Return the output format for `options`.

        Raise UsageError if they do not apply to this task.
        """


def flatten_to_arrow(values: Array) -> pa.Array:
    return pa.array(values.ravel())


def join_strings(strings: pa.Array, group_size: int, separator: str) -> pa.Array:
    """Join each run of `group_size` consecutive `strings` with `separator`."""
    if group_size == 1:
        return strings
    offsets = np.arange(0, len(strings) + 1, group_size, dtype=np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, strings), separator)
