"""The update rules, as arithmetic that works on numpy arrays and on SIMD vectors.

A slot holds two numbers: `accumulator`, which determines the weight, and `norm`, the square root of
the sum of its squared gradients. `apply_gradient` takes a sum of gradients and the sum of their
squares, and returns the new accumulator and norm.

FTRL-Proximal is Algorithm 1 of McMahan et al., "Ad Click Prediction: a View from the Trenches" (KDD
2013), where `accumulator` is z and `norm` is the square root of n.
"""

from typing import Any, NamedTuple

import numpy as np

from streamlearn.runtime.arithmetic import Array, clip, jitable, sqrt

Operand = Any  # a float32 array, or in a kernel a scalar or a SIMD vector

BETA = 1.0
SGD_DECAY_ROW_COUNT = 1000.0  # after this many rows, the rate falls as 1 / sqrt(row_count)


@jitable
def apply_soft_threshold(value: Operand, threshold: Operand) -> Operand:
    """Move `value` towards zero by at most `threshold`."""
    return value - clip(value, 0 - threshold, threshold)


@jitable
def mark_single_row(norm: Operand, old_signed_norm: Operand, new_row_squares: Operand) -> Operand:
    """Return `norm` as a slot stores it: negated until a second row has added a gradient.

    `new_row_squares` is the squared gradient from rows in their first epoch.
    """
    repeat_signal = clip(new_row_squares, old_signed_norm, abs(old_signed_norm))  # 0, or positive
    return clip(repeat_signal * 1e30 * 1e30 - norm, -np.inf, norm)


@jitable
def mask_single_row(weight: Operand, signed_norm: Operand) -> Operand:
    """Return `weight`, or 0 where `signed_norm` marks a single-row slot, which is not saved."""
    return weight * clip(signed_norm * 1e30 + 1, 0, 1)


class Ftrl(NamedTuple):
    alpha: np.float32
    l1: np.float32
    l2: np.float32

    @jitable
    def compute_rate(self, norm: Operand, row_count: int) -> Operand:
        return 1 / ((BETA + norm) * (1 / self.alpha) + self.l2)

    @jitable
    def compute_weight(self, accumulator: Operand, norm: Operand) -> Operand:
        inverse_rate = (BETA + norm) * (1 / self.alpha) + self.l2
        return (0 - apply_soft_threshold(accumulator, self.l1)) / inverse_rate

    @jitable
    def apply_gradient(
        self,
        accumulator: Operand,
        norm: Operand,
        weight: Operand,
        gradient: Operand,
        squares: Operand,
        row_count: int,
    ) -> tuple[Operand, Operand]:
        new_norm = sqrt(norm * norm + squares)
        return accumulator + gradient - (new_norm - norm) * (1 / self.alpha) * weight, new_norm

    def compute_weight_scale(self, norm: Operand) -> Operand:
        """Return the ratio of the weight to the accumulator, ignoring L1."""
        return -self.compute_rate(norm, 0)

    def decay_accumulators(self, pairs: Array, factor: np.float32) -> None:
        """Scale the (accumulator, norm) `pairs`. Weights with norm >> BETA are unchanged."""
        pairs *= factor


class GradientDescent(NamedTuple):
    """Base class of the update rules whose accumulator is the weight itself."""

    alpha: np.float32
    l1: np.float32
    l2: np.float32

    def compute_rate(self, norm: Operand, row_count: int) -> Operand:
        raise NotImplementedError

    @jitable
    def compute_weight(self, accumulator: Operand, norm: Operand) -> Operand:
        return accumulator

    @jitable
    def apply_gradient(
        self,
        accumulator: Operand,
        norm: Operand,
        weight: Operand,
        gradient: Operand,
        squares: Operand,
        row_count: int,
    ) -> tuple[Operand, Operand]:
        """Take a gradient step and apply the penalties, in slots with a non-zero gradient."""
        new_norm = sqrt(norm * norm + squares)
        rate = self.compute_rate(new_norm, row_count) * clip(squares * 1e30, 0, 1)
        shrunk_weight = apply_soft_threshold(accumulator - rate * gradient, rate * self.l1)
        return shrunk_weight / (1 + rate * self.l2), new_norm

    def compute_weight_scale(self, norm: Operand) -> Operand:
        return 1

    def decay_accumulators(self, pairs: Array, factor: np.float32) -> None:
        pairs[:, 1] *= factor


class Adagrad(GradientDescent):
    @jitable
    def compute_rate(self, norm: Operand, row_count: int) -> Operand:
        return self.alpha / (BETA + norm)


class Sgd(GradientDescent):
    @jitable
    def compute_rate(self, norm: Operand, row_count: int) -> Operand:
        return np.float32(self.alpha / np.sqrt(1 + row_count / SGD_DECAY_ROW_COUNT))


UpdateRule = Ftrl | GradientDescent
UPDATE_RULES: dict[str, type[UpdateRule]] = {"ftrl": Ftrl, "adagrad": Adagrad, "sgd": Sgd}
