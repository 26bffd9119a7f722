"""Times a kernel under a declared harness, and keeps checking its outputs meanwhile."""

import random
import time
from statistics import median

from ..model import call_time
from ..model.results import Timing
from ..model.trace import Times
from ..runtime.messages import RunnerReply
from .declared import POISONS, Checker
from .measurement import Candidate, KernelFailure, Measurement
from .sampling import CLOSE_SHARE, Sampler, Samples, launches_owed

_REPEATS_JUDGED = 8
_UNSEEN_TRIES = 8
_STEADY_US = 200  # one launch of this length is usually close to its median
_CERTAIN_DELAY_US, _LONG_BATCH = 2000, 16


class TimedLaunches:
    """A `TimedKernel`. With `warm`, its buffers are brought into L2 before each launch."""

    def __init__(self, checker: Checker, warm: bool, candidate: Candidate) -> None:
        self._checker, self._candidate, self._warm = checker, candidate, warm
        self._sampler = Sampler()
        self._batches = self._judged = 0
        self._delayed = False

    @property
    def times(self) -> Samples:
        sampler = self._sampler
        return Samples(
            sampler.samples, [call["us"] for call in sampler.calls], self._delayed, sampler.warm_up_us
        )

    def check(self) -> Measurement:
        if self._candidate.has_passed and not self._candidate.python:  # a JIT's first call is no sample
            return self._checker.skip_check(self._candidate)
        measurement = self._checker.check(self._candidate)
        if measurement["status"] != "passed" or not self._checker.site:
            return measurement
        try:
            notes = self._call("sample_as_a_site").get("notes")
        except KernelFailure as failure:
            return measurement | failure.measurement
        return measurement | {"notes": [*measurement.get("notes", ()), *notes]} if notes else measurement

    def wants_more(self) -> bool:
        return self._sampler.wants_more

    def has_time_left(self) -> bool:
        return not self._sampler.out_of_time

    def take_turn(self, has_lost: bool = False) -> None:
        """Outputs that vary keep to short batches, since their spot checks are counted by the batch."""
        at_once = has_lost and self._sampler.is_warm and self._is_deterministic
        self._sample(self._sampler.batch_of(launches_owed(self.times) if at_once else 0))
        if self._batches == 1 and self._candidate.has_passed:
            self._sampler.seconds = 0  # its first call may have set a library up, which is no sampling

    @property
    def _is_deterministic(self) -> bool:
        return all(len(sums) <= 1 for sums in self._checker.accepted[self._candidate.name])

    def _call(self, method: str, **arguments: object) -> RunnerReply:
        reply = self._checker.call(self._candidate, method, poison=POISONS[0], warm=self._warm, **arguments)
        self._checker.load(self._candidate).output()  # discard what it printed
        return reply

    def _sample(self, count: int) -> None:
        """Any output with new checksums is judged, unless the kernel's outputs vary, as sums of atomics do.

        Those get spot checks: one at random in batches 1, 2, 4 and so on, and a few that come twice.
        """
        self._checker.load(self._candidate)
        self._batches += 1
        accepted = self._checker.right_outputs(self._candidate)
        spot = random.randrange(count) if self._batches.bit_count() == 1 else count
        began = time.perf_counter()
        reply = self._call(
            "sample",
            count=count,
            first=self._batches
            % len(accepted),  # varies, so that counting calls does not reveal the input set
            accepted=accepted,
            judge_from=0 if self._is_deterministic else spot,
            judge_repeats=self._judged < _REPEATS_JUDGED + self._batches.bit_length(),
        )
        seconds, times = time.perf_counter() - began, reply["times"]
        if "checksums" in reply:
            self._judged += 1
            self._checker.judge(self._candidate, reply["checksums"], reply["input_set"], POISONS[0])
        if "problem" in times:
            raise KernelFailure("error", times["problem"])
        self._sampler.add(
            times["us"], times["breakdowns"], seconds, times["calls"], reply.get("launching_seconds", 0)
        )

    def timing(self) -> Timing:
        sampler = self._sampler
        allowance = call_time.PYTHON if self._candidate.python else call_time.COMPILED
        timing = sampler.summary(allowance)
        if "delayed_by" in timing and timing["call_us"] - timing["median_us"] < _CERTAIN_DELAY_US:
            # Short batches overstate a library's time on the host, so let one long batch decide.
            sampler.calls.clear()
            self._sample(_LONG_BATCH)
            timing = sampler.summary(allowance)
        self._delayed = "delayed_by" in timing
        if not self._candidate.has_passed:
            self._refuse_saved_answers()
        return timing | {"l2": "warm" if self._warm else "cold", "measure_seconds": round(sampler.seconds, 4)}

    def _refuse_saved_answers(self) -> None:
        """A kernel could save its answers for both input sets. It is then much slower on any other inputs."""
        self._checker.load(self._candidate)
        samples = self._sampler.samples
        usual = sorted(samples)[len(samples) * 9 // 10]
        usual_wait = median(call["us"] for call in self._sampler.calls)
        longest_wait = 3 * usual_wait + _CERTAIN_DELAY_US
        if usual >= _STEADY_US and (times := self._sample_unseen(1)):
            # If it keeps its reported time, a second launch would tell nothing more.
            keeps_time = times["us"][0] <= (1 + CLOSE_SHARE) * median(samples)
            if keeps_time and times["calls"][0]["us"] < longest_wait:
                return
        for _ in range(_UNSEEN_TRIES):
            if not (times := self._sample_unseen(2)):
                return
            first, again = times["us"]
            if first < min(1.5 * again, 2 * usual) + 5:
                # An answer that the host computed and saved shows only in the caller's wait.
                first, again = times["calls"][0]["us"], usual_wait
                if first < longest_wait:
                    return
            else:
                again = min(again, usual)
        takes = f"{first:,.0f} µs on new inputs and {again:,.0f} µs on known ones"
        raise KernelFailure("wrong", f"it reuses saved answers: it takes {takes}")

    def _sample_unseen(self, count: int) -> Times | None:
        times = self._call("sample_unseen", count=count).get("times")
        return times if times and "problem" not in times else None
