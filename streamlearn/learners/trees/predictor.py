"""Predict with a forest and the target encoder that supplies its columns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.learners.base import Predictor
from streamlearn.learners.tensors import Tensors
from streamlearn.learners.trees.forest import Forest
from streamlearn.learners.trees.target_encoding import TargetEncoder
from streamlearn.learners.trees.window import CHUNK_ROW_COUNT
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.threads import parallel_map_ordered
from streamlearn.schema.layout import FeatureLayout
from streamlearn.tasks.loss import Loss


class InputSelector(NamedTuple):
    """Selects the trees' inputs from a row's features."""

    category_indices: Array  # in `Features.hashes`: the text columns, and then the numeric codes
    text_count: int
    numeric_count: int  # at least 1, because trees need a column
    measurement_indices: tuple[int, ...] = ()  # of the numeric features that have fractions

    @classmethod
    def from_layout(cls, layout: FeatureLayout) -> "InputSelector":
        is_code = np.isin(layout.category_columns, layout.numeric_slot_columns)
        indices = layout.category_columns[np.argsort(is_code, kind="stable")]
        measurement_indices = tuple(
            index
            for index, column_index in enumerate(layout.numeric_slot_columns)
            if not (layout.columns[column_index].is_integer or layout.columns[column_index].is_time)
        )
        text_count, numeric_count = int(np.count_nonzero(~is_code)), len(layout.numeric_slots)
        return cls(indices, text_count, max(numeric_count, 1), measurement_indices)

    def select(self, features: Features) -> tuple[Array, Array]:
        """Return the float32 numeric features and the uint32 category hashes, each by row."""
        numeric_features = features.numeric_features
        if not numeric_features.shape[1]:
            numeric_features = np.zeros((features.row_count, 1), np.float32)
        return numeric_features, features.hashes.take(self.category_indices, axis=1)


@dataclass(frozen=True, eq=False)
class TreesPredictor(Predictor):
    inputs: InputSelector
    encoder: TargetEncoder
    forest: Forest
    loss: Loss
    counters: Array  # float64: the rows trained on, and the same after decay

    def predict(self, features: Features) -> Array:
        inputs = self.inputs.select(features)
        return self.loss.compute_predictions(
            compute_scores(self.encoder, self.forest, *inputs, thread_count=1)
        )

    def get_tensors(self) -> Tensors:
        return {
            **self.encoder.get_tensors(),
            **self.forest.get_tensors(),
            "counters": self.counters,
        }

    def get_table_stats(self) -> dict[str, int]:
        keys = self.encoder.table.keys
        return {
            "slots": len(keys),
            "used": int(np.count_nonzero(keys)),
            "trees": len(self.forest.split_counts) - 1,
            "leaves": len(self.forest.leaf_values) - 1,
        }


def compute_scores(
    encoder: TargetEncoder,
    forest: Forest,
    numeric_features: Array,
    categories: Array,
    thread_count: int | None,
) -> Array:
    """Return raw scores, float32 of shape (row_count, output_count)."""

    def score_chunk(start: int) -> Array:
        rows = slice(start, start + CHUNK_ROW_COUNT)
        columns = encoder.transform(numeric_features[rows], categories[rows])
        scores = forest.compute_scores(columns, len(numeric_features[rows]))
        return encoder.add_offsets(columns, scores)

    if len(numeric_features) <= CHUNK_ROW_COUNT:
        return score_chunk(0)
    starts = range(0, len(numeric_features), CHUNK_ROW_COUNT)
    return np.concatenate(list(parallel_map_ordered(score_chunk, starts, thread_count)))
