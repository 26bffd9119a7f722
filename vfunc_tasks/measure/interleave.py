"""Times kernels in turns, so that a drift in the GPU's speed affects all alike, and compares them."""

import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Protocol

from ..model.results import Timing
from .conditions import Conditions
from .measurement import Candidate, KernelFailure, Measurement
from .sampling import (
    ENOUGH_LONG_SAMPLES,
    Samples,
    compare_kernels,
    hopeless_us,
    is_enough_for_a_loser,
    is_roughly_known,
    neighbourhood,
    overlap,
    rough_us,
)

MAX_BATCH_SIZE = 24
_CROWD = 8  # more kernels than this are a search for the fastest, as a sweep is


class TimedKernel(Protocol):
    """`take_turn` and `timing` raise `KernelFailure` if the kernel turns out to be wrong.

    For a kernel that `has_lost`, no drift matters any more, so it may take all its launches in one turn.
    """

    @property
    def times(self) -> Samples: ...
    def check(self) -> Measurement: ...
    def wants_more(self) -> bool: ...
    def has_time_left(self) -> bool: ...
    def take_turn(self, has_lost: bool = False) -> None: ...
    def timing(self) -> Timing: ...


def run(
    load: Callable[[Candidate], TimedKernel],
    candidates: list[Candidate],
    baseline: Candidate | None,
    conditions: Conditions,
    capacity: int = MAX_BATCH_SIZE,
    unload: Callable[[], None] = lambda: None,
    best_us: float | None = None,
) -> Iterator[tuple[str, Measurement]]:
    """A measurement for each candidate, and for the `baseline` if it had to be timed beside them.

    A batch has at most `capacity` candidates, and the baseline joins each. `unload` runs between batches.
    A search gives `best_us`, its best time so far, and gets rough times that are not taken in turns.
    """
    if best_us is not None:
        yield from _screen(load, candidates, best_us, capacity, unload)
        return
    others = [candidate for candidate in candidates if candidate is not baseline]
    size = min(MAX_BATCH_SIZE, capacity)
    baseline_reported, fastest = False, dict[str, float]()
    for start in range(0, max(1, len(others)), size):
        if start:
            unload()
        batch = Batch(load, fastest, is_crowd=len(others) > _CROWD)
        for candidate in others[start : start + size]:
            if failure := batch.add(candidate):
                yield candidate.name, failure
        baseline_needed = batch.kernels or (baseline in candidates and not baseline_reported)
        if baseline and baseline_needed and (failure := batch.add(baseline)):
            yield baseline.name, failure
            baseline = None
        for name, measurement in batch.run(baseline.name if baseline else None, conditions):
            if not baseline or name != baseline.name:
                yield name, measurement
            elif measurement["status"] != "passed":
                baseline = None
                yield name, measurement
            elif not baseline_reported:
                baseline_reported = True
                yield name, measurement


def _screen(
    load: Callable[[Candidate], TimedKernel],
    candidates: list[Candidate],
    best_us: float,
    capacity: int,
    unload: Callable[[], None],
) -> Iterator[tuple[str, Measurement]]:
    for index, candidate in enumerate(candidates):
        if index and not index % capacity:
            unload()
        kernel = load(candidate)
        if (measurement := kernel.check())["status"] == "passed":
            try:
                timing = _rough_timing(kernel, best_us)
                measurement = {**measurement, **timing}
                best_us = min(best_us, timing["call_us" if "delayed_by" in timing else "median_us"])
            except KernelFailure as failure:
                measurement = _failed_while_timed(failure)
        yield candidate.name, measurement


def _rough_timing(kernel: TimedKernel, best_us: float) -> Timing:
    while (rough := hopeless_us(kernel.times, best_us)) is None:
        if is_roughly_known(kernel.times) or not kernel.wants_more():
            return kernel.timing()
        kernel.take_turn()
    return Timing(median_us=round(rough, 3))


def _failed_while_timed(failure: KernelFailure) -> Measurement:
    return failure.measurement | {"message": f"while being timed: {failure}"}


class Batch:
    """The kernels that are timed together."""

    def __init__(
        self, load: Callable[[Candidate], TimedKernel], fastest: dict[str, float], is_crowd: bool
    ) -> None:
        """`fastest` has each sweep's best time in earlier batches, and gets those of this one.

        In a crowd, the kernels that belong to no sweep count as one.
        """
        self._load, self._fastest, self._is_crowd = load, fastest, is_crowd
        self._sweeps: dict[str, str] = {}  # by variant: its sweep, unless it has a previous version to match
        self.kernels: dict[str, TimedKernel] = {}  # those that have not failed
        self._measurements: dict[str, Measurement] = {}
        self._previous: dict[str, str] = {}  # the name of each kernel's previous version
        self._left_at: dict[str, int] = {}  # how many samples the baseline had when a kernel left the turns

    def add(self, candidate: Candidate) -> Measurement | None:
        """Check a kernel and its previous version. Returns the kernel's measurement if it fails."""
        if not self._check(candidate):
            return self._measurements[candidate.name]
        if candidate.previous:
            self._previous[candidate.name] = candidate.previous.name
            self._check(candidate.previous)
        elif candidate.swept or self._is_crowd:
            self._sweeps[candidate.name] = candidate.name.partition("[")[0] if candidate.swept else ""
        return None

    def _check(self, candidate: Candidate) -> bool:
        kernel = self._load(candidate)
        measurement = self._measurements[candidate.name] = kernel.check()
        if measurement["status"] == "passed":
            self.kernels[candidate.name] = kernel
        return candidate.name in self.kernels

    def _attempt(self, name: str, action: Callable[[], Timing | None]) -> None:
        try:
            if timing := action():
                self._measurements[name] = {**self._measurements[name], **timing}
        except KernelFailure as failure:
            del self.kernels[name]
            self._measurements[name] = _failed_while_timed(failure)

    def run(self, baseline: str | None, conditions: Conditions) -> Iterator[tuple[str, Measurement]]:
        names, order = list(self.kernels), random.Random(0)
        conditions.begin()
        while staying := self._staying(baseline):
            for name in order.sample(staying, len(staying)):
                if self.kernels[name].has_time_left():
                    self._attempt(name, partial(self.kernels[name].take_turn, self._has_lost(name, baseline)))
            conditions.poll()
        notes = conditions.end() if names else []
        for name, kernel in list(self.kernels.items()):
            self._attempt(name, kernel.timing)
        for name in (name for name in names if name not in self._previous.values()):
            measurement = self._measurements[name]
            if name in self.kernels:
                measurement["notes"] = [*measurement.get("notes", ()), *notes]
                self._compare(name, baseline)
            yield name, measurement

    def _with_previous(self, name: str) -> list[str]:
        return [each for each in (name, self._previous.get(name)) if each and each in self.kernels]

    def _staying(self, baseline: str | None) -> list[str]:
        """Who takes the next turn. Kernels that are compared must cover the same stretch of time.

        So a settled kernel stays while its previous version or a close rival does, and the baseline is last.
        """
        gone = {*self._left_at, *self._previous.values()}
        pairs = {name: self._with_previous(name) for name in self.kernels if name not in gone}
        near = {name: neighbourhood(self.kernels[name].times) for pair in pairs.values() for name in pair}
        beaten = self._beaten(near, baseline)
        unsettled = [name for name in near if name not in beaten and self.kernels[name].wants_more()]
        staying = []
        for name, pair in pairs.items():
            if name not in beaten and any(
                other in pair or overlap(near[name], near[other]) for other in unsettled
            ):
                staying += pair
            elif name != baseline:
                base = self.kernels.get(baseline or "")
                self._left_at[name] = len(base.times.gpu_us) if base else 0
        if staying and baseline and baseline not in staying:
            staying += self._with_previous(baseline)
        return staying

    def _beaten(self, names: Iterable[str], baseline: str | None) -> set[str]:
        """The variants that have lost, and have enough samples."""
        rough = ((name, rough_us(self.kernels[name].times)) for name in names if name in self._sweeps)
        known = {name: us for name, us in rough if us is not None}
        for name, us in known.items():
            self._fastest[self._sweeps[name]] = min(us, self._fastest.get(self._sweeps[name], us))
        lost = (name for name in known if self._has_lost(name, baseline))
        return {name for name in lost if is_enough_for_a_loser(self.kernels[name].times)}

    def _has_lost(self, name: str, baseline: str | None) -> bool:
        """Whether a variant is surely slower than its sweep's best, and not close to the baseline."""
        times = self.kernels[name].times
        best_us = self._fastest.get(self._sweeps[name]) if name in self._sweeps else None
        if best_us is None or hopeless_us(times, best_us) is None:
            return False
        base = self.kernels.get(baseline or "")
        return not (base and overlap(neighbourhood(times), neighbourhood(base.times)))

    def _compare(self, name: str, baseline: str | None) -> None:
        measurement, times = self._measurements[name], self.kernels[name].times
        if baseline != name and baseline in self.kernels:
            theirs = self.kernels[baseline].times
            meanwhile = theirs._replace(gpu_us=theirs.gpu_us[: max(self._left_at[name], ENOUGH_LONG_SAMPLES)])
            measurement["vs_baseline"] = compare_kernels(times, meanwhile)
            measurement["baseline_read"] = self._measurements[baseline].get("read", [])
        if (previous := self._previous.get(name)) in self.kernels:
            measurement["vs_previous"] = compare_kernels(times, self.kernels[previous].times)
        elif previous:
            measurement["uncompared"] = self._measurements[previous]["message"].partition("\n")[0]
