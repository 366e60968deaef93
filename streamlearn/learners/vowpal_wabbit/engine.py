"""`--engine vw`: a learner that streams lines to a Vowpal Wabbit process."""

import shlex
from collections import deque

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.errors import UsageError
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.history import ProgressiveValidator
from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.incremental import IncrementalLearner
from streamlearn.learners.tensors import State, validate_array
from streamlearn.learners.vowpal_wabbit.label_formats import create_label_format
from streamlearn.learners.vowpal_wabbit.namespaces import assign_namespaces
from streamlearn.learners.vowpal_wabbit.predictor import (
    ProcessOwner,
    VowpalWabbitPredictor,
    list_request_slices,
    request_predictions,
)
from streamlearn.learners.vowpal_wabbit.process import VowpalWabbitProcess
from streamlearn.runtime import tables
from streamlearn.runtime.context import TrainingContext

# Writing its predictions slows Vowpal Wabbit several times over, so only the last are requested.
VALIDATION_ROW_COUNT = 20_000
# The flags that --vw-args may not contain, by the streamlearn feature that replaces them.
RESERVED_FLAGS = {
    "the input": "-d --data --compressed --daemon --no_stdin",
    "--passes": "--passes -c --cache --cache_file -k --kill_cache",
    "-b": "-b --bit_precision",
    "-o": "-f --final_regressor -i --initial_regressor --predict_only_model",
    "predict": "-p --predictions -t --testonly --link --binary --loss_function",
    "--classes": "--oaa --probabilities",
    "--quiet": "--quiet",
}


class VowpalWabbitLearner(IncrementalLearner, ProcessOwner):
    max_validation_fold_count = 1  # each fold starts several processes

    def __init__(self, config: LearnerConfig) -> None:
        IncrementalLearner.__init__(self, config)
        ProcessOwner.__init__(self)
        hyperparameters = config.hyperparameters
        self.label_format = create_label_format(config.loss)
        namespace_flags = assign_namespaces(config.schema).flags
        self.structure_flags = [
            "-b",
            str(hyperparameters.bits),
            *namespace_flags,
            *self.label_format.stored_flags,
        ]
        self.training_flags = [
            *_list_optimizer_flags(hyperparameters),
            *_parse_user_flags(hyperparameters.vw_args or ""),
        ]
        self.model: bytes | None = None  # as of the last time that the process ended
        self._pending_batches: deque[Batch] = deque()  # the last rows, for the validator
        self._predictor: VowpalWabbitPredictor | None = None

    def _start_process(self, writes_predictions: bool) -> VowpalWabbitProcess:
        self.close()
        tables.check_available_memory(16 << self.config.hyperparameters.bits)
        structure_flags = [] if self.model else self.structure_flags
        arguments = [*self.label_format.required_flags, *self.training_flags, *structure_flags]
        self.process = VowpalWabbitProcess(
            arguments, self.model, saves_model=True, writes_predictions=writes_predictions
        )
        return self.process

    def _finish_process(self) -> None:
        if self.process:
            self.model, self.process = self.process.finish_training(), None

    def _format_batch(self, batch: Batch) -> memoryview:
        weights = batch.weights if self.config.schema.weight is not None else None
        labels = self.label_format.format_labels(self.label_format.clip_labels(batch.labels))
        return batch.features.format_with_labels(labels, weights)

    def _update(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None
    ) -> None:
        pending_batches = self._pending_batches
        pending_batches.append(batch)
        excess_row_count = sum(map(len, pending_batches)) - (
            VALIDATION_ROW_COUNT if validator else 0
        )
        while excess_row_count > 0:
            oldest_batch = pending_batches.popleft()
            if len(oldest_batch) > excess_row_count:
                pending_batches.appendleft(oldest_batch.take(slice(excess_row_count, None)))
                oldest_batch = oldest_batch.take(slice(excess_row_count))
            process = self.process or self._start_process(writes_predictions=False)
            process.send_lines(self._format_batch(oldest_batch), len(oldest_batch))
            excess_row_count -= len(oldest_batch)
            self.row_count += len(oldest_batch)

    def flush(
        self, context: TrainingContext, validator: ProgressiveValidator | None = None
    ) -> None:
        if validator and sum(map(len, self._pending_batches)):
            self._finish_process()
            batch = Batch.concat(self._pending_batches)
            process = self._start_process(writes_predictions=True)
            for rows in list_request_slices(process, len(batch), self.loss):
                request = batch.take(rows)
                text = self._format_batch(request)
                predictions = request_predictions(process, text, len(request), self.loss)
                validator.record(predictions, request.labels, request.weights)
            self.row_count += len(batch)
            self._finish_process()
        self._pending_batches.clear()

    def get_predictor(self) -> VowpalWabbitPredictor:
        self._finish_process()
        if not self._predictor:
            bits = self.config.hyperparameters.bits
            self._predictor = VowpalWabbitPredictor(self.model, self.loss, bits)
        return self._predictor

    def load_state(self, state: State) -> None:
        self.close()
        if not (model := validate_array(state, "vw", np.uint8, (None,)).tobytes()):
            raise ValueError("the tensor vw is empty; expected a Vowpal Wabbit model")
        self.model = model

    def close(self) -> None:
        self.close_process()
        if self._predictor:
            self._predictor.close()
        self._predictor = None


def _list_optimizer_flags(hyperparameters: Hyperparameters) -> list[str]:
    optimizer_flags = {
        None: [],
        "ftrl": ["--ftrl", "--ftrl_beta", "1"],
        # Without --invariant, one large feature value can make these two diverge.
        "sgd": ["--sgd", "--invariant", "--normalized", "--power_t", "0.25"],
        "adagrad": ["--adaptive", "--invariant"],
    }[hyperparameters.optimizer]
    rate_flag = "--ftrl_alpha" if hyperparameters.optimizer == "ftrl" else "-l"
    values_by_flag = {
        rate_flag: hyperparameters.learning_rate,
        "--l1": hyperparameters.l1,
        "--l2": hyperparameters.l2,
    }
    return optimizer_flags + [
        argument
        for flag, value in values_by_flag.items()
        if value
        for argument in (flag, str(value))
    ]


def _parse_user_flags(vw_args: str) -> list[str]:
    arguments = shlex.split(vw_args)
    for argument in arguments:
        flag = argument.partition("=")[0] if argument.startswith("--") else argument[:2]
        for replacement, reserved_flags in RESERVED_FLAGS.items():
            if flag in reserved_flags.split():
                raise UsageError(f"--vw-args: streamlearn sets {flag} itself; see {replacement}.")
    return arguments
