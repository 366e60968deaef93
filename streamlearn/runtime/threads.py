"""A parallel `map` on threads, which keeps the order of its results."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from streamlearn.runtime.limits import count_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
# Not StopIteration: its traceback would form a cycle, and keep what `function` references alive.
END_OF_ITEMS: Any = object()
INITIAL_THREAD_COUNT = 4
MAX_THREAD_COUNT = 16  # each holds two batches, and more would only wait for the GIL


def parallel_map_ordered(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    thread_count: int | None = None,
    is_barrier: Callable[[Item], bool] = lambda item: False,
) -> Generator[Result, None, None]:
    """Yield `map(function, items)`, with at most two items in flight for each thread.

    Fetching items and consuming results are serial, so both have priority over `function`: worker
    threads fetch while the queue has capacity, and the caller runs `function` only while its next
    result is not ready. The caller never fetches, so a slow pipe delays no finished result.

    `thread_count` includes the caller. If it is None, INITIAL_THREAD_COUNT threads start, and more
    are added while there is a backlog. An item for which `is_barrier` is true is processed before
    the next one is fetched.
    """
    max_thread_count = thread_count or min(count_cores(), MAX_THREAD_COUNT)
    if max_thread_count == 1:
        yield from map(function, items)
        return
    queue = _WorkQueue(function, iter(items), is_barrier, max_thread_count)
    with queue.condition:
        while queue.thread_count < (thread_count or min(max_thread_count, INITIAL_THREAD_COUNT)):
            queue.add_thread()
    try:
        while (result := queue.wait_for_result()) is not END_OF_ITEMS:
            yield result
    finally:
        queue.close()


@dataclass(eq=False, repr=False)
class _Task:
    value: Any  # the item until `is_done`, and then its result
    is_done: bool = False
    error: BaseException | None = None


@dataclass(eq=False, repr=False)
class _WorkQueue:
    function: Callable[[Any], object]
    items: Iterator[object]
    is_barrier: Callable[[Any], bool]
    max_thread_count: int
    thread_count: int = 1

    def __post_init__(self) -> None:
        self.tasks: deque[_Task] = deque()  # fetched, and not yet returned to the caller
        self.pending_tasks: deque[_Task] = deque()  # those that no thread has started
        self.can_fetch, self.is_closed = True, False
        self.condition = threading.Condition(threading.Lock())

    def add_thread(self) -> None:
        self.thread_count += 1
        threading.Thread(target=self._run_worker, daemon=True).start()

    def wait_for_result(self) -> Any:
        while not (task := self._take_caller_task()).is_done:
            self._run_task(task, deferred_errors=Exception)  # KeyboardInterrupt is raised at once
        if task.error:
            raise task.error
        return task.value

    def close(self) -> None:
        with self.condition:
            self.is_closed = True
            self.condition.notify_all()

    def _run_worker(self) -> None:
        while step := self._take_worker_step():
            step()

    def _take_worker_step(self) -> Callable[[], None] | None:
        with self.condition:
            while not self.is_closed:
                if self.can_fetch and len(self.tasks) < 2 * self.thread_count:
                    self.can_fetch = False
                    return self._fetch_item
                if self.pending_tasks:
                    task = self.pending_tasks.popleft()
                    return partial(self._run_task, task, deferred_errors=BaseException)
                self.condition.wait()
        return None

    def _take_caller_task(self) -> _Task:
        """Return the oldest task if it is done, or else a pending task for the caller to run."""
        with self.condition:
            while not (self.tasks and self.tasks[0].is_done):
                if len(self.pending_tasks) > 1 and self.thread_count < self.max_thread_count:
                    self.add_thread()
                if self.pending_tasks:
                    return self.pending_tasks.popleft()
                self.condition.wait()
            self.condition.notify_all()
            return self.tasks.popleft()

    def _fetch_item(self) -> None:
        try:
            item = next(self.items, END_OF_ITEMS)
            if item is not END_OF_ITEMS and self.is_barrier(item):
                task = _Task(self.function(item), is_done=True)
            else:
                task = _Task(item, is_done=item is END_OF_ITEMS)
        except BaseException as error:
            task = _Task(END_OF_ITEMS, is_done=True, error=error)
        with self.condition:
            self.tasks.append(task)
            if not task.is_done:
                self.pending_tasks.append(task)
            self.can_fetch = task.value is not END_OF_ITEMS
            self.condition.notify_all()

    def _run_task(self, task: _Task, deferred_errors: type[BaseException]) -> None:
        """Run `function` on `task`. Store an exception of type `deferred_errors` in `task.error`.

        `wait_for_result` raises it in result order.
        """
        try:
            task.value = self.function(task.value)
        except deferred_errors as error:
            task.error = error
        with self.condition:
            task.is_done = True
            self.condition.notify_all()
