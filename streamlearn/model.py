"""The public `Model` class, and its conversion to and from a model file."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streamlearn import signatures
from streamlearn.errors import DriftWarning, UsageError
from streamlearn.io.source import SourceLike
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.registry import get_model_spec
from streamlearn.learners.tensors import State, copy_tensors
from streamlearn.options import (
    EvaluateOptions,
    InputOptions,
    InspectOptions,
    ModelOptions,
    PredictOptions,
)
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.files import FilePath
from streamlearn.runtime.jit import kernel
from streamlearn.runtime.progress import Progress
from streamlearn.schema.schema import Schema
from streamlearn.scoring.drift import format_drift
from streamlearn.scoring.explanations import Explainer, Explanation
from streamlearn.scoring.scorer import Result, ScoredBatch, Scorer
from streamlearn.signatures import add_method_options
from streamlearn.storage import model_file
from streamlearn.storage.records import from_json, to_json
from streamlearn.tasks.metrics import EvaluationResult
from streamlearn.tasks.registry import get_task_class

if TYPE_CHECKING:
    from streamlearn.learners.incremental import IncrementalLearner


class Model(Scorer):
    """A trained model, as returned by `fit`, `tune` and `load`. Picklable and thread-safe.

    Attributes:
        summary: The training summary: the dict of `fit --json`.

    Example:
        >>> model = streamlearn.fit("train.csv.gz", label="click")
        >>> loss = model.evaluate("later.csv.gz").log_loss
    """

    # Kept if training is expected to continue, as with `partial_fit`. It is never saved.
    learner: "IncrementalLearner | None" = None

    def __repr__(self) -> str:
        return f"<streamlearn.Model: {self.hyperparameters.model}, of {self.task.name!r}>"

    def __str__(self) -> str:
        """Return the training summary that `fit` prints."""
        from streamlearn.reports.summary import format_summary

        return "\n".join(format_summary(self.summary, self.task, []))

    def _repr_html_(self) -> str:
        """Return the training summary as HTML, for notebooks."""
        import html

        return f"<pre>{html.escape(str(self))}</pre>"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """Write the training summary to IPython's `printer`."""
        printer.text(str(self))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Stop the scoring process of a model of the vw engine."""
        self.predictor.close()

    @property
    def classes(self) -> list[str]:
        """The classes, in `predict`'s column order. If binary, the second class is positive."""
        return self.task.classes

    @add_method_options(signatures.PredictCall)
    def predict(self, source: SourceLike, **options: Any) -> Iterator[Any]:
        """Score rows, a batch at a time.

        Args:
            source: A path, an open file, a data frame, an iterable of dicts, or a list of these.
            **options: The reading options, such as `join=` and `threads=`. With `cluster=` and
                `output=DIRECTORY`, a file is written for each shard, and their paths are yielded.

        Yields:
            An array for each batch: the positive class's probability, or with more than two
            classes a column for each. A numeric label gives numbers in its own units, with a
            column for each quantile if there are several. A skipped row has NaN.

        Example:
            >>> batches = list(model.predict("test.csv.gz"))
        """
        if options.get("cluster") is not None:
            from streamlearn.scoring.shards import predict_shards

            output_directory, stats = options.pop("output", None), self.create_scoring_stats()
            predict_options = PredictOptions.parse(options)
            paths = predict_shards(self, source, output_directory, predict_options, stats)
            _warn_of_drift(stats.drift_detector.detect_drift(self.task), predict_options)
            return iter(paths)
        options.pop("cluster", None)
        return self._map_scored_batches(
            source, InputOptions.parse(options), self._postprocess_batch
        )

    @add_method_options(signatures.ReadCall)
    def predict_all(self, source: SourceLike, **options: Any) -> Array:
        """Score rows, as one array. It takes memory for each row, which `predict` does not.

        Args:
            source: As for `predict`.
            **options: The reading options, such as `join=` and `threads=`.

        Example:
            >>> frame["probability"] = model.predict_all(frame)
        """
        empty_predictions = self.task.formatter.decode_predictions(
            np.empty((0, self.task.loss.output_count), np.float32)
        )
        batches = self._map_scored_batches(
            source, InputOptions.parse(options), self._postprocess_batch
        )
        return np.concatenate([empty_predictions, *batches])

    @add_method_options(signatures.ReadCall)
    def explain(self, source: SourceLike, **options: Any) -> Explanation:
        """Compute each column's contribution to each row's prediction.

        Args:
            source: As for `predict`.
            **options: The reading options, such as `join=` and `threads=`.

        Returns:
            The model's `columns`, and for each row their `effects`, the `baselines` and the
            `outputs` that are explained. A skipped row's effects are NaN.

        Example:
            >>> explanation = model.explain(frame)
            >>> effects = pandas.DataFrame(explanation.effects, columns=explanation.columns)
        """
        explainer = Explainer.from_model(self)
        batches = list(
            self._map_scored_batches(source, InputOptions.parse(options), explainer.explain)
        )
        return Explanation.concat(self.schema.names, batches)

    def _postprocess_batch(self, batch: ScoredBatch) -> Array:
        return self.task.formatter.decode_predictions(batch.predictions)

    def _map_scored_batches(
        self,
        source: SourceLike,
        options: InputOptions,
        process_batch: Callable[[ScoredBatch], Result],
    ) -> Iterator[Result]:
        """Yield `process_batch(batch)` for each non-empty scored batch, then warn of any drift."""
        stats = self.create_scoring_stats()

        def process_non_empty(batch: ScoredBatch) -> Result | None:
            return process_batch(batch) if len(batch.cells) else None

        with closing(self.score_source(source, options, process_non_empty, stats=stats)) as results:
            yield from (result for result in results if result is not None)
        _warn_of_drift(stats.drift_detector.detect_drift(self.task), options)

    @add_method_options(signatures.RowCall)
    def predict_one(self, row: Mapping[str, Any], **options: Any) -> Any:
        """Score one row.

        Args:
            row: The row's values, by column name.
            **options: The reading options, such as `join=`.

        Returns:
            A float: the positive class's probability, or the predicted number. With more than two
            classes or several quantiles, a dict with an entry for each.

        Example:
            >>> probability = model.predict_one(row)
        """
        input_options = InputOptions.parse(options)
        if input_options.where is not None:
            raise UsageError("predict_one has no use for where.")
        batch = self.prepare_rows([row], self.get_row_pipeline(input_options), "the row")
        prediction = self.task.formatter.decode_predictions(self.predict_batch(batch))[0]
        if prediction.ndim == 0:
            return float(prediction)
        return dict(zip(self.task.formatter.output_names, prediction.tolist(), strict=True))

    @add_method_options(signatures.EvaluateCall)
    def evaluate(self, source: SourceLike, **options: Any) -> Any:
        """Measure the model on labelled rows.

        Args:
            source: As for `predict`.
            **options: Those of the `evaluate` command, such as `weight=` and `top=`.

        Returns:
            An object with the keys of `evaluate --json` as attributes.

        Example:
            >>> auc = model.evaluate("later.csv.gz").auc
        """
        evaluate_options = EvaluateOptions.parse(options)
        result = evaluate(self, source, evaluate_options, Progress())
        _warn_of_drift(result.drift, evaluate_options)
        return result

    @add_method_options(signatures.InspectCall)
    def inspect(self, source: SourceLike | None = None, **options: Any) -> dict[str, Any]:
        """Return the hyperparameters, the column importances and the top features.

        Args:
            source: Optional input rows, used to resolve the names of rare features.
            **options: `top=`, the number of features, and the reading options.

        Returns:
            The dict of `inspect --json`.

        Example:
            >>> columns = model.inspect()["columns"]
        """
        from streamlearn.reports.inspection import inspect_model

        return inspect_model(self, source, InspectOptions.parse(options))

    def save(self, path: FilePath) -> None:
        """Write the model to one file, atomically.

        Args:
            path: The file to write or replace.

        Example:
            >>> model.save("click.model")
        """
        model_file.write_model_file(path, self._create_metadata(), self.predictor.get_tensors())

    def _create_metadata(self) -> dict[str, Any]:
        return {
            "schema": to_json(self.schema),
            "task": self.task.kind,
            "labels": to_json(self.task),
            "settings": to_json(self.hyperparameters),
            "summary": self.summary,
            "insights": self.diagnostics,
        }

    def __getstate__(self) -> tuple[dict[str, Any], State]:
        return model_file.create_pickle_state(self._create_metadata(), self.predictor.get_tensors())

    def __setstate__(self, state: tuple[dict[str, Any], State]) -> None:
        self.__dict__.update(
            _restore_model(*model_file.read_pickle_state(state), engine=None).__dict__
        )


def get_training_state(model: Model) -> State:
    """Return a copy of the state from which `from_model=` continues training."""
    if model.learner:
        # `with_schema` has updated the predictor's trend, but not the learner's.
        return model.learner.get_state() | model.predictor.get_routing_tensors()
    return copy_tensors(model.predictor.get_tensors())


def evaluate(
    model: Scorer, source: SourceLike, options: EvaluateOptions, progress: Progress
) -> EvaluationResult:
    from streamlearn.scoring.evaluation import Evaluator

    if options.cluster is None:
        return Evaluator(model, options).evaluate_source(model, source, progress).compute_result()
    from streamlearn.scoring.shards import evaluate_shards

    return evaluate_shards(model, source, options).compute_result()


def _warn_of_drift(findings: list[dict[str, Any]], options: InputOptions) -> None:
    """Issue a DriftWarning for `findings`, attributed to the caller outside this package."""
    if findings and not options.quiet:
        frame, stack_level = sys._getframe(), 1
        while frame.f_back and frame.f_globals["__name__"].startswith("streamlearn."):
            frame, stack_level = frame.f_back, stack_level + 1
        warnings.warn(" ".join(format_drift(findings)), DriftWarning, stacklevel=stack_level)


def load(path: FilePath, engine: str | None = None) -> Model:
    """Open a saved model. This runs no code from the file, and opens no other file.

    Args:
        path: A file that `fit`, `tune` or `Model.save` wrote, in this release or an earlier one.
        engine: "numba" or "numpy", either of which can run a linear model trained by the other.

    Raises:
        ModelError: If the file is missing, damaged or of a newer format.

    Example:
        >>> model = streamlearn.load("click.model")
    """
    engine = ModelOptions.parse({"engine": engine}).engine
    metadata, tensors = model_file.read_model_file(path)
    try:
        return _restore_model(metadata, tensors, engine)
    except UsageError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        raise model_file.create_damaged_model_error(path, error) from None


def _restore_model(metadata: dict[str, Any], tensors: State, engine: str | None) -> Model:
    """Build and validate a model from a file's contents. `engine` overrides the stored one."""
    schema = from_json(Schema, metadata["schema"])
    task = from_json(get_task_class(metadata["task"]), metadata["labels"])
    hyperparameters = from_json(Hyperparameters, metadata["settings"])
    for component in (schema, task, hyperparameters):
        component.validate()
    spec = get_model_spec(hyperparameters)
    if ("key" in spec.options) != bool(schema.keys):
        raise ValueError("its keys do not suit its model")
    if engine and engine not in spec.engines:
        raise UsageError(f"this model can only be run by the {hyperparameters.engine} engine.")
    if not engine and "numpy" in spec.engines and hyperparameters.engine != "numpy":
        engine = "numba" if kernel.is_available() else "numpy"
    hyperparameters = replace(hyperparameters, engine=engine or hyperparameters.engine)
    predictor = spec.load_predictor(LearnerConfig(hyperparameters, schema, task.loss, tensors))
    return Model(
        schema, task, hyperparameters, predictor, metadata["summary"], metadata["insights"]
    )
