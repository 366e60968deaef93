"""Encode text batches as hashed features. Training and scoring share this path."""

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.io.text.batch import TextBatch
from streamlearn.schema.schema import Schema


class FeatureEncoder:
    """Encodes batches as features. `includes_numeric_features` adds the trees' split inputs."""

    def __init__(self, schema: Schema, includes_numeric_features: bool = False) -> None:
        self.layout, self.includes_numeric_features = schema.layout, includes_numeric_features

    def encode(self, batch: TextBatch) -> Features:
        layout, row_count = self.layout, len(batch)
        features = Features.from_dense(
            np.empty((row_count, len(layout.slots)), np.uint32),
            np.empty((row_count, len(layout.slots) - layout.field_count), np.float32),
            np.empty(
                (row_count, len(layout.numeric_slots) if self.includes_numeric_features else 0),
                np.float32,
            ),
        )
        for encoder in layout.encoders:
            features = encoder.encode(batch, features)
        return features
