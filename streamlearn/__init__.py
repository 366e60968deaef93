"""Turn a CSV of any length into a classifier or a regression model, in bounded memory.

model = streamlearn.fit("train.csv.gz", label="click")
model.evaluate("later.csv.gz").log_loss
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamlearn.errors import (
    DataError,
    DriftWarning,
    ModelError,
    StreamlearnError,
    StreamlearnWarning,
    UsageError,
)

if TYPE_CHECKING:
    from streamlearn.learners.vowpal_wabbit.convert import convert
    from streamlearn.model import Model, load
    from streamlearn.reports.profile import profile
    from streamlearn.training.cross_validation.run import cross_validate
    from streamlearn.training.fit import fit
    from streamlearn.training.tuning.tune import tune
    from streamlearn.transforms.pipeline import read

__version__ = "0.4.0"
__all__ = [
    "DataError", "DriftWarning", "Model", "ModelError", "StreamlearnError", "StreamlearnWarning",
    "UsageError", "convert", "cross_validate", "fit", "load", "profile", "read", "tune",
]  # fmt: skip

# Imported on first use, so that `streamlearn --help` loads neither numpy nor Arrow.
_LAZY_EXPORT_MODULES = {
    "Model": "model",
    "convert": "learners.vowpal_wabbit.convert",
    "cross_validate": "training.cross_validation.run",
    "fit": "training.fit",
    "load": "model",
    "profile": "reports.profile",
    "read": "transforms.pipeline",
    "tune": "training.tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORT_MODULES:
        raise AttributeError(f"module 'streamlearn' has no attribute {name!r}")
    return getattr(import_module(f"streamlearn.{_LAZY_EXPORT_MODULES[name]}"), name)
