"""The base class of numeric and date columns, whose cells are floats with a bin and a rank."""

import bisect
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import pyarrow as pa

from streamlearn.columns.column import Column
from streamlearn.columns.number.scales import (
    MAX_KNOT_COUNT,
    TOKEN_MODES,
    Scales,
    compute_bin_and_rank,
    compute_outer_bin_steps,
    fit_knots,
)
from streamlearn.columns.text import text
from streamlearn.columns.values import ParsedValues, replace_na_words_with_empty
from streamlearn.file_key import FileKey
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array


@dataclass(frozen=True, kw_only=True)
class ScaledColumn(Column):
    # Ascending bin edges from the inference sample, and their ranks in [-1, 1].
    knots: Annotated[tuple[float, ...], FileKey("knots")] = ()
    ranks: Annotated[tuple[float, ...], FileKey("ranks")] = ()
    # Which values are also tokens: "all", "whole" (integers) or "none".
    token_mode: Annotated[str, FileKey("codes")] = "all"
    # No number had a fraction, or no date had a time.
    is_integral: Annotated[bool, FileKey("whole")] = False
    # Values of smaller magnitude are rounded to float32.
    float32_threshold: Annotated[float, FileKey("single_below")] = 0.0

    is_ordered = True

    @abstractmethod
    def read_values(self, batch: TextBatch, na: Sequence[str]) -> ParsedValues: ...

    @abstractmethod
    def format_edge(self, value: float) -> str: ...

    def fit_scale(self, values: Array, counts: Array, row_count: int) -> Self:
        """Return a copy with knots fitted to `values`, in which NaN marks an unparsed value.

        `counts` is the frequency of each value among `row_count` rows.
        """
        is_parsed = ~np.isnan(values)
        distinct_values, indices = np.unique(values[is_parsed] + 0.0, return_inverse=True)
        knots, ranks = fit_knots(
            distinct_values, np.bincount(indices, counts[is_parsed]), row_count, self.is_time
        )
        unparsed_fraction = float(counts[~is_parsed].sum() / max(counts.sum(), 1))
        return replace(self, knots=knots, ranks=ranks, unparsed_fraction=unparsed_fraction)

    @property
    def is_valid(self) -> bool:
        return (
            len(self.knots) == len(self.ranks) <= MAX_KNOT_COUNT and self.token_mode in TOKEN_MODES
        )

    def drop_scale(self) -> Self:
        return replace(self, knots=(), ranks=())

    def read_floats(self, batch: TextBatch, na: Sequence[str]) -> Array:
        return self.read_values(batch, na).values[:, 0]

    def read_distinct_texts(self, batch: TextBatch, na: Sequence[str]) -> tuple[pa.Array, Array]:
        texts, codes = text.normalize_distinct(batch.get_column(self.name))
        return replace_na_words_with_empty(texts, na), codes

    @property
    def origin(self) -> float:
        """The offset subtracted from the numeric feature, so that float32 keeps its low digits."""
        return self.knots[0] if self.knots and abs(self.knots[0]) >= 2**24 else 0.0

    def format_bin_name(self, value: float) -> str:
        knots = self.knots or (0.0,)
        knot_index = bisect.bisect_right(knots, value) - 1
        low, high = knots[max(knot_index, 0)], knots[min(knot_index + 1, len(knots) - 1)]
        if knot_index < 0 or value > knots[-1]:
            scales = Scales.from_columns([self])
            bin_index = int(
                compute_bin_and_rank(
                    value, scales.find_segments(0, np.array(value)), scales.get_scale(0)
                )[0]
            )
            step = math.copysign(1 / scales.parameters.inverse_step[0], bin_index)
            low, high = sorted(
                float(f"{low + step * step_count:.10g}")
                for step_count in compute_outer_bin_steps(abs(bin_index))
            )
        return f"{self.name} in {self.format_edge(low)}–{self.format_edge(high)}"
