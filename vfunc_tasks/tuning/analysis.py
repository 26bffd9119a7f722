"""Models of the logarithm of the time: to prune compiled variants, and to tell which parameters matter."""

import math
import random
from collections.abc import Sequence

import numpy as np

from ..plan.space import Point
from .journal import Journal
from .surrogate import MOST_FITTED, Array, Features, Kernel, Rows

_FEWEST_TIMES, _OBSERVED = 16, 160
_REFIT_GROWTH = 1.5
_TIMES_PER_NAME = 4
# A variant is pruned if, even this many deviations below its predicted time, it would take this many times
# the best one's.
_DEVIATIONS, _SLOWER = 2.5, 1.15
_RESOURCE_WEIGHT = 1.0


def _observed(journal: Journal, most: int) -> dict[Point, float]:
    """Logarithms of times: the fastest, and others from the whole range."""
    ranked = sorted(journal.measured(), key=lambda pair: pair[1])
    rest = ranked[most // 2 :]
    kept = [*ranked[: most // 2], *rest[:: math.ceil(len(rest) / (most - most // 2)) or 1]]
    return {point: math.log(us) for point, us in kept}


def _centred(logs: dict[Point, float]) -> Array:
    values: Array = np.array(list(logs.values()))
    return values - float(values.mean())


class Pruner:
    """Learns how the time depends on a variant's values and on its registers, spills and shared memory."""

    def __init__(self, features: Features, journal: Journal) -> None:
        self._features, self._journal = features, journal
        self._expected = np.array([*features.weights, *[_RESOURCE_WEIGHT] * 3])
        self._kernel, self._fitted_at = Kernel(self._expected), 0

    def _rows(self, resources: dict[Point, tuple[int, ...]]) -> Rows:
        """Each is scaled so that a gap of 1 is as different as they get: 16 and 255 registers, for one."""
        figures = np.array([each or (0, 0, 0) for each in resources.values()])
        scaled = np.log1p(figures / [1, 16, 1024]) / [2.8, 6, 5.5]
        return np.hstack([self._features.rows(list(resources)), scaled], dtype=np.float32)

    def _known(self, most: int) -> tuple[Rows, dict[Point, float]]:
        logs = _observed(self._journal, most)
        return self._rows({point: self._journal.entries[point].resources for point in logs}), logs

    def hopeless(self, compiled: dict[Point, tuple[int, ...]]) -> dict[Point, float]:
        """Those that are not worth the GPU's time, with their predicted times."""
        count = sum(1 for _ in self._journal.measured())
        if count < _FEWEST_TIMES or not (
            compiled := {point: each for point, each in compiled.items() if each}
        ):
            return {}
        if count >= _REFIT_GROWTH * self._fitted_at:
            rows, logs = self._known(MOST_FITTED)
            self._kernel, self._fitted_at = self._kernel.fitted(rows, _centred(logs), self._expected), count
        rows, logs = self._known(_OBSERVED)
        mean, deviation = self._kernel.regress(rows, _centred(logs), self._rows(compiled))
        mean += np.mean(list(logs.values()))
        slow = mean - _DEVIATIONS * deviation > min(logs.values()) + math.log(_SLOWER)
        return {point: math.exp(log) for point, log, out in zip(compiled, mean, slow, strict=True) if out}


def importance(
    features: Features, journal: Journal, names: Sequence[str], complete: bool
) -> dict[str, float]:
    """Each name's share of how much the predicted time moves, when one value of a timed variant changes.

    Empty if too few were timed to tell the names apart, unless those are the `complete` space.
    """
    logs, fitted = _observed(journal, _OBSERVED), _observed(journal, MOST_FITTED)
    if (
        len(logs) < (3 if complete else min(_OBSERVED, _TIMES_PER_NAME * len(names)))
        or not _centred(logs).any()
    ):
        return {}
    kernel = Kernel(features.weights).fitted(features.rows(list(fitted)), _centred(fitted), features.weights)
    points, rng, moves = list(logs), random.Random(0), {}

    def predicted(wanted: list[Point]) -> Array:
        return kernel.regress(features.rows(points), _centred(logs), features.rows(wanted))[0]

    before = predicted(points)
    for axis, name in enumerate(names):
        if len(seen := {point[axis] for point in points}) > 1:
            changed = [(*p[:axis], rng.choice(sorted(seen - {p[axis]})), *p[axis + 1 :]) for p in points]
            moves[name] = float(np.mean((predicted(changed) - before) ** 2))
    total = sum(moves.values())
    return {name: round(move / total, 3) for name, move in moves.items()} if total else {}
