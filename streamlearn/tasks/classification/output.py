"""Output of a classifier: probabilities, or the top-k classes."""

import numpy as np
import pyarrow as pa

from streamlearn.errors import UsageError, quote
from streamlearn.options import PredictOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.classification.losses import clip_probabilities
from streamlearn.tasks.classification.state import (
    BINARY_CLASS_PAIRS,
    ClassificationState,
    get_class_key,
)
from streamlearn.tasks.output import (
    OutputFormat,
    PredictionFormatter,
    flatten_to_arrow,
    join_strings,
)

CLASS_INDEX_BITS = 10


class ClassificationFormatter(PredictionFormatter):
    def __init__(self, state: ClassificationState) -> None:
        self.state = state

    @property
    def output_names(self) -> list[str]:
        return self.state.classes[1:] if self.state.is_binary else self.state.classes

    @property
    def prediction_description(self) -> str:
        return "a probability from 0 to 1"

    def decode_predictions(self, predictions: Array) -> Array:
        return (predictions[:, 0] if self.state.is_binary else predictions).astype(np.float64)

    def encode_predictions(self, values: Array) -> Array:
        probabilities = np.where((values >= 0) & (values <= 1), values, np.nan)
        return clip_probabilities(probabilities.astype(np.float32))[:, None]

    def create_output_format(self, options: PredictOptions) -> OutputFormat:
        state = self.state
        if options.top:
            return self._create_top_k_format(options.name or state.name, options.top, options.long)
        if options.long:
            raise UsageError("--long needs --top K.")
        if state.is_binary:
            return OutputFormat([options.name or self._get_probability_name()], flatten_to_arrow)
        if options.name:
            raise UsageError("--as names one column, but there is one for each class. Add --top K.")
        return OutputFormat(state.classes, flatten_to_arrow)

    def _get_probability_name(self) -> str:
        """Return the probability column's name, with the positive class if that is ambiguous."""
        state = self.state
        keys = tuple(map(get_class_key, state.classes))
        if state.has_explicit_positive or keys in BINARY_CLASS_PAIRS:
            return state.name
        return f"{state.name}={state.classes[1]}"

    def _create_top_k_format(self, column_name: str, top_k: int, is_long: bool) -> OutputFormat:
        """Return the format of the `top_k` classes: one per line if `is_long`, or else joined."""
        class_names, top_k = pa.array(self.state.classes), min(top_k, len(self.state.classes))

        def select_class_names(predictions: Array) -> pa.Array:
            return class_names.take(_find_top_k_classes(predictions, top_k).ravel())

        if is_long:
            return OutputFormat([column_name], select_class_names, lines_per_row=top_k)
        for name in self.state.classes:
            if len(name.split()) > 1:
                raise UsageError(
                    f"the class {quote(name)} has a space, which --top separates with. Add --long."
                )
        return OutputFormat(
            [column_name],
            lambda predictions: join_strings(select_class_names(predictions), top_k, separator=" "),
        )


def _find_top_k_classes(probabilities: Array, top_k: int) -> Array:
    """Return class indices, shape (row_count, top_k), by descending probability, then index."""
    if probabilities.shape[1] == 1:
        probabilities = np.hstack([1 - probabilities, probabilities])
    # Positive floats sort as their bits do, and one sort of integers is faster than an argsort.
    class_indices = np.arange(probabilities.shape[1])
    sort_keys = -probabilities.view(np.int32).astype(np.int64) << CLASS_INDEX_BITS | class_indices
    return np.sort(sort_keys, axis=1)[:, :top_k] & ((1 << CLASS_INDEX_BITS) - 1)
