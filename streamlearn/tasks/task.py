"""The interface of a task, which holds all logic that depends on the type of the label."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from streamlearn.tasks.attribution import AttributionScale
from streamlearn.tasks.calibrator import Calibrator
from streamlearn.tasks.evaluator import TaskEvaluator
from streamlearn.tasks.label_encoder import LabelEncoder
from streamlearn.tasks.loss import Loss
from streamlearn.tasks.output import PredictionFormatter
from streamlearn.tasks.reporter import LabelReporter


class Task(ABC):
    """Base class of tasks: dataclasses whose constructor fields are saved in the model file.

    The components share those fields, so copy a task with `deepcopy` or `dataclasses.replace`.
    They exchange labels and predictions on the learners' scale: class indices and probabilities
    for classification, and standardized values for regression.
    """

    kind: ClassVar[str]  # the value of --task
    name: str  # of the label column
    classes: list[str]  # empty for regression

    label_encoder: LabelEncoder
    evaluator: TaskEvaluator
    calibrator: Calibrator
    formatter: PredictionFormatter
    attribution: AttributionScale
    reporter: LabelReporter

    @property
    @abstractmethod
    def loss(self) -> Loss: ...

    @abstractmethod
    def validate(self) -> None:
        """Raise ValueError if the fields, as loaded from a model file, are inconsistent."""

    @abstractmethod
    def copy_for_loss(self, loss: Loss) -> Self:
        """Return an uncalibrated copy for a predictor that was trained with `loss`.

        Labels are encoded ahead of training, so this task may have classes that `loss` lacks.
        """
