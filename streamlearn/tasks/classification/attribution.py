"""Attributions for classification, in log odds."""

from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.attribution import AttributionScale
from streamlearn.tasks.classification.state import ClassificationState


class ClassificationAttributionScale(AttributionScale):
    def __init__(self, state: ClassificationState) -> None:
        self.state = state

    def convert_to_link_scale(self, scores: Array) -> Array:
        """Center multiclass `scores`, since softmax is invariant to a common shift."""
        return scores - scores.mean(axis=-1, keepdims=True) if self.state.is_multiclass else scores

    def select_explained_outputs(self, predictions: Array) -> Array:
        return predictions.argmax(axis=1)
