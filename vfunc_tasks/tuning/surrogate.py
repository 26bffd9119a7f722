"""A Gaussian process that predicts how good a variant is from those that were timed.

A variant is a row of features. Two rows differ in a feature by a gap: the square of their difference, up
to 1. Their correlation is `exp(-sum(weight * gap))`, and the weights are fitted to the data.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..model.plan import Value
from ..plan.space import Point

Array = NDArray[np.float64]
Rows = NDArray[np.float32]

# The weights that are expected before any time is known. Fitting draws each towards its own.
_KIND_WEIGHT, _ORDER_WEIGHT, _POWER_WEIGHT, _UNORDERED_WEIGHT = 0.1, 1.0, 0.1, 0.25
_NOISE, _LEAST_NOISE = 0.01, 0.001
_FITTING_STEPS = 15
MOST_FITTED = 96  # rows; a step's cost grows with their cube


class Features:
    """Turns points into rows, and says how much each feature is expected to matter."""

    def __init__(self, axes: Sequence[Sequence[Value | None]]) -> None:
        self._columns: list[tuple[int, Rows]] = []  # an axis, and the feature for each of its values
        weights = []
        for axis, values in enumerate(axes):
            for column, weight in _columns(values):
                self._columns.append((axis, np.array(column, np.float32)))
                weights.append(weight)
        self.weights = np.array(weights)

    def rows(self, points: Sequence[Point]) -> Rows:
        indexes = np.array(points, np.intp)
        rows = np.zeros((len(points), len(self._columns)), np.float32)
        for at, (axis, column) in enumerate(self._columns if points else ()):
            rows[:, at] = column[indexes[:, axis]]
        return rows


def _columns(values: Sequence[Value | None]) -> list[tuple[list[float], float]]:
    """Each value is a category of its own. Numbers also have an order, and GPUs favour powers of two."""
    kinds: list[float] = list(range(len(values)))
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(values) < 3 or len(numbers) < len(values):
        return [(kinds, _UNORDERED_WEIGHT)] if len(values) > 1 else []
    logs = [math.asinh(number) for number in numbers]
    span = max(logs) - min(logs) or 1
    columns = [(kinds, _KIND_WEIGHT), ([(log - min(logs)) / span for log in logs], _ORDER_WEIGHT)]
    powers = [float(isinstance(number, int) and number.bit_count() <= 1) for number in numbers]
    return [*columns, (powers, _POWER_WEIGHT)] if len(set(powers)) > 1 else columns


def _gaps(one: Rows, others: Rows) -> Rows:
    gaps: Rows = others - one
    return np.minimum(np.square(gaps, out=gaps), 1, out=gaps)


class Kernel(NamedTuple):
    weights: Array
    noise: float = _NOISE

    def between(self, row: Rows, others: Rows) -> Rows:
        return np.exp(-(_gaps(row, others) @ self.weights.astype(np.float32)))

    def regress(self, rows: Rows, scores: Array, wanted: Rows) -> tuple[Array, Array]:
        """The mean and the standard deviation of the scores at a few `wanted` rows."""
        inverse = np.linalg.inv(self.between(rows[:, None], rows) + self.noise * np.eye(len(rows)))
        covariance, alpha = self.between(wanted[:, None], rows), inverse @ scores
        unexplained = np.maximum(1 + self.noise - ((covariance @ inverse) * covariance).sum(1), 0)
        return np.asarray(covariance @ alpha, float), np.sqrt(unexplained * (scores @ alpha) / len(rows))

    def fitted(self, rows: Rows, scores: Array, expected: Array) -> "Kernel":
        """Some steps from these weights towards the most probable, given that they are near `expected`."""
        gaps = _gaps(rows[:, None], rows).reshape(len(rows) ** 2, -1)
        prior = np.log([*expected, _NOISE])
        logs, momentum, scale = np.log([*self.weights, self.noise]), 0 * prior, 0 * prior
        for step in range(1, _FITTING_STEPS + 1):
            weights, noise = np.exp(logs[:-1]), math.exp(logs[-1])
            correlation = np.exp(-(gaps @ weights.astype(np.float32))).reshape(len(rows), -1)
            inverse = np.linalg.inv(correlation + noise * np.eye(len(rows)))
            alpha = inverse @ scores
            # The gradient of the log likelihood, with the process's variance at its best value.
            slope = (np.outer(alpha, alpha) * len(rows) / max(scores @ alpha, 1e-9) - inverse) / 2
            by_weight = -((slope * correlation).astype(np.float32).ravel() @ gaps) * weights
            gradient = np.append(by_weight, np.trace(slope) * noise) - (logs - prior)
            momentum, scale = 0.6 * momentum + 0.4 * gradient, 0.9 * scale + 0.1 * gradient**2  # Adam
            logs += 0.2 * momentum / (1 - 0.6**step) / (np.sqrt(scale / (1 - 0.9**step)) + 0.1)
            logs[-1] = max(logs[-1], math.log(_LEAST_NOISE))
        return Kernel(np.exp(logs[:-1]), math.exp(logs[-1]))


class Posterior:
    """The process at some candidate rows, given the scores of those that were `take`n.

    A row is taken when it is proposed. That removes the uncertainty around it before its score is known, so
    that the rows of one batch differ from each other.
    """

    def __init__(self, kernel: Kernel, rows: Rows, capacity: int) -> None:
        self._kernel, self._rows = kernel, rows
        self._factors = np.zeros((capacity, len(rows)), np.float32)  # the inverse Cholesky factor, times K
        self._cholesky = np.zeros((capacity, capacity))
        self._variance = np.ones(len(rows), np.float32)
        self.taken: list[int] = []

    @property
    def is_full(self) -> bool:
        return len(self.taken) == len(self._factors)

    def take(self, index: int) -> None:
        count = len(self.taken)
        known = self._cholesky[count, :count] = self._factors[:count, index]
        pivot = self._cholesky[count, count] = math.sqrt(max(self._variance[index], 0) + self._kernel.noise)
        covariance = self._kernel.between(self._rows[index], self._rows) - known @ self._factors[:count]
        self._factors[count] = covariance / pivot
        self._variance -= self._factors[count] ** 2
        self.taken.append(index)

    def predict(self, scores: Sequence[float | None]) -> tuple[Rows, float]:
        """The mean at each row, and the scale of `deviation`. A score that is not known yet is None."""
        surprises = np.zeros(len(scores))
        for at, score in enumerate(scores):
            if score is not None:
                surprises[at] = (score - self._cholesky[at, :at] @ surprises[:at]) / self._cholesky[at, at]
        scale = math.sqrt(surprises @ surprises / max(1, sum(score is not None for score in scores)))
        return surprises.astype(np.float32) @ self._factors[: len(scores)], scale

    @property
    def deviation(self) -> Rows:
        return np.sqrt(np.maximum(self._variance, 1e-6))


def expected_gain(mean: Rows, deviation: Rows, best: float) -> Rows:
    """The logarithm of the expected improvement on `best`, with a logistic in place of the normal curve."""
    above = np.maximum(1.7 * (mean - best) / deviation, -60)
    gain: Rows = np.log(deviation * np.logaddexp(0, above))
    return gain
