"""A transformer that drops zero-weight rows, so that weight 0 is equivalent to deletion."""

from dataclasses import dataclass

import numpy as np

from streamlearn.columns.number import numbers
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import ConvertOptions, InputOptions
from streamlearn.transforms.base import Transformer


@dataclass(frozen=True)
class ZeroWeightFilter(Transformer):
    """Drops rows whose weight is 0. A batch that lacks any of `required_names` is unchanged.

    Rows with an invalid weight are kept, to be reported if --where keeps them too.
    """

    weight_name: str
    required_names: tuple[str, ...]

    def transform(self, batch: TextBatch) -> TextBatch:
        if not all(map(batch.has_column, self.required_names)):
            return batch
        # Parsing records unparsed values on the batch, so it gets a shallow copy.
        weights = numbers.read_numbers(batch.take(slice(None)), [self.weight_name]).values[:, 0]
        if not (is_zero := weights == 0).any():
            return batch
        filtered_batch = batch.take(np.flatnonzero(~(is_zero & batch.get_valid_row_mask())))
        # Schema inference retains batches, and a few rows must not keep a whole block in memory.
        return (
            filtered_batch.copy_columns(filtered_batch.names)
            if 2 * len(filtered_batch) < len(batch)
            else filtered_batch
        )


def create_zero_weight_filter(options: InputOptions) -> ZeroWeightFilter | None:
    """Return the filter for `options.weight`, or None if no row is to be dropped."""
    if (weight_name := getattr(options, "weight", None)) is None:
        return None
    if not isinstance(options, ConvertOptions):
        return ZeroWeightFilter(weight_name, required_names=(weight_name,))
    # An input without labels is converted for scoring, so it keeps every row.
    if options.label is None:
        return None
    return ZeroWeightFilter(weight_name, required_names=(weight_name, options.label))
