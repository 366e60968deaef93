"""The saved state of a regression task."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from streamlearn.file_key import FileKey
from streamlearn.tasks.regression.losses import LOSS_CLASSES, RegressionLoss
from streamlearn.tasks.regression.scale import LabelScale


@dataclass
class RegressionState:
    name: Annotated[str, FileKey("name")]
    na: Annotated[tuple[str, ...], FileKey("na")]
    loss_name: Annotated[str, FileKey("loss_name")]
    quantiles: Annotated[tuple[float, ...], FileKey("quantiles")]
    scale: Annotated[LabelScale, FileKey("scale")]
    # Added to each output's score. Empty before calibration.
    calibration_shifts: Annotated[tuple[float, ...], FileKey("shifts")] = ()
    classes: list[str] = field(default_factory=list, init=False)

    @property
    def output_count(self) -> int:
        return len(self.quantiles) or 1

    @property
    def loss(self) -> RegressionLoss:
        parameters = [self.scale.clip_threshold, *self.quantiles, *self.scale.quantile_offsets]
        return LOSS_CLASSES[self.loss_name](self.output_count, np.array(parameters, np.float32))
