"""Search for the key whose history best predicts the targets of later blocks.

A key grows by one column at a time. A column that identifies a timestamp, such as a date, has no
history and is never selected.
"""

from typing import NamedTuple

import numpy as np

from streamlearn.learners.trees.binning import BIN_COUNT
from streamlearn.learners.trees.combinations import MAX_KEY_COLUMN_COUNT, KeyColumns
from streamlearn.learners.trees.search import MAX_DISTINCT_FRACTION
from streamlearn.learners.trees.statistics import KeyGroups
from streamlearn.learners.trees.temporal.history import DECAYS, BlockedTargets, KeyScore
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.threads import parallel_map_ordered

MAX_CANDIDATE_COLUMN_COUNT = 24
SEARCH_DECAYS = DECAYS[:2]
SLOTS_PER_ROW = 4  # a key with more possible values is hashed; collisions only add noise
# Of a key's gain. A finer key that adds less does better as a later stage, which is smoothed.
MIN_EXTENSION_GAIN = 0.15


class ScoredKey(NamedTuple):
    score: KeyScore
    columns: KeyColumns


class KeySearch:
    """Greedy key search. `tokens` is uint32, (column_count, row_count), aligned with `targets`."""

    def __init__(
        self,
        tokens: Array,
        targets: BlockedTargets,
        measurement_columns: set[int],
        thread_count: int,
    ) -> None:
        self.thread_count, row_count = thread_count, tokens.shape[1]
        self.slot_count = 1 << (SLOTS_PER_ROW * row_count).bit_length() - 1
        self.groups: dict[int, KeyGroups] = {}
        gains, seen_groupings = {}, set()
        for column, column_tokens in enumerate(tokens):
            groups = KeyGroups.from_keys(column_tokens)
            if column in measurement_columns and len(groups.keys) > BIN_COUNT:
                continue  # splits on thresholds describe it better
            grouping = hash(groups.group_indices.tobytes())
            has_repeated_values = 1 < len(groups.keys) < MAX_DISTINCT_FRACTION * row_count
            if grouping in seen_groupings or not has_repeated_values:
                continue
            seen_groupings.add(grouping)
            history = targets.compute_history(
                groups.group_indices, len(groups.keys), 1.0, targets.first_validation_block
            )[0]
            if history[:, 0].any():
                self.groups[column] = groups
                gains[column] = targets.score_key(
                    groups.group_indices, len(groups.keys), DECAYS[:1]
                ).gain
        best_columns = sorted(gains, key=lambda column: -gains[column])
        self.groups = {c: self.groups[c] for c in best_columns[:MAX_CANDIDATE_COLUMN_COUNT]}

    def find_key(self, targets: BlockedTargets, seeds: list[KeyColumns]) -> ScoredKey | None:
        """Return the best key for `targets` that extends the empty key or one of `seeds`."""
        results = []
        for seed in [(), *seeds]:
            best_key = self._extend_key(seed, targets)
            while best_key and len(best_key.columns) < MAX_KEY_COLUMN_COUNT:
                extended = self._extend_key(best_key.columns, targets)
                if not extended or extended.score.gain <= best_key.score.gain * (
                    1 + MIN_EXTENSION_GAIN
                ):
                    break
                best_key = extended
            results.append(best_key)
        return max(filter(None, results), default=None)

    def _extend_key(self, key: KeyColumns, targets: BlockedTargets) -> ScoredKey | None:
        """Return the best key for `targets` that extends `key` by one column."""
        parent_indices, parent_count = np.zeros(len(targets.weights), np.int64), 1
        for column in key:
            child = self.groups[column]
            parent = KeyGroups.from_keys(parent_indices * len(child.keys) + child.group_indices)
            parent_indices, parent_count = parent.group_indices.astype(np.int64), len(parent.keys)

        def score_column(column: int) -> ScoredKey:
            child = self.groups[column]
            slots = parent_indices * len(child.keys) + child.group_indices
            if (slot_count := parent_count * len(child.keys)) > self.slot_count:
                slot_count = self.slot_count
                slots = (slots * 0x2545F4914F6CDD1D >> 32) & (slot_count - 1)
            score = targets.score_key(slots.astype(np.int32), slot_count, SEARCH_DECAYS)
            return ScoredKey(score, (*key, column))

        columns = [column for column in self.groups if column not in key]
        columns = columns if len(key) < MAX_KEY_COLUMN_COUNT else []
        return max(parallel_map_ordered(score_column, columns, self.thread_count), default=None)
