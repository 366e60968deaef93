"""The classification task."""

from dataclasses import dataclass, replace
from typing import Self

from streamlearn.parsers import MAX_CLASSES
from streamlearn.tasks.classification.attribution import ClassificationAttributionScale
from streamlearn.tasks.classification.calibrator import ClassificationCalibrator
from streamlearn.tasks.classification.evaluator import ClassificationEvaluator
from streamlearn.tasks.classification.label_encoder import ClassificationLabelEncoder
from streamlearn.tasks.classification.losses import LogisticLoss, SoftmaxLoss
from streamlearn.tasks.classification.output import ClassificationFormatter
from streamlearn.tasks.classification.reporter import ClassificationReporter
from streamlearn.tasks.classification.state import ClassificationState
from streamlearn.tasks.loss import Loss
from streamlearn.tasks.task import Task


@dataclass
class Classification(ClassificationState, Task):
    kind = "classification"

    def __post_init__(self) -> None:
        self.label_encoder = ClassificationLabelEncoder(self)
        self.evaluator = ClassificationEvaluator(self)
        self.calibrator = ClassificationCalibrator()
        self.formatter = ClassificationFormatter(self)
        self.attribution = ClassificationAttributionScale(self)
        self.reporter = ClassificationReporter(self)

    @property
    def loss(self) -> Loss:
        return SoftmaxLoss(len(self.classes)) if self.is_multiclass else LogisticLoss()

    def validate(self) -> None:
        if not 2 <= len(self.classes) <= MAX_CLASSES:
            raise ValueError(f"classes has {len(self.classes)} items; expected 2 to {MAX_CLASSES}")

    def copy_for_loss(self, loss: Loss) -> Self:
        return replace(self, classes=self.classes[: max(loss.output_count, 2)])
