"""Attributions for regression: in log rate for the Poisson loss, or else in the label's unit."""

import numpy as np

from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.attribution import AttributionScale
from streamlearn.tasks.regression.state import RegressionState


class RegressionAttributionScale(AttributionScale):
    def __init__(self, state: RegressionState) -> None:
        self.state = state

    @property
    def score_unit(self) -> float:
        return 1.0 if self.state.loss_name == "poisson" else self.state.scale.unit

    @property
    def link_origin(self) -> Array:
        state = self.state
        predictions = state.loss.compute_predictions(np.zeros(state.output_count, np.float32))
        values = state.scale.unstandardize(predictions)
        return np.log(values) if state.loss_name == "poisson" else values

    def select_explained_outputs(self, predictions: Array) -> Array:
        """Return, for each row of `predictions`, the index of the quantile nearest to 0.5."""
        output_index = np.abs(np.subtract(self.state.quantiles or [0], 0.5)).argmin()
        return np.full(len(predictions), output_index)
