"""Slow reference implementations of the optimised code."""

import math
from collections import Counter, defaultdict

import numpy as np


class ReferenceLinearModel:
    """FTRL-Proximal as in the paper, AdaGrad and SGD, over rows of {feature: value}."""

    def __init__(self, optimizer, alpha, l1, l2, output_count=1):
        self.optimizer = optimizer
        self.alpha = alpha
        self.l1 = l1
        self.l2 = l2
        self.output_count = output_count
        self.z, self.n, self.row_count = defaultdict(float), defaultdict(float), 0

    def get_weight(self, key):
        z = self.z[key]
        if self.optimizer != "ftrl":
            return z
        if abs(z) <= self.l1:
            return 0.0
        return -(z - math.copysign(self.l1, z)) / (
            (1 + math.sqrt(self.n[key])) / self.alpha + self.l2
        )

    def drop_single_row_features(self, training_rows):
        counts = Counter(feature for row in training_rows for feature, x in row.items() if x)
        for feature, output in list(self.z):
            if counts[feature] < 2:
                self.z[feature, output] = 0.0

    def predict(self, row):
        scores = [
            sum(self.get_weight((f, k)) * x for f, x in row.items())
            for k in range(self.output_count)
        ]
        if self.output_count == 1:
            return [1 / (1 + math.exp(-scores[0]))]
        return [math.exp(score) / sum(map(math.exp, scores)) for score in scores]

    def update(self, row, label, weight=1.0):
        for k, probability in enumerate(self.predict(row)):
            for feature, x in row.items():
                self._apply_gradient(
                    (feature, k),
                    (probability - (label == k + (self.output_count == 1))) * x * weight,
                )
        self.row_count += 1

    def _apply_gradient(self, key, g):
        w, n = self.get_weight(key), self.n[key]
        self.n[key] = n + g * g
        if self.optimizer == "ftrl":
            self.z[key] += g - (math.sqrt(n + g * g) - math.sqrt(n)) / self.alpha * w
        elif g:
            divisor = (
                1 + math.sqrt(n + g * g)
                if self.optimizer == "adagrad"
                else math.sqrt(1 + self.row_count / 1000)
            )
            rate = self.alpha / divisor
            w -= rate * g
            self.z[key] = math.copysign(max(abs(w) - rate * self.l1, 0), w) / (1 + rate * self.l2)


def compute_ranking_metrics(rankings, labels, k):
    """Return MAP@k and NDCG@k of `rankings`; `labels` has each row's one relevant class."""
    ranks = [
        list(ranking[:k]).index(label) + 1
        for ranking, label in zip(rankings, labels, strict=True)
        if label in list(ranking[:k])
    ]
    return sum(1 / rank for rank in ranks) / len(labels), sum(
        1 / math.log2(rank + 1) for rank in ranks
    ) / len(labels)


def rank_by_back_off(train_rows, test_rows, keys, label_name, get_weight):
    """Yield the classes of each of `test_rows`, ranked by training weight per key, then overall."""
    tables = [defaultdict(Counter) for _ in range(len(keys) + 1)]
    for row in train_rows:
        for key, table in zip([*keys, ()], tables, strict=True):
            if all(values := tuple(row[name] for name in key)):
                table[values][row[label_name]] += get_weight(row)
    for row in test_rows:
        class_counts = (
            table.get(tuple(row[name] for name in key), Counter())
            for key, table in zip([*keys, ()], tables, strict=True)
        )
        yield list(
            dict.fromkeys(name for counts in class_counts for name, _ in counts.most_common(5))
        )


def find_row_ends(data, delimiter):
    """Return the end offset of each CSV row in `data`, by a byte-wise state machine."""
    state, ends = "start", []
    for offset, byte in enumerate(data):
        if state == "quoted":
            state = "closing" if byte == ord('"') else state
        elif byte in b"\r\n":
            state = "start"
            ends.append(offset + 1)
        elif byte == delimiter:
            state = "start"
        elif byte == ord('"') and state != "plain":
            state = "quoted"
        elif not (byte == ord(" ") and state == "start"):
            state = "plain"
    return ends


def iter_feature_dicts(features, constant_values):
    """Yield each row of `features` as {hash: value}, including a bias feature."""
    for hashes, values in zip(features.hashes.tolist(), features.values, strict=True):
        yield {"bias": 1.0} | dict(
            zip(hashes, np.concatenate([constant_values, values]).tolist(), strict=True)
        )
