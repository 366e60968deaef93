"""Feature crosses: features computed from two or three hashes as each row is processed."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.errors import DataError
from streamlearn.runtime.arithmetic import Array, concatenate_ranges, jitable, lengths_to_offsets
from streamlearn.runtime.jit.cpu import LANES

BIAS_HASH = 0x2545F491  # the hash of the feature that every row has
MAX_CROSSES = 100_000
CROSSED_TOKENS_PER_CHUNK = 1 << 20


@jitable
def scramble_hash(value: Any) -> Any:
    product = np.uint32(value * np.uint32(0x9E3779B1))
    return np.uint32(product ^ (product >> np.uint32(15)))


@jitable
def cross_hashes(first_hash: Any, second_hash: Any) -> Any:
    """Combine two uint32 hashes by addition, so that `second_hash` may be a SIMD vector."""
    return np.uint32(scramble_hash(first_hash) + second_hash)


def _compute_runs(crosses: list[list[int]]) -> Array:
    """Run-length encode `crosses`, as int64 of shape (run_count, 4).

    A row is (first column, middle column or -1, last column, length). Within a run the last column
    increases by 1, for at most one SIMD vector.
    """
    runs: list[list[int]] = []
    for first_column, *middle_columns, last_column in crosses:
        prefix = [first_column, middle_columns[0] if middle_columns else -1]
        if (
            runs
            and runs[-1][:2] == prefix
            and sum(runs[-1][2:]) == last_column
            and runs[-1][3] < LANES
        ):
            runs[-1][3] += 1
        else:
            runs.append([*prefix, last_column, 1])
    return np.array(runs, np.int64).reshape(-1, 4)


class FeatureCrosses:
    """The `crosses` of a schema, each a pair or triple of column indices.

    The first `len(field_values)` columns have one primary feature each, with these values. Later
    columns hold tokens, so their crosses vary in number from row to row.
    """

    def __init__(self, crosses: Sequence[Sequence[int]], field_values: Sequence[float]) -> None:
        self.field_values = np.array(field_values, np.float32)
        self.field_count = field_count = len(field_values)
        self.pairs, self.triples = (
            np.array(
                [cross for cross in crosses if len(cross) == arity and max(cross) < field_count],
                np.uint32,
            ).reshape(-1, arity)
            for arity in (2, 3)
        )
        self.runs = _compute_runs([*self.pairs.tolist(), *self.triples.tolist()])
        self.token_crosses = [columns for columns in crosses if max(columns) >= field_count]

    def __len__(self) -> int:
        """Return the number of crosses in a row, excluding those of tokens."""
        return len(self.pairs) + len(self.triples)

    def compute_hashes(self, features: Features) -> Array:
        """Return uint32 of shape (row_count, len(self)): the pairs, then the triples."""
        hashes = features.hashes
        first_hashes, second_hashes, third_hashes = (
            hashes[:, columns] for columns in self.triples.T
        )
        return np.hstack(
            [
                cross_hashes(*(hashes[:, columns] for columns in self.pairs.T)),
                cross_hashes(cross_hashes(first_hashes, second_hashes), third_hashes),
            ]
        )

    def iter_token_crossed_chunks(self, features: Features) -> Iterator[tuple[slice, Features]]:
        """Yield bounded row slices of `features`, with token crosses appended as tokens."""
        if not self.token_crosses or not features.row_count:
            yield slice(0, features.row_count), features
            return
        counts = np.hstack([np.ones((features.row_count, self.field_count)), features.word_counts])
        cross_counts = sum(counts[:, list(columns)].prod(axis=1) for columns in self.token_crosses)
        if np.max(cross_counts) + len(self) > MAX_CROSSES:
            raise DataError(
                f"a row has {np.max(cross_counts):,.0f} crosses of words; "
                f"the limit is {MAX_CROSSES:,}.\n"
                "Cross fewer --tokens columns, or shorten their texts."
            )
        boundaries = (
            np.flatnonzero(np.diff(np.cumsum(cross_counts) // CROSSED_TOKENS_PER_CHUNK)) + 1
        )
        for start, stop in zip([0, *boundaries], [*boundaries, features.row_count], strict=True):
            yield slice(start, stop), self._cross_tokens(features.take(slice(start, stop)))

    def _cross_tokens(self, features: Features) -> Features:
        counts, all_row_indices = features.word_counts, np.arange(features.row_count)
        starts = lengths_to_offsets(counts.ravel())[:-1].reshape(counts.shape)
        token_rows = np.repeat(all_row_indices, counts.sum(axis=1))
        token_chunks = [(token_rows, features.word_hashes, features.word_values)]
        for columns in self.token_crosses:
            row_indices, hashes = all_row_indices, None
            values = np.ones(features.row_count, np.float32)
            for column in columns:
                if column < self.field_count:
                    column_hashes = features.hashes[row_indices, column]
                else:
                    token_counts = counts[row_indices, column - self.field_count]
                    token_indices = concatenate_ranges(
                        starts[row_indices, column - self.field_count], token_counts
                    )
                    row_indices = np.repeat(row_indices, token_counts)
                    values = np.repeat(values, token_counts) * features.word_values[token_indices]
                    hashes = None if hashes is None else np.repeat(hashes, token_counts)
                    column_hashes = features.word_hashes[token_indices]
                hashes = column_hashes if hashes is None else cross_hashes(hashes, column_hashes)
            token_chunks.append((row_indices, np.asarray(hashes), values))
        row_indices, hashes, values = map(np.concatenate, zip(*token_chunks, strict=True))
        order = np.argsort(row_indices, kind="stable")
        counts = np.bincount(row_indices, minlength=features.row_count).astype(np.int32)[:, None]
        return features._replace(
            word_counts=counts, word_hashes=hashes[order], word_values=values[order]
        )
