"""The points of a sweep, as indexes into its lists. A space is walked or sampled, and never stored whole."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

Point = tuple[int, ...]  # for each axis, the index of its value
Box = list[list[int]]  # for each axis, the indexes that it may have: one table of the manifest

MAX_TRIES = 250_000  # values that one walk may try
_QUICK_TRIES, _START_TRIES = 4_000, 20_000
_REJECTIONS = 30  # plain draws, before a sample is looked for by a walk


class TooManyTries(Exception):
    """A walk gave up. There may be points that it did not reach."""


class Condition(NamedTuple):
    axes: Sequence[int]  # the only ones that `holds` reads
    holds: Callable[[Sequence[int]], bool]

    def remembering(self) -> "Condition":
        """Most conditions name few axes, so the same question comes many times."""
        answers: dict[Point, bool] = {}

        def holds(point: Sequence[int]) -> bool:
            if (key := tuple([point[axis] for axis in self.axes])) not in answers:
                answers[key] = self.holds(point)
            return answers[key]

        return Condition(self.axes, holds)


class Space:
    """The points that lie in one of the boxes and meet all of the conditions."""

    def __init__(self, boxes: list[Box], conditions: Sequence[Condition] = ()) -> None:
        self.boxes, self.conditions = boxes, conditions
        self._sizes = [math.prod(map(len, box)) for box in boxes]
        self.size = sum(self._sizes)  # before the conditions
        depths = range(len(boxes[0]) + 1 if boxes else 1)
        # By how many axes have values: the conditions that are now due, and the axes that later ones read.
        self._due = [[c for c in conditions if max(c.axes, default=-1) + 1 == depth] for depth in depths]
        self._open = [
            sorted({axis for due in self._due[depth + 1 :] for c in due for axis in c.axes if axis < depth})
            for depth in depths
        ]

    def __contains__(self, point: Point) -> bool:
        inside = any(all(map(list.__contains__, box, point)) for box in self.boxes)
        return inside and self._meets_conditions(point)

    def _meets_conditions(self, point: Point) -> bool:
        return all(condition.holds(point) for due in self._due for condition in due)

    def narrowed(self, allowed: dict[int, Sequence[int]], conditions: Sequence[Condition] = ()) -> "Space":
        """The part in which these axes have only these indexes, and which meets these conditions too."""
        boxes = (
            [
                [index for index in indexes if index in allowed.get(axis, indexes)]
                for axis, indexes in enumerate(box)
            ]
            for box in self.boxes
        )
        return Space([box for box in boxes if all(box)], [*self.conditions, *conditions])

    def walk(self, tries: int = MAX_TRIES) -> Iterator[Point]:
        """Every point once, in the manifest's order. Raises `TooManyTries`."""
        seen: set[Point] = set()
        for point in self._walk(self.boxes, tries, iter):
            if point not in seen:
                seen.add(point)
                yield point

    def _walk(
        self, boxes: list[Box], tries: int, order: Callable[[list[int]], Iterator[int]]
    ) -> Iterator[Point]:
        """A condition is tested as soon as its axes have values, and a dead end is entered only once."""
        tried, point = itertools.count(1), [0] * (len(self._due) - 1)

        def descend(box: Box, depth: int, dead: set[Point]) -> Iterator[Point]:
            if next(tried) > tries:
                raise TooManyTries
            if not all(condition.holds(point) for condition in self._due[depth]):
                return
            if depth == len(box):
                yield tuple(point)
                return
            state, found = (depth, *[point[axis] for axis in self._open[depth]]), False
            for index in order(box[depth]) if state not in dead else ():
                point[depth] = index
                for whole in descend(box, depth + 1, dead):
                    found = True
                    yield whole
            if not found:
                dead.add(state)

        for box in boxes:
            yield from descend(box, 0, set())

    def first(self) -> Point | None:
        """The first in the manifest's order; None if there is none. Raises `TooManyTries` if that is unknown.

        If a huge space has no point near its start, this is an early one, but maybe not the earliest.
        """
        try:
            return next(self.walk(2 * MAX_TRIES if self.size <= MAX_TRIES else _START_TRIES), None)
        except TooManyTries:
            pass
        try:
            found = next(self._walk(self.boxes, _QUICK_TRIES, reversed), None)
        except TooManyTries:
            draws = map(self.draw, itertools.repeat(random.Random(0), _QUICK_TRIES))
            if (found := next(filter(self._meets_conditions, draws), None)) is None:
                raise
        for axis in range(len(found or ())):
            assert found
            earlier = ((*found[:axis], index, *found[axis + 1 :]) for index in range(found[axis]))
            found = next(filter(self.__contains__, earlier), found)
        return found

    def draw(self, rng: random.Random) -> Point:
        """A random point of the boxes, which need not meet the conditions."""
        [box] = rng.choices(self.boxes, self._sizes)
        return tuple(map(rng.choice, box))

    def sample(self, rng: random.Random) -> Point | None:
        """A random point. None if a short search finds none."""
        if not self.boxes:
            return None
        for point in map(self.draw, itertools.repeat(rng, _REJECTIONS)):
            if self._meets_conditions(point):
                return point
        boxes = rng.sample(self.boxes, len(self.boxes))
        try:
            return next(self._walk(boxes, _QUICK_TRIES, lambda some: iter(rng.sample(some, len(some)))), None)
        except TooManyTries:
            return None
