"""Decides a winner: the finalists pass every test case, and are then timed afresh, in turns."""

from collections.abc import Sequence
from typing import NamedTuple

from ..model.commands import CONTEST, TEST
from ..model.request import RunOptions
from ..plan.space import Point
from ..results.timing import counted_us
from .batches import Batches, Ran
from .journal import Entry, entry_for


class Decision(NamedTuple):
    winner: Ran | None
    failures: dict[Point, Entry]


class Contest:
    """For one kernel and bench case."""

    def __init__(self, batches: Batches, case: int, test_cases: list[int], options: RunOptions) -> None:
        self._batches, self._case, self._test_cases, self._options = batches, case, test_cases, options
        self._tested: set[Point] = set()

    def test(self, points: Sequence[Point]) -> dict[Point, Entry]:
        """Those that fail. A case that a variant's own `requires` rules out is not held against it."""
        untested, failures = [point for point in points if point not in self._tested], dict[Point, Entry]()
        if untested and self._test_cases:
            for point, run, kernel, execution in self._batches.run(
                TEST, untested, self._test_cases, self._options
            ):
                if kernel.artifact and execution.outcome["status"] != "passed":
                    where = f"in the test case {run.case['label']}: " if run.case["label"] else ""
                    failures.setdefault(point, entry_for(execution.outcome, where))
        self._tested.update(point for point in untested if point not in failures)
        return failures

    def decide(self, points: Sequence[Point], baseline: Point | None = None) -> Decision:
        """`baseline` is one of the points, with which the others are compared."""
        failures = self.test(points)
        if not (entrants := [point for point in points if point not in failures]):
            return Decision(None, failures)
        baseline = baseline if baseline in entrants else None
        timed = self._batches.run(CONTEST, entrants, [self._case], self._options, baseline)
        passed = [each for each in timed if each.execution.outcome["status"] == "passed"]
        failures |= {each.point: entry_for(each.execution.outcome) for each in timed if each not in passed}
        return Decision(
            min(passed, key=lambda each: counted_us(each.execution.outcome), default=None), failures
        )
