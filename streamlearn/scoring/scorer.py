"""The scoring path from rows to predictions, shared by `predict`, `evaluate` and `serve`."""

import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from streamlearn.dataset.reader import BatchEncoder, LabelledBatch, RowReader
from streamlearn.io.arrow.tables import convert_dicts
from streamlearn.io.source import LazyBatch, SourceLike
from streamlearn.io.text.batch import InputContext, TextBatch
from streamlearn.learners.base import Predictor
from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.registry import get_model_spec
from streamlearn.learners.spec import LearnerSpec
from streamlearn.options import InputOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.engine import select_engine
from streamlearn.runtime.progress import Progress
from streamlearn.schema.encode import FeatureEncoder
from streamlearn.schema.inference_sample import ONE_BATCH
from streamlearn.schema.row_counts import RowCounts
from streamlearn.schema.schema import Schema
from streamlearn.scoring.drift import DriftDetector
from streamlearn.tasks.task import Task
from streamlearn.transforms.pipeline import Pipeline

Result = TypeVar("Result")
MAX_BATCH_PREDICTIONS = 1 << 20


class ScoredBatch(NamedTuple):
    cells: TextBatch
    features: Any  # `Features`, or another engine's rows: the output of the model's encoder
    predictions: Array  # (row_count, output_count), before postprocessing. NaN for a skipped row

    def take(self, rows: Array | slice) -> "ScoredBatch":
        return ScoredBatch(self.cells.take(rows), self.features.take(rows), self.predictions[rows])


class ScoringStats(NamedTuple):
    """The statistics of an input that accumulate while it is scored."""

    row_counts: RowCounts
    drift_detector: DriftDetector

    def merge(self, other: Self) -> None:
        self.row_counts.merge(other.row_counts)
        self.drift_detector.merge(other.drift_detector)


@dataclass(eq=False, repr=False)
class Scorer:
    """A trained model's state and its scoring methods, which are thread-safe."""

    schema: Schema
    task: Task
    hyperparameters: Hyperparameters
    predictor: Predictor
    summary: dict[str, Any] = field(default_factory=dict)  # the dict of `fit --json`
    diagnostics: dict[str, Any] = field(default_factory=dict)  # from a training sample

    def __post_init__(self) -> None:
        self.encoder: BatchEncoder = self.spec.create_encoder(self.schema)
        self._row_pipelines: dict[InputOptions, Pipeline] = {}
        self._pipeline_lock = threading.Lock()

    @property
    def spec(self) -> LearnerSpec:
        return get_model_spec(self.hyperparameters)

    @property
    def has_layout(self) -> bool:
        """Whether the encoder returns `Features` that follow `schema.layout`."""
        return isinstance(self.encoder, FeatureEncoder)

    def score_batch(self, cells: TextBatch) -> ScoredBatch:
        features = self.encoder.encode(cells)
        predictions = self.task.calibrator.adjust_predictions(self.predictor.predict(features))
        if cells.skipped_lines:
            predictions[~cells.get_valid_row_mask()] = np.nan
        return ScoredBatch(cells, features, predictions)

    def predict_batch(self, cells: TextBatch) -> Array:
        """Return `ScoredBatch.predictions` for `cells`."""
        return self.score_batch(cells).predictions

    def get_row_pipeline(self, options: InputOptions) -> Pipeline:
        """Return a cached pipeline for `options`, for callers that score one row at a time."""
        with self._pipeline_lock:
            if options not in self._row_pipelines:
                self._row_pipelines[options] = self.create_pipeline(options)
            return self._row_pipelines[options]

    def prepare_rows(
        self, rows: Sequence[Mapping[str, Any]], pipeline: Pipeline, input_name: str
    ) -> TextBatch:
        """Convert `rows` to a batch of the model's columns. Errors call the input `input_name`."""
        keys = list(dict.fromkeys(key for row in rows for key in row.keys()))  # noqa: SIM118
        select_engine(self.hyperparameters.engine)
        input_context = InputContext(input_name, location_unit="row")
        batches = iter([LazyBatch.from_batch(convert_dicts(rows, keys, 1, input_context))])
        with self._pipeline_lock:
            transformed_batch = next(pipeline.transform_batches(batches))
        return transformed_batch.parse()

    def create_scoring_stats(self) -> ScoringStats:
        return ScoringStats(
            RowCounts(), DriftDetector(self.schema, self.diagnostics.get("drift"), self.has_layout)
        )

    def score_source(
        self,
        source: SourceLike,
        options: InputOptions,
        transform: Callable[[ScoredBatch], Result],
        extra_columns: Sequence[str] = (),
        stats: ScoringStats | None = None,
        progress: Progress | None = None,
    ) -> Generator[Result, None, None]:
        """Yield `transform(batch)` for each scored batch of `source`, in order, and update `stats`.

        `transform` runs on worker threads. The batch's cells also have the `extra_columns`.
        """
        row_counts = stats.row_counts if stats else RowCounts()
        reader = RowReader(
            None, options.threads, expected_schema=self.schema, row_counts=row_counts
        )

        def process_batch(cells: TextBatch) -> tuple[ScoredBatch, Result]:
            return (scored_batch := self.score_batch(cells)), transform(scored_batch)

        batches = self.read_batches(source, options, reader, process_batch, extra_columns, progress)
        with closing(batches):
            for scored_batch, result in (batch.result for batch in batches):
                if stats:
                    stats.drift_detector.add(*scored_batch)
                yield result

    def read_batches(
        self,
        source: SourceLike,
        options: InputOptions,
        reader: RowReader,
        process_batch: Callable[[TextBatch], Any],
        extra_columns: Sequence[str] = (),
        progress: Progress | None = None,
    ) -> Generator[LabelledBatch, None, None]:
        """Yield `reader`'s batches of `source`, with the model's columns and `extra_columns`.

        Each batch's `result` is `process_batch(cells)`, which runs on a worker thread.
        """
        progress, pipeline = progress or Progress(), self.create_pipeline(options, extra_columns)
        with progress.track_reading() as monitor:
            batches = pipeline.open(source, monitor, max_sample_row_count=ONE_BATCH)
            batches = split_batches(batches, self.task.loss.output_count)
            with closing(reader.read(batches, process_batch)) as results:
                for batch in results:
                    progress.advance(len(batch.cells))
                    yield batch
        pipeline.check_joins()

    def create_pipeline(self, options: InputOptions, extra_columns: Sequence[str] = ()) -> Pipeline:
        required_columns = [*self.schema.names, *extra_columns]
        select_engine(self.hyperparameters.engine)
        return Pipeline(options, self.schema, required_columns)


def split_batches(batches: Iterator[LazyBatch], output_count: int) -> Iterator[LazyBatch]:
    """Yield slices of `batches`, to bound the prediction count, row_count * `output_count`."""
    if output_count == 1:
        yield from batches
        return
    max_row_count = MAX_BATCH_PREDICTIONS // output_count
    for batch in batches:
        cells = batch.parse()
        for start in range(0, max(len(cells), 1), max_row_count):
            chunk = cells.take(slice(start, start + max_row_count))
            chunk.is_first_batch &= start == 0
            yield LazyBatch.from_batch(chunk)
