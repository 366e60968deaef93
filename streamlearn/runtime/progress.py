"""Progress tracking for reading and training, and the terminal progress bar."""

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from streamlearn.runtime.cancellation import CancellationToken

if TYPE_CHECKING:
    from tqdm import tqdm

# tqdm's default lock includes a multiprocessing semaphore, which the CLI's `os._exit` would leak.
_BAR_LOCK = threading.RLock()


@dataclass
class ReadMonitor:
    """The byte counts and cancellation token of one read, shared by caller and reader."""

    cancellation: CancellationToken = field(default_factory=CancellationToken)
    bytes_read: int = 0
    total_bytes: int | None = None


class Progress:
    """Shows the bytes read, and then each later stage, if `is_shown` and stderr is a terminal."""

    def __init__(self, is_shown: bool = False) -> None:
        self.is_shown = is_shown and sys.stderr.isatty()
        self._read_monitor = ReadMonitor()
        self._bar: tqdm | None = None
        self._stage_options: dict[str, Any] | None = None  # for tqdm; None while reading
        self._completed_count, self._start_time = 0, time.monotonic()

    def start_reading(self, monitor: ReadMonitor) -> None:
        self._reset(stage_options=None)
        self._read_monitor = monitor

    @contextmanager
    def track_reading(self) -> Iterator[ReadMonitor]:
        """Yield the monitor of a new read. On exit, threads that wait on a pipe are cancelled."""
        self.start_reading(monitor := ReadMonitor())
        try:
            yield monitor
        finally:
            monitor.cancellation.cancel()
            self.close()

    def start_stage(self, title: str, total: int | None, unit: str = "rows") -> None:
        options = {"desc": title, "total": total, "unit": f" {unit}", "unit_scale": unit == "rows"}
        self._reset(options)

    def advance(self, count: int, loss: float = math.nan) -> None:
        """Add `count` rows, or units of the stage, and show `loss` unless it is NaN."""
        if not self.is_shown:
            return
        if self._bar is None:
            self._bar = self._create_bar()
        self._completed_count += count
        postfix_fields = []
        if self._stage_options:
            position = self._completed_count
        else:
            position = self._read_monitor.bytes_read
            elapsed_seconds = time.monotonic() - self._start_time
            postfix_fields.append(f"{self._completed_count / elapsed_seconds:,.0f} rows/s")
        if not math.isnan(loss):
            postfix_fields.append(f"loss {loss:.4f}")
        self._bar.set_postfix_str(", ".join(postfix_fields), refresh=self._bar.n == 0)
        self._bar.update(position - self._bar.n)

    def close(self) -> None:
        self._reset(stage_options=None)

    def _create_bar(self) -> "tqdm":
        from tqdm import tqdm

        tqdm.set_lock(_BAR_LOCK)
        byte_options = {"total": self._read_monitor.total_bytes, "unit": "B", "unit_scale": True}
        return tqdm(**(self._stage_options or byte_options), leave=False, dynamic_ncols=True)

    def _reset(self, stage_options: dict[str, Any] | None) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar, self._stage_options = None, stage_options
        self._completed_count, self._start_time = 0, time.monotonic()
