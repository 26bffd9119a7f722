"""Which points of a space are planned, for a kernel whose sweep is searched instead of listed."""

import itertools
import random
from collections.abc import Iterable, Sequence
from functools import cached_property

from ..model import winners
from ..model.plan import Values
from ..model.winners import Winner
from .context import Tuning
from .selectors import split_variant
from .space import Point, Space, TooManyTries
from .sweeps import MAX_VARIANTS, Setting, Sweep, first

_REPEATED_DRAWS = 200  # in a row, after which a sample has all that it will get


class TunedKernel:
    def __init__(
        self, target: str, name: str, sweep: Sweep, requires: Sequence[Setting], tuning: Tuning
    ) -> None:
        self.target, self.name, self.sweep = target, name, sweep
        self._requires, self._tuning = requires, tuning

    @cached_property
    def winners(self) -> list[tuple[Winner, Point]]:
        """On every GPU, but only those that the sweep still has."""
        own = (w for w in self._tuning.winners if (w["target"], w["kernel"]) == (self.target, self.name))
        found = ((winner, self.sweep.like(winner["params"])) for winner in own)
        return [(winner, point) for winner, point in found if point is not None]

    def space_for(self, case: Values, within: Space | None = None) -> Space:
        """The variants whose `requires` hold in this case."""
        return self.sweep.for_case(within or self.sweep.space, self._requires, case)

    def default(self, case: Values) -> Point:
        """The first valid variant. If no variant's `requires` hold, it is one that skips the case."""
        space, start = self.space_for(case), self.sweep.start
        found = start if start in space else first(space)
        return start if found is None else found

    def used_in(self, case: Values) -> tuple[Winner | None, Point]:
        space = self.space_for(case)
        pairs = [(pair[0], pair) for pair in self.winners]
        won = winners.choose(pairs, (), self._tuning.gpu, case, lambda pair: pair[1] in space)
        return won or (None, self.default(case))

    def parts_named(self, selectors: Iterable[str | None]) -> list[Space]:
        """What each selector such as `gemm[BM=64]` names, if it is about this kernel."""
        split = (split_variant(selector) for selector in selectors if selector)
        return [self.sweep.matching(wanted) for base, wanted in split if base == self.name and wanted]

    def named(self, selectors: Iterable[str | None]) -> list[Point]:
        help = "name more of its values, or add --sample"
        parts = self.parts_named(selectors)
        return [point for part in parts for point in self.sweep.listed(part, MAX_VARIANTS, help)]

    def sampled(self, count: int, seed: int) -> list[Point]:
        """A larger sample with the same seed contains the smaller, so builds are reused."""
        parts = self.parts_named(self._tuning.selectors) or [self.sweep.space]
        return sorted({point for part in parts for point in _sample(part, min(count, MAX_VARIANTS), seed)})


def _sample(space: Space, count: int, seed: int) -> list[Point]:
    rng = random.Random(seed)
    try:
        if (
            len(points := list(itertools.islice(space.walk(4 * MAX_VARIANTS), MAX_VARIANTS + 1)))
            <= MAX_VARIANTS
        ):
            rng.shuffle(points)
            return points[:count]
    except TooManyTries:
        pass
    found: dict[Point, None] = {}
    repeats = 0
    while len(found) < count and repeats < _REPEATED_DRAWS and (point := space.sample(rng)) is not None:
        repeats = repeats + 1 if point in found else 0
        found[point] = None
    return list(found)
