"""Cooperative cancellation, shared by the threads that read and train."""

import threading


class CancellationToken:
    """A flag that a signal handler sets once, and that long loops poll."""

    def __init__(self) -> None:
        self._event = threading.Event()

    def cancel(self) -> None:
        self._event.set()

    @property
    def is_cancelled(self) -> bool:
        return self._event.is_set()
