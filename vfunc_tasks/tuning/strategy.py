"""Decides which variants to try next: those for which a model of the times so far expects the most gain."""

import itertools
import math
import random
from collections.abc import Container, Iterator, Sequence
from typing import Protocol

import numpy as np

from ..model.plan import Value
from ..plan.space import Point, TooManyTries
from .surrogate import MOST_FITTED, Features, Kernel, Posterior, expected_gain

_AT_RANDOM = 8  # results that are waited for before the model is asked
# In results: when the weights are fitted again, and candidates drawn again.
_REFIT_GROWTH, _RENEWAL = 1.25, 24
# A failure counts as a middling variant: the fastest often lie beside those that are too large.
_FAILURE_QUANTILE = 0.4
_LISTED, _LISTING_TRIES = 6000, 40_000  # a space that is no larger is considered whole
_SAMPLED = 1500  # candidates from anywhere in a larger one
_LEADERS, _MUTANTS = 8, 1500  # and those near its best points
_MOST_OBSERVED = 320  # in the model, whose cost grows with their square
_ROOM = 96  # proposals until it is rebuilt


class Searchable(Protocol):
    def __contains__(self, point: Point) -> bool: ...
    def walk(self, tries: int) -> Iterator[Point]: ...
    def sample(self, rng: random.Random) -> Point | None: ...


class Strategy:
    """Points may be asked for in batches, and their times may be told in any order."""

    def __init__(self, space: Searchable, axes: Sequence[Sequence[Value | None]], seed: int) -> None:
        """`axes` has the values that the indexes of a point stand for."""
        self._space, self._sizes, self._rng = space, list(map(len, axes)), random.Random(seed)
        self.features = Features(axes)
        self._kernel = Kernel(self.features.weights)
        self._times: dict[Point, float | None] = {}  # None while it is being tried; infinite if it failed
        self._told = self._fitted_at = self._built_at = 0
        self._listed = self._list()
        self._anywhere = self._listed or self._samples(_SAMPLED)
        self._rng.shuffle(self._anywhere)
        self._candidates: list[Point] = []  # the rows of the posterior
        self._open = np.zeros(0, bool)  # for each of them: it has not been proposed
        self._posterior: Posterior | None = None
        self._leader: Point | None = None

    def _list(self) -> list[Point]:
        try:
            points = list(itertools.islice(self._space.walk(_LISTING_TRIES), _LISTED + 1))
        except TooManyTries:
            return []
        return points if len(points) <= _LISTED else []

    def _samples(self, count: int) -> list[Point]:
        drawn = (self._space.sample(self._rng) for _ in range(count))
        return list(dict.fromkeys(point for point in itertools.takewhile(bool, drawn) if point))

    @property
    def is_exhausted(self) -> bool:
        """Whether every point of the space is known to have been asked for."""
        return self.covers(self._times)

    def covers(self, points: Container[Point]) -> bool:
        return bool(self._listed) and all(point in points for point in self._listed)

    def reserve(self, point: Point) -> None:
        """The point is being tried, so it is not proposed."""
        if point not in self._times:
            self._times[point], self._posterior = None, None

    def tell(self, point: Point, microseconds: float | None) -> None:
        """None if the variant failed."""
        self.reserve(point)
        self._times[point] = math.inf if microseconds is None else max(microseconds, 1e-3)
        self._told += 1

    def ask(self, count: int) -> list[Point]:
        """Fewer than `count` if no more can be found."""
        return list(itertools.islice(self._proposals(), count))

    def _proposals(self) -> Iterator[Point]:
        while self._told < _AT_RANDOM or not self._ranked():
            if (point := self._untried()) is None:
                break
            self.reserve(point)
            yield point
        while self._ranked() and not self.is_exhausted:
            posterior, scores = self._current(), self._scores()
            if not self._open.any():
                return
            mean, scale = posterior.predict([scores.get(self._candidates[at]) for at in posterior.taken])
            while self._open.any() and not posterior.is_full:
                gain = expected_gain(mean, posterior.deviation * max(scale, 1e-3), max(scores.values()))
                posterior.take(index := int(np.argmax(np.where(self._open, gain, -np.inf))))
                self._open[index], self._times[self._candidates[index]] = False, None
                yield self._candidates[index]

    def _untried(self) -> Point | None:
        if not self._listed and all(point in self._times for point in self._anywhere):
            self._anywhere = self._samples(_SAMPLED)
        return next((point for point in self._anywhere if point not in self._times), None)

    def _ranked(self) -> list[Point]:
        """The points that have a time, from the fastest."""
        timed = {point: time for point, time in self._times.items() if time and time < math.inf}
        return sorted(timed, key=timed.__getitem__)

    def _scores(self) -> dict[Point, float]:
        """Speeds, not times, so that the model is spent on the fast variants and not on the slowest."""
        known = {point: time for point, time in self._times.items() if time}
        speeds = 1 / np.array(list(known.values()))
        speeds[speeds == 0] = np.quantile(speeds[speeds > 0], _FAILURE_QUANTILE)
        scores = (speeds - np.median(speeds)) / (speeds.std() or 1)
        return dict(zip(known, scores.tolist(), strict=True))

    def _current(self) -> Posterior:
        """The model. It is fitted again as times come in, and in a large space it follows the leader."""
        ranked, refit = self._ranked(), self._told >= _REFIT_GROWTH * self._fitted_at
        moved = not self._listed and (ranked[0] != self._leader or self._told >= self._built_at + _RENEWAL)
        if self._posterior and not (refit or moved or self._posterior.is_full) and self._open.any():
            return self._posterior
        scores = self._scores()
        if refit:
            some = self._subset(ranked, list(scores), MOST_FITTED)
            known = np.array([scores[point] for point in some])
            self._kernel = self._kernel.fitted(self.features.rows(some), known, self.features.weights)
            self._fitted_at = self._told
        pending = [point for point in self._times if point not in scores]
        taken = [*self._subset(ranked, list(scores), _MOST_OBSERVED), *pending]
        pool = self._anywhere if self._listed else self._nearby(ranked)
        self._candidates = [*taken, *dict.fromkeys(point for point in pool if point not in self._times)]
        self._open = np.arange(len(self._candidates)) >= len(taken)
        self._posterior = Posterior(self._kernel, self.features.rows(self._candidates), len(taken) + _ROOM)
        for index in range(len(taken)):
            self._posterior.take(index)
        self._leader, self._built_at = ranked[0], self._told
        return self._posterior

    def _subset(self, ranked: list[Point], known: list[Point], size: int) -> list[Point]:
        """At most `size` points: half of them the fastest, and the others at random."""
        fastest = dict.fromkeys(ranked[: size // 2])
        rest = [point for point in known if point not in fastest]
        return [*fastest, *self._rng.sample(rest, min(len(rest), size - len(fastest)))]

    def _nearby(self, ranked: list[Point]) -> list[Point]:
        """Candidates in a space that is too large to list: near the leaders, and some from anywhere."""
        rng, leaders, found = self._rng, ranked[:_LEADERS], dict[Point, None]()
        axes = [axis for axis, size in enumerate(self._sizes) if size > 1]
        for leader, axis in itertools.product(leaders, axes):
            for index in rng.sample(range(self._sizes[axis]), min(self._sizes[axis], 32)):
                found[(*leader[:axis], index, *leader[axis + 1 :])] = None
        for _ in range(_MUTANTS if axes else 0):
            mutant = list(leaders[int(len(leaders) * rng.random() ** 2)])
            for axis in rng.choices(axes, k=rng.randint(2, 4)):
                mutant[axis] = rng.randrange(self._sizes[axis])
            found[tuple(mutant)] = None
        self._anywhere = [*self._samples(_SAMPLED // 10), *self._anywhere][:_SAMPLED]
        return [
            *(point for point in found if point not in self._times and point in self._space),
            *self._anywhere,
        ]
