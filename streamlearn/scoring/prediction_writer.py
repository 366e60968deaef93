"""The output of `predict` and `serve`: ids, predictions and feature attributions for each row."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.io.source import SourceLike
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import PredictOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.progress import Progress
from streamlearn.scoring.explanations import Explainer
from streamlearn.scoring.formats import ColumnGroup, CsvFormatter, JsonLinesFormatter
from streamlearn.scoring.scorer import ScoredBatch, Scorer, ScoringStats


class PredictionWriter:
    """Formats the predictions of `model` as CSV, or as JSON Lines with `options.json`."""

    def __init__(self, model: Scorer, options: PredictOptions) -> None:
        self.model, self.options = model, options
        self.id_columns = [name for name in options.id if name]
        self.output = model.task.formatter.create_output_format(options)
        self.formatter = JsonLinesFormatter() if options.json else CsvFormatter()
        self.explainer = Explainer.from_model(model) if options.explain else None
        attribution_count = min(options.explain or 0, len(model.schema.columns))
        self.attribution_columns = [
            (f"reason_{rank}", f"effect_{rank}") for rank in range(1, attribution_count + 1)
        ]
        self.columns = [
            *self.id_columns,
            *self.output.columns,
            *(name for pair in self.attribution_columns for name in pair),
        ]
        self.header = self.formatter.format_header(self.columns)

    def iter_chunks(
        self, source: SourceLike, stats: ScoringStats, progress: Progress
    ) -> Iterator[bytes | memoryview]:
        """Yield the output for each batch of `source`, and update `stats`.

        The header is part of the first chunk, so an input that is rejected produces no output.
        """
        header = self.header
        for chunk in self.model.score_source(
            source, self.options, self.format_batch, self.id_columns, stats, progress
        ):
            yield header + chunk if header else chunk
            header = b""

    def format_batch(self, batch: ScoredBatch) -> memoryview:
        """Return the output lines of `batch` in UTF-8. A skipped row has null predictions."""
        cells = batch.cells
        id_groups = [self._create_column(name, cells.get_column(name)) for name in self.id_columns]
        output_groups = [
            ColumnGroup(self.output.columns, self.output.format_values(batch.predictions))
        ]
        if self.explainer:
            output_groups += self._iter_attribution_columns(
                cells, self.explainer.explain(batch).effects
            )
        if cells.skipped_lines:
            output_groups = [_mask_skipped_rows(group, cells) for group in output_groups]
        return self.formatter.format_lines([*id_groups, *output_groups])

    def _iter_attribution_columns(self, cells: TextBatch, effects: Array) -> Iterator[ColumnGroup]:
        names = self.model.schema.names
        prefixes = pa.array([f"{name}=" for name in names])
        input_column_indices = cells.get_column_indices(names)
        top_columns = _find_top_columns(effects, len(self.attribution_columns))
        for (reason_name, effect_name), column_indices in zip(
            self.attribution_columns, top_columns, strict=True
        ):
            cell_indices = np.arange(len(cells)) * len(names) + column_indices
            values = cells.take_cells(input_column_indices, cell_indices)
            texts = pc.binary_join_element_wise(prefixes.take(column_indices), values, "")
            yield self._create_column(reason_name, texts)
            top_effects = effects.take(cell_indices) + np.float32(0)  # turns -0 into 0
            yield self._create_column(effect_name, pa.array(top_effects))

    def _create_column(self, name: str, values: pa.Array) -> ColumnGroup:
        """Repeat `values`, one for each input row, on each of that row's output lines."""
        if self.output.lines_per_row > 1:
            values = values.take(np.repeat(np.arange(len(values)), self.output.lines_per_row))
        return ColumnGroup([name], values)


def _find_top_columns(effects: Array, top_k: int) -> Array:
    """Return the column indices of each row's `top_k` largest absolute effects.

    `effects` is float32, shape (row_count, column_count). The result has shape (top_k, row_count).
    In a tie, the lower index comes first.
    """
    # Positive floats sort as their bits do, and one sort of integers is faster than an argsort.
    sort_keys = np.abs(effects).view(np.int32).astype(np.int64) << 16
    sort_keys = np.arange(effects.shape[1]) - sort_keys
    sort_keys.sort(axis=1)
    return np.ascontiguousarray(sort_keys[:, :top_k].T) & 0xFFFF


def _mask_skipped_rows(group: ColumnGroup, cells: TextBatch) -> ColumnGroup:
    is_valid = np.repeat(cells.get_valid_row_mask(), len(group.values) // len(cells))
    return group._replace(values=pc.if_else(is_valid, group.values, None))
