"""The regression task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from streamlearn.io.text.batch import TextBatch
from streamlearn.options import DataOptions
from streamlearn.parsers import MAX_QUANTILES
from streamlearn.tasks.loss import Loss
from streamlearn.tasks.regression.attribution import RegressionAttributionScale
from streamlearn.tasks.regression.calibrator import RegressionCalibrator
from streamlearn.tasks.regression.evaluator import RegressionEvaluator
from streamlearn.tasks.regression.label_encoder import RegressionLabelEncoder
from streamlearn.tasks.regression.losses import LOSS_CLASSES
from streamlearn.tasks.regression.output import RegressionFormatter
from streamlearn.tasks.regression.reporter import RegressionReporter
from streamlearn.tasks.regression.scale import LabelScale
from streamlearn.tasks.regression.state import RegressionState
from streamlearn.tasks.task import Task


@dataclass
class Regression(RegressionState, Task):
    kind = "regression"

    def __post_init__(self) -> None:
        self.label_encoder: RegressionLabelEncoder = RegressionLabelEncoder(self)
        self.evaluator = RegressionEvaluator(self)
        self.calibrator = RegressionCalibrator(self)
        self.formatter = RegressionFormatter(self)
        self.attribution = RegressionAttributionScale(self)
        self.reporter = RegressionReporter(self, self.label_encoder)

    @classmethod
    def from_options(
        cls, options: DataOptions, name: str, sample_batches: Sequence[TextBatch]
    ) -> Self:
        loss_name, _, quantile_list = (options.loss or "squared").partition(":")
        quantiles = tuple(map(float, quantile_list.split(","))) if quantile_list else ()
        task = cls(name, options.na, loss_name, quantiles, LabelScale())
        task.label_encoder.fit_initial_scale(sample_batches)
        return task

    def validate(self) -> None:
        self.scale.validate()
        loss_name, quantile_count = self.loss_name, len(self.quantiles)
        if loss_name not in LOSS_CLASSES:
            raise ValueError(f"loss_name is {loss_name!r}; expected one of {list(LOSS_CLASSES)}")
        min_count, max_count = (1, MAX_QUANTILES) if loss_name == "quantile" else (0, 0)
        if not min_count <= quantile_count <= max_count:
            raise ValueError(
                f"quantiles has {quantile_count} items; "
                f"expected {min_count} to {max_count} for the {loss_name} loss"
            )
        if not all(0 < quantile < 1 for quantile in self.quantiles):
            raise ValueError(f"quantiles is {self.quantiles}; expected values between 0 and 1")
        if (offset_count := len(self.scale.quantile_offsets)) != quantile_count:
            raise ValueError(f"scale.starts has {offset_count} items; expected {quantile_count}")
        if (shift_count := len(self.calibration_shifts)) not in (0, self.output_count):
            raise ValueError(f"shifts has {shift_count} items; expected 0 or {self.output_count}")

    def copy_for_loss(self, loss: Loss) -> Self:
        return replace(self, calibration_shifts=())
