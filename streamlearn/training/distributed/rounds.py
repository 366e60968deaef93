"""Training rounds: workers start from the same parameters, and the driver merges their updates.

Rounds start short, while the weights change quickly, and grow geometrically, so the round count and
the merge cost are logarithmic in the row count.
"""

import itertools
import time
from dataclasses import dataclass, field

import numpy as np

from streamlearn.dataset.label_order import LabelOrder
from streamlearn.errors import DataError
from streamlearn.learners.history import TrainingHistory
from streamlearn.learners.mergeable import MergeableLearner, SparseUpdate, UpdateMerger
from streamlearn.options import FitOptions
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.executor import Executor, WorkerLostError
from streamlearn.schema.row_counts import RowCounts
from streamlearn.training.distributed import worker_tasks
from streamlearn.training.distributed.worker_tasks import ShardQueue, WorkerConfig, WorkerResult
from streamlearn.transforms.join import create_no_match_error, parse_join_spec

FIRST_ROUND_ROW_COUNT, ROUND_GROWTH_FACTOR = 10_000, 4  # for each worker
FAST_GROWTH_ROW_COUNT = 1_000_000  # larger rounds update most slots, by small steps
MAX_ROUND_ATTEMPT_COUNT = 3


def check_label_order(is_sorted: bool, options: FitOptions) -> None:
    if is_sorted and options.shuffle == "auto":
        raise DataError(
            "the shards are sorted or grouped by label, which ruins training in order.\n"
            "Assign the rows to shards at random, or train on one machine, which shuffles them."
        )


@dataclass
class _RoundState:
    """The worker results of one round. The learner is updated only when all have arrived."""

    merger: UpdateMerger
    results: list[WorkerResult] = field(default_factory=list)
    start_time: float = field(default_factory=time.perf_counter)
    received_bytes: int = 0
    merge_seconds: float = 0.0

    def add_result(self, output: tuple[WorkerResult, SparseUpdate]) -> "_RoundState":
        (result, update), start_time = output, time.perf_counter()
        self.merger.add(update)
        self.merge_seconds += time.perf_counter() - start_time
        self.received_bytes += update.nbytes
        self.results.append(result)
        return self


class RoundCoordinator:
    def __init__(
        self,
        executor: Executor,
        config: WorkerConfig,
        learner: MergeableLearner,
        context: TrainingContext,
    ) -> None:
        self.executor, self.config, self.learner, self.context = executor, config, learner, context
        self.history = TrainingHistory(config.task.evaluator.create_metrics)
        self.row_counts, self.label_order = RowCounts(), LabelOrder()
        self.log: list[dict[str, float]] = []  # the summary's `rounds`
        self._join_counts = np.zeros((len(config.options.join), 2), np.int64)
        self._round_row_count = FIRST_ROUND_ROW_COUNT
        self._broadcast_parameters()

    def _broadcast_parameters(self) -> None:
        """Reset `_changes`, the updates that workers apply in order, to the full parameters."""
        self._changes = [self.executor.broadcast(self.learner.get_parameters())]

    def train_epoch(self, queues: list[ShardQueue], epoch: int) -> None:
        history, progress = self.history, self.context.progress
        if epoch:
            self.learner.start_replay()
            self.config.is_replaying = True
        progress.start_stage(f"pass {epoch + 1}", history.row_count or None)
        while (
            queues := [queue for queue in queues if queue.shards]
        ) and not self.context.should_stop():
            results = self._train_round(queues)
            if epoch == 0:
                for result in results:
                    self._add_statistics(result)
            queues = [result.remaining_queue for result in results]
            is_small_round = self._round_row_count < FAST_GROWTH_ROW_COUNT
            self._round_row_count *= ROUND_GROWTH_FACTOR ** (1 if is_small_round else 2)
            history.epoch_count = epoch + 1
            history.record_curve_point()
            progress.advance(sum(result.row_count for result in results), history.metrics.loss)

    def _train_round(self, queues: list[ShardQueue]) -> list[WorkerResult]:
        task = self.config.task
        for attempt_number in itertools.count(1):
            try:
                round_state = self._collect_updates(queues)
            except WorkerLostError:
                if attempt_number >= MAX_ROUND_ATTEMPT_COUNT:
                    raise
                self._broadcast_parameters()
                continue
            for result in round_state.results:
                task.label_encoder.merge_state(result.task.label_encoder)
            if task.loss.output_count == self.learner.loss.output_count:
                break
            self.learner.resize_outputs(task.loss)  # workers must give a new class the same index
        self._apply_updates(round_state)
        return round_state.results

    def _collect_updates(self, queues: list[ShardQueue]) -> _RoundState:
        arguments = self._round_row_count, self.learner.row_count, *self._changes
        partitions = [(self.config, queue, *arguments) for queue in queues]
        empty_state = _RoundState(self.learner.create_merger())
        return self.executor.reduce(
            worker_tasks.train_round, partitions, _RoundState.add_result, empty_state
        )

    def _apply_updates(self, round_state: _RoundState) -> None:
        start_time = time.perf_counter()
        row_count = sum(result.row_count for result in round_state.results)
        dispersion = sum(
            result.row_count * result.metrics.dispersion for result in round_state.results
        )
        change = round_state.merger.apply(row_count, dispersion / row_count if row_count else 1.0)
        self._changes.append(self.executor.broadcast(change))
        end_time = time.perf_counter()
        self.log.append(
            {
                "rows": row_count,
                "bytes_in": round_state.received_bytes,
                "merge_seconds": round(round_state.merge_seconds + end_time - start_time, 3),
                "seconds": round(end_time - round_state.start_time, 3),
                "bytes_out": change.nbytes,
            }
        )

    def _add_statistics(self, result: WorkerResult) -> None:
        self.history.row_count += result.row_count
        self.history.metrics.merge(result.metrics)
        self.label_order.merge(result.label_order)
        self.row_counts.merge(result.row_counts)
        self._join_counts += np.array(result.join_counts, np.int64).reshape(-1, 2)
        check_label_order(self.label_order.is_prefix_sorted(), self.config.options)
        if not result.remaining_queue.shards:
            check_label_order(
                self.label_order.has_improbable_final_run(result.label_order), self.config.options
            )

    def compute_join_rates(self) -> dict[str, float]:
        """Return the fraction of rows that each join matched. Raises DataError if it is 0."""
        rates, specs = {}, self.config.options.join
        for spec, (matched_count, row_count) in zip(specs, self._join_counts.tolist(), strict=True):
            if not matched_count:
                raise create_no_match_error(*parse_join_spec(spec))
            rates[parse_join_spec(spec)[1]] = matched_count / row_count
        return rates
