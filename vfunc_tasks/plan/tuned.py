"""Which points of a space are planned, for a kernel whose sweep is searched instead of listed."""

import itertools
import random
from collections.abc import Iterable, Sequence
from functools import cached_property

from ..cache.store import canonical, key_of
from ..manifest.model import Kernel, Table
from ..model import winners
from ..model.digests import digest_of
from ..model.plan import Tunable, Values
from ..model.winners import Winner, Won
from .context import Tuning
from .kinds.build import Part
from .selectors import split_variant
from .space import Point, Space, TooManyTries
from .sweeps import MAX_VARIANTS, Setting, Sweep, first

_HOW_IT_IS_CALLED = {"entry", "setup", "grid", "block", "shared_bytes", "cluster", "compiler"}
_NO_VERDICT = {
    "defines",
    "params",
    "where",
    "tune",
    "kernels",
    "baseline",
    "bench",
    "profiles",
}  # keys that change none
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
        return [(winner, point) for winner, point in self._stored() if point is not None]

    @property
    def lost_winners(self) -> list[Winner]:
        return [winner for winner, point in self._stored() if point is None]

    def _stored(self) -> list[tuple[Winner, Point | None]]:
        own = (w for w in self._tuning.winners if (w["target"], w["kernel"]) == (self.target, self.name))
        return [(winner, self.sweep.like(winner["params"])) for winner in own]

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

    def wanted(self) -> list[Point]:
        """Those that the request asks for by themselves."""
        tuning = self._tuning
        if tuning.trial:
            choices = tuning.trial.choices if tuning.trial.kernel == self.name else ()
            return [point for point in map(self.sweep.point_of, choices) if point is not None]
        if tuning.every_winner:
            return [point for _, point in self.winners]
        return self._sampled(*tuning.sample) if tuning.sample else self.named(tuning.selectors)

    def wins_of(self, point: Point) -> list[Won]:
        return [Won(gpu=winner["gpu"], case=winner["case"]) for winner, at in self.winners if at == point]

    def tunable(self, table: Kernel, part: Part, driver: Part | None, others: list[Table]) -> Tunable:
        """`others` are the manifest's other tables that apply to the kernel.

        The swept lists are left out of both digests, since a longer list makes no time untrue.
        """
        called = table.model_dump(include=_HOW_IT_IS_CALLED, exclude_defaults=True)
        fixed = {name: setting.value for name, setting in self.sweep.fixed.items()}
        return Tunable(
            used=table.tune,
            settings=digest_of(canonical([called, part.settings.flags, fixed, sorted(self.sweep.names)])),
            tables=key_of(
                [each.model_dump(exclude=_NO_VERDICT) for each in (table, part.framework, *others)]
            ),
            driver=driver.files if driver else [],
            files=[*part.files, *(path for path in part.settings.preinclude if "${" not in path)],
            folders=part.folders,
        )

    def _sampled(self, count: int, seed: int) -> list[Point]:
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
