"""Carries out a request to tune: a search for each selected kernel and bench case, and a result for each."""

import math
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

from threadpoolctl import threadpool_limits

from ..cache.files import Files
from ..cache.store import key_of
from ..engine import pipeline
from ..engine.actions import CaseRun, KernelCase
from ..engine.backend import Backend, Execution
from ..engine.pipeline import Planned
from ..engine.project import planning, tuned_file
from ..engine.project.deps import LOCK
from ..engine.project.selection import select, whole_kernels
from ..engine.project.state import ProjectState
from ..engine.reporting import Reporter
from ..engine.run.tools import DEFAULT_TIMEOUT
from ..engine.schedule import short_turns
from ..errors import UsageError, VfuncError
from ..manifest import NAME
from ..model.commands import TUNE
from ..model.events import SearchProgress, StepPlanned
from ..model.plan import Case, Plan, Target, Variant, function_files
from ..model.results import FailedVariant, Outcome, Status
from ..model.results import Search as Summary
from ..model.winners import FILE, Winner
from ..plan import scan, sweeps
from ..plan.space import Point, Space
from ..plan.tuned import TunedKernel
from ..results.timing import counted_us
from . import analysis
from .batches import Batches, Ran, Site
from .contest import Contest
from .journal import Journal
from .search import Goal, Observer, Search
from .strategy import Strategy

DEFAULT_SECONDS = 60  # for each search
_REPEAT_A_MACRO = "give a macro several values, as in --flags '-DBLOCK=128 -DBLOCK=256'"
_MOST_STARTS = 8  # winners of other cases and GPUs


class _Subject(NamedTuple):
    """What one search is about."""

    target_name: str
    target: Target
    variant: Variant  # stands for the whole space
    case: int


def carry_out(
    project: ProjectState, site: Site, targets: Collection[str] | None = None, share: float = 1
) -> Planned:
    """`targets` narrows the selection. They get this `share` of a budget in seconds."""
    began, request, backend = time.monotonic(), project.request, site.backend(project)
    machine, plan = backend.machine(), backend.plan()
    subjects = _subjects(project, plan, targets)
    planned = Planned(plan, machine, pipeline.gpu_for(request, backend, machine))
    backend.prepare([])
    # The compilers hold every core, so more threads for numpy would only wait for each other.
    with short_turns(), threadpool_limits(1, "blas"):
        for done, subject in enumerate(subjects):
            seconds, variants = request.budget
            if seconds:
                seconds = max(0, began + share * seconds - time.monotonic()) / (len(subjects) - done)
            elif not variants:
                seconds = DEFAULT_SECONDS
            with planning.open_space(project, machine, subject.target_name, subject.variant["base"]) as tuned:
                _Tuning(project, site, backend, planned, subject, tuned).run(seconds, variants)
    return planned


def _subjects(project: ProjectState, plan: Plan, targets: Collection[str] | None) -> list[_Subject]:
    request = project.request._replace(selection=whole_kernels(project.request.selection))
    found = [
        _Subject(selected.name, selected.target, variant, case)
        for selected in select(plan, request, project.root, TUNE)
        for variant in selected.variants
        for case in selected.cases
        if "tunable" in variant
    ]
    if not found:
        help = _REPEAT_A_MACRO if request.files.problem else "give a define or a param a list of values"
        raise UsageError("no selected kernel has a sweep to search", help)
    return [subject for subject in found if targets is None or subject.target_name in targets]


class _Tuning:
    """Sets one search up, keeps its winners, and reports its result."""

    def __init__(
        self,
        project: ProjectState,
        site: Site,
        backend: Backend,
        planned: Planned,
        subject: _Subject,
        tuned: TunedKernel,
    ) -> None:
        assert planned.gpu
        self._project, self._site, self._subject, self._tuned = project, site, subject, tuned
        self._gpu, self._case = planned.gpu["name"], subject.target["cases"][subject.case]
        self._reporter = Reporter(project, planned.plan, planned.gpu, backend.scope)
        self._kernel = KernelCase(tuned.name, subject.variant | {"swept": False}, {}, None)
        self._run = CaseRun(TUNE, subject.target_name, subject.target, [subject.case], [self._kernel])
        self._step = self._run.step(self._kernel, TUNE.name)
        self._code = tuned_file.code_of(project.files, subject.variant["tunable"])
        self._digests = {path: project.files.digest(path) for path in self._inputs()}
        self._batches = Batches(project, site, tuned, self._gpu)
        self._journal = Journal(project.store, self._journal_key(planned), tuned.sweep, project.request.fresh)
        self._space = tuned.space_for(self._case["values"], self._selected_space())
        self._extent, self._warned = "", False
        self._is_kept = not project.request.files.problem  # no manifest has that kernel, to use a winner

    def _inputs(self) -> list[str]:
        """The project's files on which the variants' verdicts and times depend, as far as a scan can tell."""
        files, (_, target, variant, _) = self._project.files, self._subject
        harness, folders = self._case["harness"], variant["tunable"]["folders"]
        others = [*variant["tunable"]["driver"], *(function_files(harness) if harness else ())]
        others += [
            path
            for each in target["kernels"]
            if each["name"] == target["reference"]
            for path in each["files"]
        ]
        data = [
            path for job in variant["jobs"] if "program" in job for path in job["program"]["data"].values()
        ]
        used = scan.reach(others, [".", *folders], files.source)[0]
        return [NAME, *tuned_file.sources_of(files, variant["tunable"]), *used, *target["data"], *data]

    def _journal_key(self, planned: Planned) -> str:
        """The manifest's lists are no part of it, so a search goes on after one has been made longer."""
        project, subject, cuda = self._project, self._subject, planned.machine.cuda
        request, files = project.request, {path: each for path, each in self._digests.items() if path != NAME}
        tools = [self._gpu, cuda and cuda["identity"], project.vfunc_digest, Files(project.root).digest(LOCK)]
        run, build = request.run, request.build
        options = [
            run.timeout,
            run.timer,
            run.warm,
            run.args,
            run.env or {},
            run.params or {},
            build.archs,
            build.flags,
        ]
        what = [
            subject.target_name,
            self._tuned.name,
            self._case["values"],
            subject.variant["tunable"]["tables"],
        ]
        return key_of(["journal", what, self._code, files, tools, options])

    def _selected_space(self) -> Space:
        tuned, selectors = self._tuned, self._project.request.selection.kernels
        if tuned.name in selectors or not (parts := tuned.parts_named(selectors)):
            return tuned.sweep.space
        space = Space([box for part in parts for box in part.boxes], tuned.sweep.space.conditions)
        if sweeps.first(space) is None:
            named = next(each for each in selectors if each.partition("[")[0] == tuned.name)
            raise UsageError(f"`{tuned.name}` has no variant `{named}`", "see its lists and `where`")
        return space

    def run(self, seconds: float | None, variants: int | None) -> None:
        project, sweep, journal = self._project, self._tuned.sweep, self._journal
        budget = f"for {seconds:,.0f} s" if seconds is not None else f"trying up to {variants:,}"
        earlier = f", after {len(journal.entries):,} tried earlier" if journal.entries else ""
        self._extent = f"{self._space.size:,} combinations, {budget}{earlier}"
        if project.request.explain:
            return project.emit(StepPlanned(self._step, [self._extent]))
        if (first := sweeps.first(self._space)) is None:
            return self._deliver(
                Outcome(status="skipped", message="no variant's `requires` hold in this case")
            )
        goal = self._goal(first, time.monotonic() + (math.inf if seconds is None else seconds), variants)
        self._progress(None)
        axes = [[option and option.options[0] for option in options] for options in sweep.options]
        strategy = Strategy(self._space, axes, project.request.run.seed + len(journal.entries))
        cases = self._subject.target["cases"]
        tests = [index for index, case in enumerate(cases) if "test" in case["sets"] and index != goal.case]
        self._warn_before_searching(cases)
        contest = Contest(self._batches, goal.case, tests, goal.options)
        observer = Observer(self._require_unchanged, self._progress, self._keep)
        winner = Search(self._site, self._batches, contest, journal, strategy, goal, observer).run()
        self._report(winner, self._summary(strategy))

    def _warn_before_searching(self, cases: Sequence[Case]) -> None:
        tuned, note = self._tuned, self._project.note
        if not any("test" in case["sets"] and case["values"] != self._case["values"] for case in cases):
            note(f"`{tuned.target}` has no other test case, so the winner is checked in the bench case alone")
        for winner in tuned.lost_winners:
            if (winner["gpu"], winner["case"]) == (self._gpu, self._case["values"]):
                note(f"the sweep has lost the kept winner of `{tuned.name}`, so this search replaces it")

    def _goal(self, first: Point, deadline: float, variants: int | None) -> Goal:
        tuned, (_, target, variant, case), values = self._tuned, self._subject, self._case["values"]
        options = self._project.request.run
        valid = [(winner, point) for winner, point in tuned.winners if point in tuned.space_for(values)]
        kept = next((p for w, p in valid if (w["gpu"], w["case"]) == (self._gpu, values)), None)
        others = [point for winner, point in sorted(valid, key=lambda pair: pair[0]["gpu"] != self._gpu)]
        starts = [point for point in (kept, first, *others[:_MOST_STARTS]) if point is not None]
        return Goal(
            case=case,
            space=self._space,
            first=first,
            kept=kept,
            starts=[point for point in starts if point in self._space],
            options=options,
            timeout=options.timeout or target["timeout"] or DEFAULT_TIMEOUT,
            may_end_early=all(
                each["kind"] in ("module", "library") for each in variant["artifacts"].values()
            ),
            deadline=deadline,
            variants=variants or math.inf,
        )

    def _require_unchanged(self) -> None:
        now = Files(self._project.root, self._project.files.memo)
        for path, digest in self._digests.items():
            if now.digest(path) != digest:
                help = "what it had found before is kept; run it again"
                raise VfuncError(f"{path} changed during the search", help)

    def _progress(self, leader: Point | None) -> None:
        entries = self._journal.entries
        failed = sum(entry.us is None and entry.fate != "too_large" for entry in entries.values())
        event = SearchProgress(self._step, self._extent, len(entries), failed)
        if leader is not None:
            event = event._replace(best=self._batches.name(leader), best_us=entries[leader].us or 0)
        elif failed and not self._warned and math.isinf(self._journal.best_us):
            # The user may rather mend it than wait.
            point, entry = next(
                pair for pair in entries.items() if pair[1].us is None and pair[1].fate != "too_large"
            )
            why = entry.message.partition("\n")[0]
            self._project.note(f"no variant has passed yet; {self._batches.name(point)}: {why}")
            self._warned = True
        self._project.emit(event)

    def _keep(self, ran: Ran) -> None:
        winner = Winner(
            target=self._subject.target_name,
            kernel=self._tuned.name,
            gpu=self._gpu,
            case=self._case["values"],
            params=self._tuned.sweep.choices(ran.point),
            time_us=counted_us(ran.execution.outcome),
            code=self._code,
        )
        if self._is_kept:
            tuned_file.keep(self._project, winner)

    def _summary(self, strategy: Strategy) -> Summary:
        entries = {point: entry for point, entry in self._journal.entries.items() if point in self._space}
        failures: dict[str, FailedVariant] = {}
        improved: dict[int, float] = {}
        for number, (point, entry) in enumerate(entries.items(), 1):
            if entry.us is None:
                failure = FailedVariant(
                    kernel=self._batches.name(point), cause=entry.fate, message=entry.message
                )
                failures.setdefault(entry.fate, failure)
            elif entry.is_measured and entry.us < min(improved.values(), default=math.inf):
                improved[number] = entry.us
        complete = strategy.covers(entries)
        return Summary(
            combinations=self._space.size,
            complete=complete,
            counts=dict(Counter(entry.fate for entry in entries.values())),
            failures=list(failures.values()),
            improved_at=list(improved),
            improved_to_us=list(improved.values()),
            importance=analysis.importance(
                strategy.features, self._journal, self._tuned.sweep.names, complete
            ),
        )

    def _report(self, winner: Ran | None, summary: Summary) -> None:
        if not winner:
            # One real failure says more than many variants that are too large.
            causes = Counter(
                {each["cause"]: summary["counts"][each["cause"]] for each in summary["failures"]}
            )
            cause = max(causes, key=lambda each: (each not in ("too_large", "skipped"), causes[each]))
            status = cast(Status, "skipped" if cause == "too_large" else cause)
            return self._deliver(Outcome(status=status, message="no variant passed"), summary)
        outcome = winner.execution.outcome.copy()
        if compared := outcome.pop("vs_baseline", None):
            assert winner.run.baseline
            summary["vs_first"] = compared | {"against": winner.run.baseline.name}
        if self._is_kept and not self._subject.variant["tunable"]["used"]:
            note = f"its winner is used by other commands once `{self._tuned.name}` has `tune = true`"
            outcome["notes"] = [*outcome.get("notes", ()), note]
        kernel = winner.kernel._replace(variant=winner.kernel.variant | {"swept": False})
        self._deliver(outcome, summary, kernel)
        if self._is_kept:
            self._project.note(f"the winner is kept in {self._project.label(FILE)}")

    def _deliver(
        self, outcome: Outcome, summary: Summary | None = None, kernel: KernelCase | None = None
    ) -> None:
        outcome = cast(
            Outcome,
            {"observed_at": round(time.time(), 3), **outcome, **({"search": summary} if summary else {})},
        )
        # Without a winner the result has the sweep's name, which no variant has, so history leaves it out.
        run = self._run._replace(command=TUNE._replace(history=kernel is not None))
        self._reporter.deliver(run, [(kernel or self._kernel, Execution(outcome))], last=True)
