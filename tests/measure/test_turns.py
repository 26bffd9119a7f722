"""How a kernel's launches are spread over its turns, when they take long on the host."""

from types import SimpleNamespace

import pytest

from vfunc_tasks.measure import declared_timing
from vfunc_tasks.measure.declared_timing import TimedLaunches
from vfunc_tasks.measure.measurement import Candidate

KERNEL = Candidate("k", "", None, None, {}, True)


class SlowHost:
    """A checker whose launches take 100 µs on the GPU, and on the host as long as `seconds(launch)` says."""

    def __init__(self, monkeypatch, seconds):
        self.accepted, self.batches, self._seconds, self._now = {"k": [[], []]}, [], seconds, 0
        monkeypatch.setattr(declared_timing, "time", SimpleNamespace(perf_counter=lambda: self._now))

    def load(self, candidate):
        return SimpleNamespace(output=str)

    def right_outputs(self, candidate):
        return [[], []]

    def call(self, candidate, method, count, **rest):
        waits = [self._seconds(sum(self.batches) + index) + 0.0001 for index in range(count)]
        self.batches.append(count)
        self._now += sum(waits)
        return {"times": {"us": [100] * count, "breakdowns": [], "calls": [{"us": 1e6 * s} for s in waits]}}


def test_a_previous_version_s_slow_first_call_leaves_it_time_for_samples(monkeypatch):
    host = SlowHost(monkeypatch, lambda launch: 0.001 if launch else 0.5)
    kernel = TimedLaunches(host, False, KERNEL._replace(has_passed=True))
    while kernel.wants_more():
        kernel.take_turn()
    assert len(kernel.times.gpu_us) >= 30


@pytest.mark.parametrize(("seconds", "batches"), [(0.002, [2, 28]), (5, [2, 2])])
def test_a_loser_takes_its_launches_at_once_only_if_it_has_the_time(monkeypatch, seconds, batches):
    host = SlowHost(monkeypatch, lambda launch: seconds)
    kernel = TimedLaunches(host, False, KERNEL)
    for _ in batches:
        kernel.take_turn(has_lost=True)
    assert host.batches == batches
