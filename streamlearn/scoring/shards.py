"""`predict --cluster` and `evaluate --cluster`: one task for each shard."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from streamlearn.errors import UsageError
from streamlearn.io.source import Shard, SourceLike, list_shard_paths, resolve_shards
from streamlearn.options import EvaluateOptions, InputOptions, PredictOptions
from streamlearn.runtime.dask_executor import connect_executor, create_worker_options
from streamlearn.runtime.executor import Executor
from streamlearn.runtime.files import FilePath, write_chunks
from streamlearn.runtime.progress import Progress
from streamlearn.scoring.evaluation import Evaluator
from streamlearn.scoring.output_directory import OutputDirectory
from streamlearn.scoring.prediction_writer import PredictionWriter
from streamlearn.scoring.scorer import Scorer, ScoringStats

if TYPE_CHECKING:
    from distributed import Client

EXTENSION_PATTERN = re.compile(
    r"(?i)(\.(csv|tsv|txt|parquet|jsonl|ndjson))?(\.(gz|bz2|xz|zst|zip))?$"
)


def evaluate_shards(model: Scorer, source: SourceLike, options: EvaluateOptions) -> Evaluator:
    evaluator, paths = Evaluator(model, options), list_shard_paths(source)
    worker_options = create_worker_options(options)
    with _connect_and_broadcast(model, options.cluster) as (executor, model_handle):
        shards = _resolve_on_worker(executor, model_handle, worker_options, paths)
        tasks = [(model_handle, worker_options, shard) for shard in shards]
        for shard_evaluator in executor.map_partitions(_evaluate_shard, tasks):
            evaluator.merge(shard_evaluator)
    return evaluator


def predict_shards(
    model: Scorer,
    source: SourceLike,
    output_directory: FilePath | None,
    options: PredictOptions,
    stats: ScoringStats,
) -> list[str]:
    """Write `NAME.csv` or `NAME.jsonl` in `output_directory` for each shard; return the paths."""
    if output_directory is None or output_directory == "-" or os.path.isfile(output_directory):
        raise UsageError(
            "with --cluster, -o names a directory, which gets one file for each shard."
        )
    paths, worker_options = list_shard_paths(source), create_worker_options(options)
    stems = [EXTENSION_PATTERN.sub("", os.path.basename(path), count=1) for path in paths]
    if len(set(map(str.casefold, stems))) < len(stems):  # day=1/part.csv, day=2/part.csv
        stems = [f"{index:05}-{stem}" for index, stem in enumerate(stems)]
    extension = PredictionWriter(model, options).formatter.extension
    directory = OutputDirectory(
        os.path.abspath(output_directory),
        file_names=tuple(f"{stem}.{extension}" for stem in stems),
        input_paths=(*paths, *worker_options.joined_files),
    )
    with _connect_and_broadcast(model, options.cluster) as (executor, model_handle):
        shards = _resolve_on_worker(executor, model_handle, worker_options, paths)
        # Run on a worker, since the client may not have access to `output_directory`.
        list(executor.map_partitions(directory.prepare, [()]))
        try:
            pairs = zip(shards, directory.list_staged_paths(), strict=True)
            tasks = [(model_handle, worker_options, *pair) for pair in pairs]
            for shard_stats in executor.map_partitions(_predict_shard, tasks):
                stats.merge(shard_stats)
            list(executor.map_partitions(directory.commit, [()]))
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                if executor.count_workers():
                    list(executor.map_partitions(directory.discard, [()]))
            raise
    return directory.list_output_paths()


@contextmanager
def _connect_and_broadcast(
    model: Scorer, cluster: "str | Client"
) -> Iterator[tuple[Executor, object]]:
    """Yield an executor for `cluster`, and the handle of `model` on its workers."""
    if not model.spec.runs_in_process:
        raise UsageError("--cluster does not run models of the vw engine.")
    with connect_executor(cluster) as executor:
        yield executor, executor.broadcast(model)


def _resolve_on_worker(
    executor: Executor, model_handle: object, options: InputOptions, paths: list[str]
) -> list[Shard]:
    (shards,) = executor.map_partitions(_resolve_shards, [(model_handle, options, paths)])
    return shards


def _resolve_shards(model: Scorer, options: InputOptions, paths: list[str]) -> list[Shard]:
    return resolve_shards(paths, options, model.create_pipeline(options).input_columns)


def _evaluate_shard(model: Scorer, options: EvaluateOptions, shard: Shard) -> Evaluator:
    return Evaluator(model, options).evaluate_source(model, shard, Progress())


def _predict_shard(
    model: Scorer, options: PredictOptions, shard: Shard, output_path: str
) -> ScoringStats:
    stats = model.create_scoring_stats()
    write_chunks(
        output_path, PredictionWriter(model, options).iter_chunks(shard, stats, Progress())
    )
    return stats
