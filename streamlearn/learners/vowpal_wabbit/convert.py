"""`convert`: a table as Vowpal Wabbit text."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa

from streamlearn.dataset.reader import RowReader
from streamlearn.errors import UsageError, quote
from streamlearn.io.source import SourceLike, list_inputs
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.names import fold_name
from streamlearn.learners.vowpal_wabbit.label_formats import create_label_format
from streamlearn.learners.vowpal_wabbit.text import LineEncoder
from streamlearn.options import ConvertOptions
from streamlearn.runtime.engine import select_engine
from streamlearn.runtime.files import FilePath, check_output, write_chunks
from streamlearn.runtime.progress import Progress
from streamlearn.schema.row_counts import RowCounts, format_skipped_rows
from streamlearn.signatures import ConvertCall, add_function_options
from streamlearn.tasks.registry import infer_task
from streamlearn.tasks.task import Task
from streamlearn.transforms.open_table import OpenedTable, open_table


@dataclass
class Conversion:
    classes: list[str]  # empty for a numeric label
    command: str  # the `vw` command that trains on the output, or scores it
    has_labels: bool
    missing_label_column: str | None = None
    row_counts: RowCounts = field(default_factory=RowCounts)
    label_descriptions: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return self.row_counts.read_count - self.row_counts.skipped_count

    def describe(self) -> list[str]:
        lines = [
            f"Wrote {self.rows:,} rows.",
            *format_skipped_rows(self.row_counts.skipped_count, self.row_counts.skip_messages),
        ]
        if self.missing_label_column:
            lines.append(
                f"There is no column {quote(self.missing_label_column)}, so the rows have no "
                "labels."
            )
        if self.row_counts.unlabelled_count and self.has_labels:
            lines.append(
                f"{self.row_counts.unlabelled_count:,} have no label, and will only be scored."
            )
        lines += self.label_descriptions
        return [*lines, "To train on them:" if self.has_labels else "To score them:", self.command]


@add_function_options(ConvertCall)
def convert(source: SourceLike, output: FilePath, **options: Any) -> Conversion:
    """Write a table as Vowpal Wabbit text.

    Args:
        source: As for `fit`.
        output: The file to write; gzipped if it ends in .gz.
        **options: Those of the `convert` command.

    Returns:
        An object with the `rows` written, the `classes`, and the `vw` `command` to run.

    Example:
        >>> command = streamlearn.convert("train.csv.gz", "train.vw", label="click").command
    """
    return run_conversion(source, ConvertOptions.parse(options), output, Progress())


def run_conversion(
    source: SourceLike, options: ConvertOptions, output: FilePath | None, progress: Progress
) -> Conversion:
    check_output(output or "-", [*list_inputs(source), *options.joined_files])

    def adapt_options(first_batch: TextBatch) -> ConvertOptions:
        """Return `options` without the label and weight columns that a file to score lacks.

        A column name close to `options.label` is treated as a typo, so `options` is unchanged.
        """
        names = [fold_name(name) for name in first_batch.names]
        if options.label is None or get_close_matches(fold_name(options.label), names, cutoff=0.8):
            return options
        return replace(
            options,
            label=None,
            weight=options.weight if first_batch.has_column(options.weight or "") else None,
        )

    select_engine("numba")
    with progress.track_reading() as monitor:
        table = open_table(
            source,
            options,
            monitor,
            tag=options.id,
            keep_identifiers=True,
            adapt_options=adapt_options,
        )
        task = _fit_task(table, options) if table.roles.label else None
        encoder = LineEncoder(table.schema, options.raw_numbers)
        reader = RowReader(task, options.threads, table.roles.weight)
        write_chunks(output, _iter_text_chunks(table, encoder, reader, options.id, progress))
    command = _format_command(output, task, options.bits, encoder.layout.flags)
    if task:
        label_descriptions = create_label_format(task.loss).describe_labels(task.classes)
        return Conversion(task.classes, command, True, None, reader.row_counts, label_descriptions)
    return Conversion([], command, False, options.label, reader.row_counts)


def _fit_task(table: OpenedTable, options: ConvertOptions) -> Task:
    task = infer_task(options, str(table.roles.label), table.sample.batches, table.schema)
    for cells in table.sample.batches:
        task.label_encoder.encode(cells)
    task.label_encoder.finalize_encoding(options, is_partial_sample=True)
    task.label_encoder.check_portable()
    if len(create_label_format(task.loss).split_loss()) > 1:
        raise UsageError("Vowpal Wabbit fits one quantile per model. Give --loss just one.")
    return task


def _iter_text_chunks(
    table: OpenedTable, encoder: LineEncoder, reader: RowReader, tag: str | None, progress: Progress
) -> Iterator[memoryview]:
    for batch in reader.read(table.sample.replay(), encoder.encode):
        cells = batch.cells
        valid_rows = (
            np.flatnonzero(cells.get_valid_row_mask()) if cells.skipped_lines else slice(None)
        )
        lines = batch.result.take(valid_rows)
        labels, weights = pa.repeat("", lines.row_count), None
        if reader.task:
            labels = create_label_format(reader.task.loss).format_labels(
                reader.task.label_encoder.encode_vw_labels(cells, batch.labels)[valid_rows]
            )
            weights = batch.weights[valid_rows] if reader.weight_column else None
        progress.advance(len(cells))
        yield lines.format_with_labels(
            labels, weights, cells.take(valid_rows).get_column(tag) if tag else None
        )
    table.pipeline.check_joins()


def _format_command(
    output: FilePath | None, task: Task | None, bits: int | None, flags: list[str]
) -> str:
    path = "/dev/stdin" if output in (None, "-") else os.fspath(output or "")
    arguments = ["vw", "-d", path]
    if path.lower().endswith(".gz"):
        arguments.append("--compressed")
    if not task:
        return shlex.join([*arguments, "-t", "-i", "model.vw", "-p", "predictions.txt"])
    arguments += [*create_label_format(task.loss).suggested_flags, "-b", str(bits or 22), *flags]
    return shlex.join([*arguments, "-f", "model.vw"])
