"""The resources and limits of one training run."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

from streamlearn.runtime.cancellation import CancellationToken
from streamlearn.runtime.progress import Progress, ReadMonitor

DEFAULT_MEMORY_LIMIT_BYTES = 1000 << 20


@dataclass(frozen=True)
class TrainingContext:
    """The thread count, seed, limits, cancellation token and progress of one training run.

    As a context manager, it closes the progress bar and cancels any read on exit.
    """

    thread_count: int | None = None  # None means one for each core
    seed: int = 0  # of shuffling and splitting; a learner's own seed is a hyperparameter
    memory_limit_bytes: int = DEFAULT_MEMORY_LIMIT_BYTES
    deadline: float = math.inf  # on the clock of `time.monotonic`
    cancellation: CancellationToken = field(default_factory=CancellationToken)
    progress: Progress = field(default_factory=Progress)
    logger: logging.Logger = field(default_factory=lambda: logging.getLogger("streamlearn"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancellation.cancel()
        self.progress.close()

    def should_stop(self) -> bool:
        """Return whether training is cancelled or `deadline` has passed."""
        return self.cancellation.is_cancelled or time.monotonic() >= self.deadline

    def start_reading(self) -> ReadMonitor:
        """Return a new ReadMonitor, whose byte counts the progress bar displays."""
        self.progress.start_reading(monitor := ReadMonitor(self.cancellation))
        return monitor

    def copy_without_progress(self) -> Self:
        """Return a copy with the progress bar disabled, for additional parallel tasks."""
        return replace(self, progress=Progress())

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        """Log the wall time of the block at the DEBUG level."""
        start_time = time.perf_counter()
        try:
            yield
        finally:
            self.logger.debug("%s took %.2f s.", name, time.perf_counter() - start_time)
