"""A mask for the features that only identify a training row's timestamp or group.

A model would overfit to these features, which are uninformative or absent at prediction time.
"""

from typing import NamedTuple

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.schema import Schema

# The features of a date that recur. All later rows would share its last bin, and that bin's noise.
CALENDAR_FEATURE_NAMES = ("hour", "month", "day", "weekday")


class FeatureMask(NamedTuple):
    """The indices of the masked features in the arrays of `Features`."""

    field_indices: Array
    missing_hashes: Array  # which replace those fields
    value_indices: Array
    numeric_indices: Array

    @classmethod
    def from_schema(cls, schema: Schema, scenario: str) -> "FeatureMask":
        """Return the mask for `scenario`: the group column, or non-recurring time features."""
        name, layout = None, schema.layout
        if scenario == "time" and schema.time_axis:
            name = schema.time_axis.column.name
        elif schema.grouping:
            name = schema.grouping.column_name
        column = schema.names.index(name) if name in schema.names else -1
        keeps_calendar = scenario == "time" and schema.columns[column].is_time
        slots = np.flatnonzero(
            [
                index == column and not (keeps_calendar and feature in CALENDAR_FEATURE_NAMES)
                for index, feature in layout.slots
            ]
        )
        fields = slots[slots < layout.field_count]
        # Trees validate their own use of the time.
        is_hidden = (layout.numeric_slot_columns == column) & (scenario != "time")
        values = slots[len(fields) :] - layout.field_count
        return cls(fields, layout.missing_hashes[fields], values, np.flatnonzero(is_hidden))

    def apply(self, features: Features) -> Features:
        return features._replace(
            hashes=_replace_columns(features.hashes, self.field_indices, self.missing_hashes),
            values=_replace_columns(features.values, self.value_indices, 0),
            numeric_features=_replace_columns(
                features.numeric_features, self.numeric_indices, np.nan
            ),
        )


def _replace_columns(array: Array, indices: Array, values: Array | float) -> Array:
    if len(indices):
        array = array.copy()
        array[:, indices] = values
    return array
