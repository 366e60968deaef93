"""Calibration for classification, which only clips probabilities away from 0 and 1."""

from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.calibrator import Calibrator
from streamlearn.tasks.classification.losses import clip_probabilities


class ClassificationCalibrator(Calibrator):
    def adjust_predictions(self, predictions: Array) -> Array:
        return clip_probabilities(predictions)
