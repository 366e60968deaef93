"""Output of a regression model, in the label's unit."""

import numpy as np

from streamlearn.errors import UsageError, quote
from streamlearn.options import PredictOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.output import OutputFormat, PredictionFormatter, flatten_to_arrow
from streamlearn.tasks.regression.scale import MAX_LABEL
from streamlearn.tasks.regression.state import RegressionState


class RegressionFormatter(PredictionFormatter):
    def __init__(self, state: RegressionState) -> None:
        self.state = state

    @property
    def output_names(self) -> list[str]:
        return self._create_column_names(self.state.name)

    @property
    def prediction_description(self) -> str:
        return "a number of 0 or more" if self.state.loss.min_label == 0 else "a number"

    def decode_predictions(self, predictions: Array) -> Array:
        scale = self.state.scale
        values = scale.round_to_precision(scale.unstandardize(predictions))
        return values if self.state.output_count > 1 else values[:, 0]

    def encode_predictions(self, values: Array) -> Array:
        is_valid = (values >= self.state.loss.min_label) & (np.abs(values) <= MAX_LABEL)
        return self.state.scale.standardize(np.where(is_valid, values, np.nan))[:, None]

    def create_output_format(self, options: PredictOptions) -> OutputFormat:
        label_name = self.state.name
        if options.top or options.long:
            raise UsageError(f"--top and --long rank classes, but {quote(label_name)} is a number.")
        column_names = self._create_column_names(options.name or label_name)
        if options.name and len(column_names) == 1:
            column_names = [options.name]
        return OutputFormat(
            column_names, lambda predictions: flatten_to_arrow(self.decode_predictions(predictions))
        )

    def _create_column_names(self, prefix: str) -> list[str]:
        return [f"{prefix}_q{quantile}" for quantile in self.state.quantiles] or [prefix]
