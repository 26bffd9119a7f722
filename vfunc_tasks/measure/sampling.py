"""The statistics: how long to warm a kernel up, when its median is settled, and whether two differ."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from ..model.call_time import Allowance, Call, delay_cause, with_warm_host
from ..model.results import Comparison, Launch, Timing
from ..model.trace import Breakdown

WARM_SECONDS = 0.004  # at least this long, so that an idle GPU has raised its clocks
WARM_AGREEMENT = 0.005  # warm-up ends when two batches' medians differ by less than this share
PRECISION = 0.002  # half the width of the median's 95% interval, relative to it
RESOLUTION_US = 0.033  # the GPU's clock ticks every 32 ns
BATCH_SECONDS = 0.008  # a batch costs one or two milliseconds besides its samples
SLOW_COST_SECONDS = 0.002
BUDGET_SECONDS = 0.075  # for warm-up and sampling together; slower kernels get time for `SLOW_SAMPLES`
SLOW_SAMPLES, SLOW_SECONDS = 40, 1.0
# How much two copies of one kernel can differ because of their places in memory: a share, and a floor.
PLACEMENT_SHARE, PLACEMENT_US = 0.005, 0.15
# The same for two copies of host code.
HOST_NOISE_SHARE, HOST_NOISE_US = 0.1, 10.0
CLOSE_SHARE = 0.05
# A search drops a kernel that takes this many times the best one's time. A cold one may yet get faster.
HOPELESS, HOPELESS_WHILE_COLD = 1.08, 1.5
VAGUE_SHARE = 0.01  # a median that is known less well than this is called unsettled
ENOUGH_SAMPLES, ENOUGH_SLOW_SAMPLES, FEWEST_SAMPLES = 30, 8, 5
# A launch this long warms the GPU by itself. The range of six holds the true median 97 times in 100.
LONG_LAUNCH_US, ENOUGH_LONG_SAMPLES = 1e6 * WARM_SECONDS, 6


Span = tuple[float, float]


def _median_interval(values: list[float], z: float) -> tuple[float, float]:
    """A confidence interval from order statistics, which assume no distribution."""
    ordered, n = sorted(values), len(values)
    low = max(0, math.floor(n / 2 - z / 2 * math.sqrt(n)))
    return ordered[low], ordered[n - 1 - low]


def median_margin(values: list[float]) -> float:
    """Half the width of a 95% interval for the median."""
    low, high = _median_interval(values, 1.96)
    return (high - low) / 2


def is_vague(median_us: float, margin_us: float) -> bool:
    """Whether the median is too uncertain to rely on."""
    return margin_us > max(VAGUE_SHARE * median_us, PLACEMENT_US)


def host_noise_us(host_us: float) -> float:
    return max(HOST_NOISE_SHARE * host_us, HOST_NOISE_US)


class Samples(NamedTuple):
    """One kernel's times. `call_us` is empty for a whole program, which has no entry."""

    gpu_us: list[float]
    call_us: Sequence[float] = ()
    delayed: bool = False  # the caller waits longer than launching explains
    warm_up_us: Sequence[float] = ()


def rough_us(times: Samples) -> float | None:
    """None if there are too few samples to tell."""
    return median(times.gpu_us) if len(times.gpu_us) >= FEWEST_SAMPLES else None


def hopeless_us(times: Samples, best_us: float) -> float | None:
    """The kernel's rough time, if even its quickest launch shows that it cannot beat `best_us`."""
    if len(times.gpu_us) > 1 and min(times.gpu_us) > HOPELESS * best_us + PLACEMENT_US:
        return median(times.gpu_us)
    quickest = min([*times.gpu_us, *times.warm_up_us], default=0)
    return quickest if quickest > HOPELESS_WHILE_COLD * best_us + PLACEMENT_US else None


def is_roughly_known(times: Samples) -> bool:
    """Whether the median is good enough to choose finalists by."""
    samples = times.gpu_us
    return len(samples) >= FEWEST_SAMPLES and median_margin(samples) <= VAGUE_SHARE * median(samples)


def launches_owed(times: Samples) -> int:
    """Each launch is also checked, so a quick kernel must have had enough of them to show a rare mistake."""
    is_quick = median(times.gpu_us or times.warm_up_us) < 1e6 * SLOW_COST_SECONDS
    return max(0, ENOUGH_SAMPLES - len(times.gpu_us) - len(times.warm_up_us)) if is_quick else 0


def is_enough_for_a_loser(times: Samples) -> bool:
    """Whether it owes no launches, and its median is as certain as its place in memory lets it be."""
    samples = times.gpu_us
    if len(samples) < ENOUGH_SLOW_SAMPLES or len(times.call_us or samples) < FEWEST_SAMPLES:
        return False
    if launches_owed(times):
        return False
    certain_us = max(PLACEMENT_SHARE * median(samples), PLACEMENT_US)
    return median_margin(samples) <= certain_us


def neighbourhood(times: Samples) -> Span:
    """If those of two kernels overlap, a drift in the GPU's speed could change which one is faster."""
    if (us := rough_us(times)) is not None:
        return (1 - CLOSE_SHARE) * us, us
    seen = [*times.warm_up_us, *times.gpu_us]
    return (min(seen) / HOPELESS_WHILE_COLD, max(seen) * HOPELESS_WHILE_COLD) if seen else (0, math.inf)


def overlap(one: Span, other: Span) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


def compare_kernels(mine: Samples, theirs: Samples) -> Comparison:
    """Compare the GPU's times. If either kernel keeps its caller waiting, compare the waits instead."""
    if not (mine.delayed or theirs.delayed):
        return compare(mine.gpu_us, theirs.gpu_us)
    host_us = min(median(each.call_us) - median(each.gpu_us) for each in (mine, theirs))
    found = compare(list(mine.call_us), list(theirs.call_us), host_noise_us(host_us))
    return found | {"median_us": round(median(theirs.gpu_us), 3), "call_us": found["median_us"]}


def compare(mine: list[float], theirs: list[float], slack_us: float = PLACEMENT_US) -> Comparison:
    """The speed of one kernel against another's, from samples that were taken in turns.

    The interval spans both medians' 99% intervals, widened by `PLACEMENT_SHARE` or by `slack_us`, whichever
    is more. The verdict is `same` unless the interval lies wholly on one side of 1.
    """
    (my_low, my_high), (low, high) = (_median_interval(values, 2.58) for values in (mine, theirs))
    my_slack, slack = (max(PLACEMENT_SHARE * median(values), slack_us) for values in (mine, theirs))
    low, high = low / (my_high + my_slack), (high + slack) / max(my_low, RESOLUTION_US)
    speed = median(theirs) / max(median(mine), RESOLUTION_US)
    rounded = [float(f"{ratio:.5g}") for ratio in (speed, low, high)]
    found = Comparison(median_us=round(median(theirs), 3), speed=rounded[0], low=rounded[1], high=rounded[2])
    if min(len(mine), len(theirs)) >= FEWEST_SAMPLES:
        found["verdict"] = "faster" if low > 1 else "slower" if high < 1 else "same"
    return found


def summarize(samples: list[float], breakdowns: list[Breakdown]) -> Timing:
    middle, launches = median(samples), []
    for name, total in {name: total for each in breakdowns for name, total in each.items()}.items():
        count = median(each[name]["count"] if name in each else 0 for each in breakdowns)
        us = median(each[name]["us"] if name in each else 0.0 for each in breakdowns)
        launch: Launch = {"name": name, "count": round(count), "median_us": round(us, 3)}
        if total["symbol"] is not None and total["registers"] is not None:  # copies and memsets have neither
            launch |= {"symbol": total["symbol"], "registers": total["registers"]}
        launches.append(launch)
    return {
        "median_us": round(middle, 3),
        "mad_us": round(median([abs(sample - middle) for sample in samples]), 3),
        "margin_us": round(median_margin(samples), 3),
        "samples_us": [round(sample, 3) for sample in samples],
        "launches": sorted(launches, key=lambda launch: -launch["median_us"]),
    }


class Sampler:
    """One kernel's samples, taken in batches so that several kernels can take turns.

    Warm-up and the number of samples adapt, unless `warmup` and `count` fix them.
    """

    def __init__(self, warmup: int | None = None, count: int | None = None) -> None:
        self._warmup, self._count = warmup, count
        self.samples: list[float] = []
        self.warm_up_us: list[float] = []
        self.breakdowns: list[Breakdown] = []
        self.calls: list[Call] = []
        self.seconds = 0.0
        self._cost = 0.0  # seconds for one sample, including the resetting of its buffers
        self._added_cost = 0.0  # of one more sample in a batch: the same, without what a batch costs once
        self.is_warm = warmup == 0
        self._last_median = 0.0

    @property
    def _budget(self) -> float:
        return max(BUDGET_SECONDS, min(SLOW_SECONDS, SLOW_SAMPLES * self._cost))

    @property
    def _enough(self) -> int:
        if self.samples and min(self.samples) >= LONG_LAUNCH_US:
            return ENOUGH_LONG_SAMPLES
        return ENOUGH_SLOW_SAMPLES if self._cost > SLOW_COST_SECONDS else ENOUGH_SAMPLES

    @property
    def settled(self) -> bool:
        if len(self.samples) < self._enough:
            return False
        if 0 < len(self.calls) < FEWEST_SAMPLES:
            return False
        return median_margin(self.samples) <= max(PRECISION * median(self.samples), RESOLUTION_US)

    @property
    def out_of_time(self) -> bool:
        return self.seconds >= self._budget and len(self.calls or self.samples) >= FEWEST_SAMPLES

    @property
    def wants_more(self) -> bool:
        return len(self.samples) < self._count if self._count else not (self.out_of_time or self.settled)

    @property
    def batch(self) -> int:
        """The size of the next batch. It is even, so that both input sets count alike."""
        seconds = BATCH_SECONDS if self.is_warm else WARM_SECONDS
        size = 2 * max(1, min(32, round(seconds / self._added_cost / 2))) if self._added_cost else 2
        if self.is_warm and not self._count:
            # Stop where a decision is due: a search may drop the kernel, or it may be settled.
            marks = (mark - len(self.samples) for mark in (ENOUGH_SLOW_SAMPLES, ENOUGH_SAMPLES))
            due = next((left + left % 2 for left in marks if left > 0), math.inf)
            size = int(due) if due <= 1.25 * size else size
        left = (self._count and self._count - len(self.samples)) if self.is_warm else self._warmup
        return min(size, left or size)

    def batch_of(self, wanted: int) -> int:
        """The size of a batch of at least `wanted` launches, as far as the budget has time for them."""
        if wanted:
            wanted = min(wanted, int((self._budget - self.seconds) / self._added_cost))
        return max(self.batch, wanted + wanted % 2)

    def summary(self, allowance: Allowance) -> Timing:
        timing = summarize(self.samples, self.breakdowns)
        timing["call_us"] = round(median(call["us"] for call in self.calls), 3)
        operations = max(1, sum(launch["count"] for launch in timing["launches"]))
        if cause := delay_cause(self.calls, self.samples, operations, allowance):
            timing["delayed_by"] = cause
        timing["timer"] = "cupti" if self.breakdowns else "events"
        return timing | {"settled": not is_vague(timing["median_us"], timing["margin_us"])}

    def add(
        self,
        samples: list[float],
        breakdowns: list[Breakdown],
        seconds: float,
        calls: Sequence[Call] = (),
        launching_seconds: float = 0,
    ) -> None:
        """`launching_seconds` is the part of the batch's `seconds` that grows with its size, if known."""
        self.seconds += seconds
        self._cost = seconds / len(samples)
        self._added_cost = (launching_seconds or seconds) / len(samples)
        if self._warmup is None and min(samples) >= LONG_LAUNCH_US and len(samples) > 1:
            self.is_warm |= max(samples) - min(samples) <= WARM_AGREEMENT * min(samples)
        if self.is_warm:
            self.samples += samples
            self.breakdowns += breakdowns
            self.calls += with_warm_host(calls)
            return
        self.warm_up_us += samples
        if self._warmup:
            self._warmup -= len(samples)
            self.is_warm = not self._warmup
            return
        now, before = (median(samples), self._last_median) if self._last_median else (samples[-1], samples[0])
        steady = abs(now - before) <= max(WARM_AGREEMENT * now, 2 * RESOLUTION_US)
        self.is_warm = (steady and self.seconds >= WARM_SECONDS) or self.seconds >= self._budget / 3
        self._last_median = median(samples)
