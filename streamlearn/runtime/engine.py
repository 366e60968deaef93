"""The process-wide choice between kernels and numpy, for reading, encoding and metrics.

Both give the same values, so the choice affects only speed and whether compiled code is loaded.
A training job or a model selects its engine when it starts to read.
"""

_are_kernels_enabled = False


def select_engine(engine: str | None) -> None:
    """Enable kernels unless `engine`, the value of --engine, is "numpy"."""
    global _are_kernels_enabled
    _are_kernels_enabled = engine != "numpy"


def are_kernels_enabled() -> bool:
    return _are_kernels_enabled
