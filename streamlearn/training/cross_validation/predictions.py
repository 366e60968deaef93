"""Out-of-fold predictions: stored on disk fold by fold, then merged into the input's order."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa

from streamlearn.io.source import SourceLike, map_batches
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import PredictOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.progress import Progress
from streamlearn.runtime.temporary_files import discard_file, report_full_disk
from streamlearn.schema.inference_sample import ONE_BATCH
from streamlearn.scoring.formats import ColumnGroup, CsvFormatter
from streamlearn.scoring.scorer import split_batches
from streamlearn.tasks.output import OutputFormat
from streamlearn.tasks.task import Task
from streamlearn.training.cross_validation.row_keys import PartitionCounter
from streamlearn.training.cross_validation.scan import ScanResult
from streamlearn.transforms.pipeline import Pipeline

FOLD_COLUMN = "fold"


class PredictionSpool:
    """The predictions of each fold's validation rows, in input order, in one temporary file."""

    def __init__(self, directory: str, output_count: int) -> None:
        self.directory, self.output_count = directory, output_count
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._read_offsets: list[int] = []  # by fold, in bytes
        self._formats: list[OutputFormat] = []  # by fold, since each has its own label scale

    def close(self) -> None:
        discard_file(self._file)

    def start_fold(self, task: Task) -> None:
        """Start storing the predictions of the next fold, whose model has `task`."""
        self._read_offsets.append(self._file.tell())
        self._formats.append(task.formatter.create_output_format(PredictOptions()))

    def add(self, predictions: Array) -> None:
        with report_full_disk("store the predictions", self.directory):
            self._file.write(predictions.astype(np.float32, copy=False).tobytes())
            self._file.flush()

    def read_values(self, fold_index: int, row_count: int) -> pa.Array:
        """Return the next `row_count` rows of a fold, row-major, as `predict` would write them."""
        predictions = np.empty(row_count * self.output_count, np.float32)
        self._file.seek(self._read_offsets[fold_index])
        self._read_offsets[fold_index] += self._file.readinto(predictions.view(np.uint8).data)
        output_format = self._formats[fold_index]
        return output_format.format_values(predictions.reshape(row_count, self.output_count))


def iter_output_chunks(
    source: SourceLike,
    scan: ScanResult,
    spool: PredictionSpool,
    options: PredictOptions,
    progress: Progress,
) -> Iterator[bytes | memoryview]:
    """Yield a CSV with the `options.id` columns, the prediction and the fold of each input row."""
    id_names, formatter = [name for name in options.id if name], CsvFormatter()
    prediction_names = scan.task.formatter.create_output_format(options).columns
    fold_name = FOLD_COLUMN
    while fold_name in (*id_names, *prediction_names):
        fold_name = f"cv_{fold_name}"
    yield formatter.format_header([*id_names, *prediction_names, fold_name])

    def read_ids(cells: TextBatch) -> tuple[TextBatch, list[ColumnGroup]]:
        return cells, [ColumnGroup([name], cells.get_column(name)) for name in id_names]

    pipeline = Pipeline(options, scan.schema, [*scan.schema.names, *id_names])
    partitions = PartitionCounter()
    with progress.track_reading() as monitor:
        batches = split_batches(pipeline.open(source, monitor, ONE_BATCH), spool.output_count)
        with closing(map_batches(read_ids, batches, options.threads)) as results:
            for cells, id_groups in results:
                keys = scan.keys.read(partitions.get_index(cells), cells.line_numbers)
                if len(cells):
                    masks = [fold.is_validation(keys) for fold in scan.folds]
                    values, fold_numbers = _merge_folds(spool, masks)
                    prediction_group = ColumnGroup(prediction_names, values)
                    fold_group = ColumnGroup([fold_name], fold_numbers)
                    yield formatter.format_lines([*id_groups, prediction_group, fold_group])
                progress.advance(len(cells))


def _merge_folds(spool: PredictionSpool, masks: Sequence[Array]) -> tuple[pa.Array, pa.Array]:
    """Return a batch's predictions and fold numbers, from each fold's mask of validation rows.

    Both are null for a row that is in no mask.
    """
    fold_numbers, positions = np.zeros((2, len(masks[0])), np.int64)
    chunks, total_count = [], 0
    for fold_index, mask in enumerate(masks):
        row_count = int(np.count_nonzero(mask))
        chunks.append(spool.read_values(fold_index, row_count))
        fold_numbers[mask] = fold_index + 1
        positions[mask] = np.arange(total_count, total_count + row_count)
        total_count += row_count
    is_null, output_count = fold_numbers == 0, spool.output_count
    indices = (positions[:, None] * output_count + np.arange(output_count)).ravel()
    values = pa.concat_arrays(chunks).take(pa.array(indices, mask=is_null.repeat(output_count)))
    return values, pa.array(fold_numbers, mask=is_null)
