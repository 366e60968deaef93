"""The Dask executor, with worker version checks and connection timeouts."""

import itertools
import logging
import os
import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from streamlearn import __version__
from streamlearn.errors import StreamlearnError, UsageError, import_extra
from streamlearn.options import InputOptions
from streamlearn.runtime.executor import Arguments, Executor, Result, WorkerLostError

if TYPE_CHECKING:
    import distributed
else:
    distributed = import_extra("distributed", "cluster")

CONNECT_TIMEOUT_SECONDS = 5
NO_WORKER_TIMEOUT_SECONDS = 20

OptionsType = TypeVar("OptionsType", bound=InputOptions)


class DaskExecutor(Executor):
    def __init__(self, client: "distributed.Client") -> None:
        self.client = client

    def count_workers(self) -> int:
        return sum(self.client.nthreads().values())

    def broadcast(self, value: object) -> "distributed.Future":
        """Return a future of `value`: the result of a task, which the scheduler can recompute.

        Scattered data would be lost with its worker, and Dask's own broadcast blocks indefinitely
        on a dead worker.
        """
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(pickle.loads, pickle.dumps(value, protocol=5), pure=False)

    def map_partitions(
        self, function: Callable[..., Result], partitions: Sequence[Arguments]
    ) -> Iterator[Result]:
        """Yield `function(*arguments)` for each of `partitions`, in order.

        If a worker dies, Dask reruns its task and keeps one result.
        """
        # Assigned round-robin, or Dask would put all tasks on the worker that has the broadcasts.
        thread_counts = self.client.nthreads()
        addresses = [address for address, count in thread_counts.items() for _ in range(count)]
        futures = [
            self.client.submit(
                function, *arguments, pure=False, workers=address, allow_other_workers=bool(address)
            )
            for arguments, address in zip(partitions, itertools.cycle(addresses or [None]))
        ]
        try:
            while futures:
                yield self._wait_for_result(futures[0])
                futures.pop(0).release()
        finally:
            if futures and self.client.status == "running":
                self.client.cancel(futures)

    def _wait_for_result(self, future: "distributed.Future") -> Any:
        last_worker_time = time.monotonic()
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if self.count_workers():
                    last_worker_time = time.monotonic()
                elif time.monotonic() - last_worker_time > NO_WORKER_TIMEOUT_SECONDS:
                    raise StreamlearnError("all the cluster's workers are gone.") from None
            except (distributed.KilledWorker, distributed.CancelledError) as error:
                raise WorkerLostError(f"the cluster lost a task ({str(error)[:200]}).") from None


def create_worker_options(options: OptionsType) -> OptionsType:
    """Return `options` with absolute join paths, and without `cluster` and `from_model`."""
    driver_options: dict[str, Any] = dict.fromkeys(
        name for name in ("cluster", "from_model") if hasattr(options, name)
    )
    joins = tuple(os.path.join(os.getcwd(), spec) for spec in options.join)
    return replace(options, join=joins, **driver_options)


@contextmanager
def connect_executor(cluster: "str | distributed.Client") -> Iterator[DaskExecutor]:
    """Yield a DaskExecutor for `cluster`: a client, a scheduler address, or `local:N`."""
    with ExitStack() as stack:
        is_client = isinstance(cluster, distributed.Client)
        client: distributed.Client = cluster if is_client else _open_client(str(cluster), stack)
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise StreamlearnError("the cluster has no workers.") from None
        _check_versions(client)
        yield DaskExecutor(client)


def _open_client(address: str, stack: ExitStack) -> "distributed.Client":
    stack.enter_context(warnings.catch_warnings(action="ignore"))
    if address.startswith("local:"):
        worker_count = address.removeprefix("local:")
        if not worker_count.isdigit() or not int(worker_count):
            raise UsageError(f"--cluster {address}: give the number of workers, as in local:4.")
        local_cluster = distributed.LocalCluster(
            n_workers=int(worker_count),
            threads_per_worker=1,
            host="127.0.0.1",  # otherwise it looks for an external address
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
        address = stack.enter_context(local_cluster).scheduler_address
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TimeoutError) as error:
        raise StreamlearnError(f"cannot reach a Dask scheduler at {address} ({error}).") from None
    return stack.enter_context(client)


def _check_versions(client: "distributed.Client") -> None:
    def get_version() -> str:  # nested, so that it is pickled by value and needs no streamlearn
        try:
            import streamlearn
        except ImportError:
            return "no streamlearn"
        return f"streamlearn {streamlearn.__version__}"

    for address, worker_version in client.run(get_version, on_error="ignore").items():
        if worker_version != f"streamlearn {__version__}":
            raise StreamlearnError(
                f"the worker {address} has {worker_version}, and this machine has {__version__}.\n"
                "Install the same version everywhere."
            )
