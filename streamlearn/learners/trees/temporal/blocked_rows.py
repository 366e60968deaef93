"""Binned rows in blocks of time, and boosters that train on the earlier blocks."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamlearn.learners.trees.bagging import BoostingResult, boost_with_early_stopping
from streamlearn.learners.trees.binning import BinnedData, allocate_columns
from streamlearn.learners.trees.boosting import Booster
from streamlearn.learners.trees.window import Window
from streamlearn.learners.trees.workspace import TrainingRows, TreeParams
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.limits import count_cores
from streamlearn.validation.splitters import TimeSeriesSplit


class Variant(NamedTuple):
    """A booster's temporal settings: excluded columns, recency half-life and score offset."""

    hidden_columns: tuple[int, ...] = ()  # on which no tree may split
    half_life: float | None = None  # of the rows' weights, in blocks
    adds_offset: bool = False  # it boosts from the sum of the encoder's stages


@dataclass
class BlockedRows:
    """Binned rows, sorted by block."""

    window: Window
    binned: BinnedData
    blocks: Array  # uint8, (row_count,)
    offsets: Array  # float32, (row_count, 1): the sum of the encoder's stages
    splitter: TimeSeriesSplit

    def take(self, rows: Array) -> "BlockedRows":
        by_row = self.binned.by_row[rows]
        by_column = allocate_columns(len(self.binned.by_column), len(rows), np.uint8)
        by_column[:, : len(rows)] = by_row[:, : len(by_column)].T
        binned = self.binned._replace(by_row=by_row, by_column=by_column)
        window = self.window.take(rows)
        return BlockedRows(window, binned, self.blocks[rows], self.offsets[rows], self.splitter)

    def hide_columns(self, columns: tuple[int, ...]) -> "BlockedRows":
        if not columns:
            return self
        by_row, by_column = self.binned.by_row.copy(), self.binned.by_column.copy()
        binned = self.binned._replace(by_row=by_row, by_column=by_column)
        binned.hide_columns(list(columns))
        return replace(self, binned=binned)

    def get_fold_rows(self, fold: int) -> Array:
        """Return the row indices of `fold`. Fold -1 is empty, and follows all rows."""
        size = self.splitter.blocks_per_fold
        first_block = self.splitter.block_count - (fold + 1) * size
        return np.arange(*np.searchsorted(self.blocks, [first_block, first_block + size]))

    @property
    def folds(self) -> range:
        return range(self.splitter.count_validation_folds(len(self.window)))

    @property
    def validation_rows(self) -> Array:
        return np.concatenate([self.get_fold_rows(fold) for fold in self.folds])

    def validate(
        self, variant: Variant, params: TreeParams, max_tree_count: int, context: TrainingContext
    ) -> BoostingResult:
        """Boost on the blocks before each fold, with early stopping on the folds' pooled loss."""
        rows, seed = self.hide_columns(variant.hidden_columns), context.seed + params.max_leaf_count
        return boost_with_early_stopping(
            [rows.create_booster(fold, variant, params, seed + fold) for fold in self.folds],
            [self.get_fold_rows(fold) for fold in self.folds],
            self.window,
            max_tree_count,
            context.thread_count or count_cores(),
            context.should_stop,
        )

    def create_booster(
        self, fold: int, variant: Variant, params: TreeParams, seed: int, thread_count: int = 1
    ) -> Booster:
        """Return a booster that trains on the blocks before `fold`, and validates on `fold`."""
        splitter = replace(self.splitter, half_life=variant.half_life)
        block_count = splitter.block_count - (fold + 1) * splitter.blocks_per_fold
        block_weights = np.zeros(block_count + splitter.blocks_per_fold, np.float32)
        block_weights[:block_count] = splitter.compute_block_weights(block_count)
        has_later_rows = self.window.weights[(self.blocks > 0) & (self.blocks < block_count)].any()
        if variant.adds_offset and has_later_rows:
            block_weights[0] = 0  # its rows have no history, and so no offset
        rows = slice(np.searchsorted(self.blocks, len(block_weights)))
        weights = self.window.weights[rows] * block_weights[self.blocks[rows]]
        scores = np.tile(self.window.base_scores, (len(weights), 1))
        if variant.adds_offset:
            scores += self.offsets[rows]
        binned = self.binned._replace(by_row=self.binned.by_row[rows])
        labels, row_count = self.window.labels[rows], int(np.count_nonzero(weights))
        training_rows = TrainingRows(binned, labels, weights, scores, row_count)
        return Booster(training_rows, self.window.loss, params, seed, thread_count)
