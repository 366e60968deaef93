"""Executors, which map a function over partitions, locally or on a cluster."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from streamlearn.errors import StreamlearnError
from streamlearn.runtime.limits import count_cores
from streamlearn.runtime.threads import parallel_map_ordered

Result = TypeVar("Result")
Accumulator = TypeVar("Accumulator")
Arguments = tuple[object, ...]


class WorkerLostError(StreamlearnError):
    """Raised when a worker failure loses data or tasks that the scheduler cannot recompute."""


class Executor(ABC):
    """The interface for running tasks in parallel. Tasks may be rerun, so must be stateless."""

    @abstractmethod
    def count_workers(self) -> int:
        """Return the number of tasks that can run at once."""

    @abstractmethod
    def broadcast(self, value: object) -> object:
        """Return a handle that, as a task's argument, becomes `value`, sent once to each worker."""

    @abstractmethod
    def map_partitions(
        self, function: Callable[..., Result], partitions: Sequence[Arguments]
    ) -> Iterator[Result]:
        """Yield `function(*arguments)` for each item of `partitions`, in their order."""

    def reduce(
        self,
        function: Callable[..., Result],
        partitions: Sequence[Arguments],
        combine: Callable[[Accumulator, Result], Accumulator],
        initial: Accumulator,
    ) -> Accumulator:
        """Fold the results of `map_partitions` into `initial`, in order and one at a time."""
        return functools.reduce(combine, self.map_partitions(function, partitions), initial)

    def run_task(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Return `function(*arguments)`, computed on one worker."""
        (result,) = self.map_partitions(function, [arguments])
        return result


class LocalExecutor(Executor):
    """Runs tasks on threads of this process."""

    def __init__(self, thread_count: int | None = None) -> None:
        self.thread_count = thread_count

    def count_workers(self) -> int:
        return self.thread_count or count_cores()

    def broadcast(self, value: object) -> object:
        return value

    def map_partitions(
        self, function: Callable[..., Result], partitions: Sequence[Arguments]
    ) -> Iterator[Result]:
        return parallel_map_ordered(
            lambda arguments: function(*arguments), partitions, self.thread_count
        )
