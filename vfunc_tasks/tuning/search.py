"""One search, of one kernel in one bench case. The compilers work on proposals while the GPU times others.

Only the thread that calls `run` touches the journal and the strategy. The others compile or run batches.
"""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, NamedTuple

from ..engine.run.runner_pool import RunnerPool
from ..model.request import RunOptions
from ..model.results import Outcome
from ..plan.space import Point, Space
from .analysis import Pruner
from .batches import Batches, Compiled, Ran, Site
from .contest import Contest, Decision
from .journal import Entry, Journal, entry_for, resources_in
from .strategy import Strategy

_LOCAL_BATCH, _REMOTE_BATCH, _MOST_CALLS = 8, 24, 16
_FEWEST_ROUNDS = 4  # a number of variants is spent in at least this many, so that the model can guide some
_FINALISTS, _CLOSE = 6, 1.1
_CLEAR_GAIN = 0.99  # a leader that takes less than this share of the kept winner's time challenges it
_CONTEST_SHARE = 0.15  # of the time, for challenges while other variants wait for the GPU
_FIRST_CONTEST_SECONDS = 0.5  # a guess
# A launch that takes both this long, and this many times the best, is ended.
_HANG_SECONDS, _HANG_FACTOR = 5, 200
_POLL_SECONDS = 0.05


class Goal(NamedTuple):
    case: int
    space: Space  # the variants whose `requires` hold, among those that were selected
    first: Point
    kept: Point | None  # the winner that the file has for this GPU and case
    starts: Sequence[Point]  # tried before any other
    options: RunOptions
    timeout: float
    may_end_early: bool  # a launch compiles nothing, so a very slow one can be told from the best time
    deadline: float  # by `time.monotonic`
    variants: float


class Observer(NamedTuple):
    before_results: Callable[[], None]  # raises if they are not of the code that the search began with
    progress: Callable[[Point | None], None]  # takes the leader
    won: Callable[[Ran], None]


class Search:
    def __init__(
        self,
        site: Site,
        batches: Batches,
        contest: Contest,
        journal: Journal,
        strategy: Strategy,
        goal: Goal,
        observer: Observer,
    ) -> None:
        self._site, self._batches, self._contest, self._journal = site, batches, contest, journal
        self._strategy, self._goal, self._observer = strategy, goal, observer
        self._pruner = Pruner(strategy.features, journal)
        self._starts = [point for point in dict.fromkeys(goal.starts) if point not in journal.entries]
        self._local = site.machine is not None
        self._lanes = 1 if self._local else min(site.gpus(), _MOST_CALLS) + 1  # one more is being compiled
        self._compiling: dict[Future[Any], Callable[[Any], None]] = {}  # each with what takes its result
        self._on_gpu: dict[Future[Any], Callable[[Any], None]] = {}
        self._ready: list[Compiled] = []
        self._proposed = 0
        self._revisited: set[Point] = set()
        self._kept, self._challengers = goal.kept, set[Point]()
        self._began = time.monotonic()
        self._challenging, self._contest_seconds, self._last_contest_seconds = False, 0.0, 0.0
        for point, entry in journal.entries.items():
            strategy.tell(point, entry.us)

    def run(self) -> Ran | None:
        """The winner; None if no variant passed."""
        try:
            with self._batches.compilers() as compilers:
                self._explore(compilers)
            return self._final()
        finally:
            self._journal.save()

    def _explore(self, compilers: RunnerPool) -> None:
        with ThreadPoolExecutor(self._lanes) as gpus, ThreadPoolExecutor(compilers.processes.jobs) as cores:
            try:
                # This starts the runner and prepares the case as it compiles.
                if self._local and self._starts:
                    self._screen(gpus, self._propose(1))
                while self._advance(gpus, partial(self._compile, cores, compilers)):
                    running = {**self._compiling, **self._on_gpu}
                    finished = wait(running, _POLL_SECONDS, FIRST_COMPLETED).done
                    self._site.processes.check()
                    if finished:
                        self._observer.before_results()
                    for future in finished:
                        self._compiling.pop(future, None)
                        self._on_gpu.pop(future, None)
                        running[future](future.result())
            finally:
                compilers.processes.cancelled.set()

    def _advance(self, gpus: ThreadPoolExecutor, compile: Callable[[Point], None]) -> bool:
        """Give work to whatever is idle. Returns whether there is any to wait for."""
        if self._out_of_time() or self._journal.fails_alike():
            return bool(self._on_gpu)
        while len(self._on_gpu) < self._lanes:
            if self._may_challenge():
                self._challenge(gpus)
            elif points := self._next_batch():
                self._screen(gpus, points)
            else:
                break
        if self._local:
            width = self._width(self._site.processes.jobs)
            # Until the first time comes, proposals are blind, and their compiles only delay it.
            ahead = 2 * width if math.isfinite(self._journal.best_us) else width
            for point in self._propose(min(width, ahead - len(self._ready)) - len(self._compiling)):
                compile(point)
        return bool(self._on_gpu or self._compiling or self._ready)

    def _out_of_time(self) -> bool:
        """Some is set aside for the final. However short the budget, one variant is tried."""
        spare = min(max(1, 2 * self._last_contest_seconds), (self._goal.deadline - self._began) / 4)
        return (
            time.monotonic() > self._goal.deadline - spare and self._goal.starts[0] in self._journal.entries
        )

    def _width(self, most: int) -> int:
        return int(min(most, max(2, self._goal.variants / _FEWEST_ROUNDS)))

    def _propose(self, count: int) -> list[Point]:
        if count <= 0:
            return []
        allowed = int(min(count, self._goal.variants - self._proposed))
        points, self._starts = self._starts[:allowed], self._starts[allowed:]
        for point in points:
            self._strategy.reserve(point)
        points += self._strategy.ask(allowed - len(points))
        self._proposed += len(points)
        if not points and self._strategy.is_exhausted:  # with nothing else to do, trust no prediction
            pruned = (point for point, entry in self._journal.entries.items() if entry.fate == "pruned")
            points = [point for point in pruned if point in self._goal.space and point not in self._revisited]
            self._revisited.update(points := points[:count])
        return points

    def _compile(self, cores: ThreadPoolExecutor, compilers: RunnerPool, point: Point) -> None:
        def take(compiled: Compiled) -> None:
            if compiled.outcome:
                self._record(point, entry_for(compiled.outcome))
            else:
                self._ready.append(compiled)

        self._compiling[cores.submit(self._batches.compile, compilers, point, self._goal.case)] = take

    def _next_batch(self) -> list[Point]:
        if not self._local:
            return self._propose(self._width(_REMOTE_BATCH * self._lanes) // self._lanes or 1)
        if not self._ready:
            return []
        # Until there is a time to compare with, a hanging variant is given the whole timeout.
        size = _LOCAL_BATCH if math.isfinite(self._journal.best_us) else 1
        if size > 1 and not self._goal.may_end_early:  # a batch of Python kernels compiles together
            size = max(size, self._width(self._site.processes.jobs))
        batch, self._ready = self._ready[:size], self._ready[size:]
        new = {
            each.point: resources_in(each.resources) for each in batch if each.point not in self._revisited
        }
        hopeless = self._pruner.hopeless({p: each for p, each in new.items() if p not in self._goal.starts})
        points = []
        for point, _, code, _ in batch:
            if twin := self._journal.with_code(code):
                self._record(point, twin)
            elif point in hopeless:
                self._record(point, Entry("pruned", hopeless[point], code, new[point]))
            else:
                points.append(point)
        return points or self._next_batch()

    def _screen(self, gpus: ThreadPoolExecutor, points: list[Point]) -> None:
        def take(outcomes: dict[Point, Outcome]) -> None:
            for point, outcome in outcomes.items():
                self._record(point, entry_for(outcome))
            self._journal.save(only_if_due=True)

        goal, best_us = self._goal, self._journal.best_us
        limit = max(_HANG_SECONDS, _HANG_FACTOR * best_us / 1e6) if goal.may_end_early else math.inf
        options = goal.options._replace(best_us=best_us, timeout=min(goal.timeout, limit))
        self._on_gpu[gpus.submit(self._batches.screen, points, goal.case, options)] = take

    def _record(self, point: Point, entry: Entry) -> None:
        self._journal.add(point, entry)
        self._strategy.tell(point, entry.us)
        self._observer.progress(next(iter(self._leaders(1)), None))

    def _leaders(self, most: int) -> list[Point]:
        """The fastest by their rough times, one for each code, as far as they are close to the first."""
        entries = self._journal.entries.items()
        ranked = sorted(
            (e.fate == "pruned", e.us, not e.is_measured, point, e.code) for point, e in entries if e.us
        )
        found: dict[object, Point] = {}
        limit = math.inf
        for _, us, _, point, code in ranked:
            if len(found) == most or us > limit:
                break
            if point in self._goal.space:
                found.setdefault(code or point, point)
                limit = min(limit, _CLOSE * us)
        return list(found.values())

    def _may_challenge(self) -> bool:
        """A new leader is soon checked and kept, so that an interruption loses little."""
        if (
            self._challenging
            or not (leaders := self._leaders(1))
            or leaders[0] in (self._kept, *self._challengers)
        ):
            return False
        kept = self._journal.entries.get(self._kept) if self._kept is not None else None
        if kept and kept.us and (self._journal.entries[leaders[0]].us or 0) > _CLEAR_GAIN * kept.us:
            return False
        idle = self._local and self._compiling and not self._ready
        more_to_come = self._compiling or self._ready or self._on_gpu or not self._local
        spent = self._contest_seconds + (self._last_contest_seconds or _FIRST_CONTEST_SECONDS)
        affordable = spent <= _CONTEST_SHARE * (time.monotonic() - self._began)
        return bool(more_to_come and (affordable or (idle and self._last_contest_seconds < 1)))

    def _challenge(self, gpus: ThreadPoolExecutor) -> None:
        def take(decision: Decision) -> None:
            self._challenging, self._last_contest_seconds = False, time.monotonic() - began
            self._contest_seconds += self._last_contest_seconds
            self._apply(decision)

        leaders, began, self._challenging = self._leaders(1), time.monotonic(), True
        self._challengers.update(leaders)
        self._on_gpu[gpus.submit(self._contest.decide, self._with_kept(leaders))] = take

    def _with_kept(self, points: list[Point]) -> list[Point]:
        """The kept winner is replaced only by a variant that beats it, or because it fails now."""
        kept = self._journal.entries.get(self._kept) if self._kept is not None else None
        defends = self._kept is not None and (not kept or kept.us)
        return list(dict.fromkeys([*points, self._kept] if defends and self._kept is not None else points))

    def _apply(self, decision: Decision) -> None:
        for point, entry in decision.failures.items():
            self._journal.disqualify(point, entry)
            self._strategy.tell(point, None)
        if decision.winner:
            self._kept = decision.winner.point
            self._observer.won(decision.winner)

    def _final(self) -> Ran | None:
        """Others move up for the finalists that fail, before the time of any of them counts."""
        while True:
            leaders, first = self._leaders(_FINALISTS), self._journal.entries.get(self._goal.first)
            baseline = self._goal.first if first and first.us else None
            if not (entrants := self._with_kept(leaders if baseline is None else [*leaders, baseline])):
                return None
            decision = Decision(None, self._contest.test(entrants))
            if not decision.failures:
                decision = self._contest.decide(entrants, baseline)
            self._observer.before_results()
            self._apply(Decision(None, decision.failures) if decision.failures else decision)
            if not decision.failures:
                return decision.winner
