"""The models that guide a search, on times that a formula gives."""

import math
import random
from statistics import median

import pytest

from vfunc_tasks import UsageError
from vfunc_tasks.measure import interleave
from vfunc_tasks.measure.measurement import Candidate
from vfunc_tasks.measure.sampling import Samples
from vfunc_tasks.model.request import Budget
from vfunc_tasks.plan.space import Condition, Space
from vfunc_tasks.plan.sweeps import Sweep, tables_of
from vfunc_tasks.tuning import analysis
from vfunc_tasks.tuning.journal import Entry, Journal
from vfunc_tasks.tuning.strategy import Strategy
from vfunc_tasks.tuning.surrogate import Features


def grid(axes, size, conditions=()):
    return Space([[list(range(size))] * axes], conditions), [list(range(1, size + 1))] * axes


def tries_until_best(space, axes, best, seed, batch):
    strategy, count = Strategy(space, axes, seed), 0
    while count < 400:
        for point in strategy.ask(batch):
            assert point in space
            count += 1
            if point == best:
                return count
            strategy.tell(point, 100 + sum((mine - its) ** 2 for mine, its in zip(point, best, strict=True)))
    return math.inf


def test_batches_find_the_best_of_thousands_in_under_a_hundred_tries():
    space, axes = grid(4, 8, [Condition([0, 1], lambda point: point[0] != point[1])])
    assert median(tries_until_best(space, axes, (5, 2, 6, 3), seed, 8) for seed in range(3)) < 100


def test_a_space_that_cannot_be_listed_is_searched_too():
    assert tries_until_best(*grid(6, 8), (5, 2, 6, 3, 1, 4), 0, 8) < 400


@pytest.mark.parametrize("time", [lambda point: 1 + sum(point), lambda point: 5, lambda point: None])
def test_every_point_is_proposed_once_whatever_the_times(time):
    strategy, asked = Strategy(*grid(3, 5), 0), []
    while points := strategy.ask(7):
        asked += points
        for point in points[1:]:  # one of each batch never reports
            strategy.tell(point, time(point))
    assert len(asked) == len(set(asked)) == 125 and strategy.is_exhausted


def test_variants_that_spill_are_pruned_once_spills_have_proved_slow():
    values, rng = {name: list(range(8)) for name in "AB"}, random.Random(0)
    sweep = Sweep(tables_of(values, ()), [], ())
    journal, points = Journal(None, "", sweep, fresh=True), list(sweep.space.walk())
    rng.shuffle(points)
    pruner = analysis.Pruner(Features(list(values.values())), journal)
    compiled = {points[-1]: (255, 900, 0), points[-2]: (128, 0, 0)}
    for index, point in enumerate(points[:40]):
        assert index > 8 or not pruner.hopeless(compiled)
        spills = index % 2
        journal.add(
            point,
            Entry("timed", (100 + point[0]) * (1 + 4 * spills), "", (128 + 127 * spills, 900 * spills, 0)),
        )
    assert pruner.hopeless(compiled) == {points[-1]: pytest.approx(520, rel=0.15)}


class Steady:
    """A kernel whose first turn only warms it up."""

    def __init__(self, candidate):
        self.us, self.times = candidate.values["us"], Samples([], warm_up_us=[])

    def check(self):
        return {"status": "passed"}

    def wants_more(self):
        return len(self.times.gpu_us) < 30

    def take_turn(self):
        (self.times.gpu_us if self.times.warm_up_us else self.times.warm_up_us).extend([self.us] * 2)

    def timing(self):
        return {"median_us": self.us, "samples_us": self.times.gpu_us}


def test_the_slower_a_variant_the_sooner_it_is_dropped():
    kernels, times = [], [200, 100, 160, 120, 103]
    candidates = [Candidate(str(us), "", None, None, {"us": us}, True) for us in times]

    def load(candidate):
        kernels.append(Steady(candidate))
        return kernels[-1]

    measured = dict(interleave.run(load, candidates, None, None, best_us=math.inf))
    assert [each["median_us"] for each in measured.values()] == times
    assert [len(kernel.times.gpu_us) for kernel in kernels] == [6, 6, 0, 2, 6]


def test_a_budget_is_a_count_or_a_time():
    assert [Budget.parse(text) for text in (200, "90s", "1.5m", "2h")] == [
        (None, 200),
        (90, None),
        (90, None),
        (7200, None),
    ]
    for text in ("0", "0s", "-1", "1.5", "10x", "", True):
        with pytest.raises(UsageError):
            Budget.parse(text)
