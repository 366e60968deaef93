"""Select the rows of `--holdout` or `--holdout-where` from a stream."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.spool import Spool
from streamlearn.errors import UsageError, quote
from streamlearn.io.source import SourceLike
from streamlearn.options import ValidationOptions
from streamlearn.runtime.arithmetic import Array, hash_to_uniform


@dataclass(frozen=True)
class HoldoutSpec:
    kind: Literal["random", "last", "where", "file"]
    fraction: float = 0.0  # of the rows, for "random" and "last"
    source: SourceLike = ()  # for "file"
    seed: int = 0
    block_row_count: int = 1  # consecutive rows that "random" samples together
    samples_groups: bool = False  # "random" samples whole groups, by `Batch.group_ids`

    @classmethod
    def from_options(cls, options: ValidationOptions, seed: int) -> "HoldoutSpec | None":
        value = options.holdout
        if options.holdout_where is not None:
            if value is not None:
                raise UsageError("give --holdout or --holdout-where, not both.")
            return cls("where")
        if value is None:
            return None
        if isinstance(value, float | int):
            value = f"{value * 100:f}%"
        match = isinstance(value, str) and re.fullmatch(r"(last:)?(-?\d*\.?\d+)(%?)", value)
        if not match:
            return cls("file", source=value)
        fraction = float(match[2]) / (100 if match[3] else 1)
        if not 0 < fraction < 1:
            raise UsageError(f"--holdout {quote(value)}: expected a fraction between 0% and 100%.")
        return cls("last" if match[1] else "random", fraction, seed=seed)

    @property
    def description(self) -> str:
        unit = "groups" if self.samples_groups else "rows"
        return {
            "random": f"a random {self.fraction * 100:g}% of the {unit}",
            "last": f"the last {self.fraction * 100:g}% of the rows",
            "where": "the rows of --holdout-where",
            "file": "the holdout file",
        }[self.kind]

    def split_stream(
        self, batches: Iterable[tuple[Batch, Array]], validation: Spool, groups_duplicates: bool
    ) -> Iterator[Batch]:
        """Yield the training rows, and add the others to `validation`.

        Each batch comes with the boolean mask of `--holdout-where`, which other holdout types
        ignore.
        """
        unmasked_batches = (batch for batch, _ in batches)
        if self.kind == "last":
            batches = self._mask_last_rows(unmasked_batches, validation.directory)
        elif self.kind == "random":
            batches = self._mask_random_rows(unmasked_batches, groups_duplicates)
        for batch, is_held_out in batches:
            validation.add(batch.filter(is_held_out))
            yield batch.filter(~is_held_out)
        validation.finalize()

    def _mask_random_rows(
        self, batches: Iterable[Batch], groups_duplicates: bool
    ) -> Iterator[tuple[Batch, Array]]:
        for batch, row_indices in _enumerate_rows(batches):
            if self.samples_groups:
                assert batch.group_ids is not None
                keys = batch.group_ids
            elif groups_duplicates and self.block_row_count == 1:
                keys = batch.features.compute_fingerprints()
            else:
                keys = row_indices // self.block_row_count
            yield batch, hash_to_uniform(keys, self.seed) < self.fraction

    def _mask_last_rows(
        self, batches: Iterable[Batch], directory: str | None
    ) -> Iterator[tuple[Batch, Array]]:
        """Yield each batch with a mask of the rows in the last `fraction` of the input.

        All rows are first spooled in `directory`, because the boundary depends on the row count.
        """
        with closing(Spool(directory)) as spool:
            spool.extend(batches)
            first_held_out_row = spool.row_count - round(spool.row_count * self.fraction)
            for batch, row_indices in _enumerate_rows(spool.iter_batches()):
                yield batch, row_indices >= first_held_out_row


def _enumerate_rows(batches: Iterable[Batch]) -> Iterator[tuple[Batch, Array]]:
    row_count = 0
    for batch in batches:
        yield batch, np.arange(row_count, row_count + len(batch))
        row_count += len(batch)
