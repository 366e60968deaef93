"""The interface that converts feature attributions and weights to the link scale."""

from abc import ABC, abstractmethod

from streamlearn.runtime.arithmetic import Array


class AttributionScale(ABC):
    """Converts raw scores to the link scale: log odds, a log rate or the label's unit."""

    @property
    def score_unit(self) -> float:
        """The size on the link scale of a raw score of 1."""
        return 1.0

    @property
    def link_origin(self) -> Array | float:
        """The value on the link scale of a raw score of 0: a scalar, or shape (output_count,)."""
        return 0.0

    def convert_to_link_scale(self, scores: Array) -> Array:
        """Map raw `scores` or score differences linearly to the link scale.

        `scores` has shape (..., output_count).
        """
        return scores if self.score_unit == 1 else scores * self.score_unit

    @abstractmethod
    def select_explained_outputs(self, predictions: Array) -> Array:
        """Return the index of the output to explain for each row of `predictions`."""
