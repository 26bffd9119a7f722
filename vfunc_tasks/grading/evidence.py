"""Gathers the results that a rubric needs for one submission: test, sanitize, profile and bench."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from ..api.session import Session
from ..cache.observations import Kind
from ..errors import UsageError, VfuncError
from ..model.commands import COMMANDS, PROFILE, TEST, Command
from ..model.events import DeviceChosen, Emit, ResultReady, StepFinished, StepRecord
from ..model.plan import Choice, RubricItem, RubricStep
from ..model.request import Request, Selection
from ..model.results import Method, Result
from ..system.scratch import Scratch
from .course import Course
from .intake import NotRun

Verdict = Result | NotRun
_Run = tuple[str, str, int]  # a target, a kernel and a case

# After a test with one of these, the later steps are not run: they would fail in the same way.
_FINAL = ("build_failed", "timeout", "missing")
NOT_TAKEN = "{} was not handed in"  # the compile error of the stub that replaces such a file
_NO_GPU = "speed is measured on a GPU, and this ran on the CPU"


class Evidence:
    def __init__(self, course: Course, lacking: Mapping[str, NotRun] = {}) -> None:
        """`lacking` has, for each file that could not be taken, the verdict on the kernels that need it."""
        self._course, self._lacking = course, lacking
        self.steps: list[StepRecord] = []
        self.results: list[Result] = []
        self._by_case: dict[tuple[str, str, str, int], Result] = {}  # by step, target, kernel and case
        self._methods: dict[tuple[str, str, str, int], Method] = {}
        self._settled = {
            (name, kernel["name"]): lacking[file]
            for name, target in course.targets.items()
            for kernel in target["kernels"]
            for file in kernel["files"]
            if file in lacking
        }
        self._logs: dict[tuple[str, str], str] = {}  # of failed compiles, by target and kernel
        self.paths_read: set[str] = set()  # the paths on this machine that the results may depend on
        self.questions: set[tuple[Kind, str]] = set()  # what else they depend on, such as a folder's names
        self.untracked = False  # a result depends on something that cannot be checked later
        self.device = ""
        self.fault = ""  # the error that kept a whole step from running

    def result(self, step: str, target: str, kernel: str, case: int) -> Verdict:
        found = self._by_case.get((step, target, kernel, case)) or self._settled.get((target, kernel))
        tested = self._by_case.get((TEST.name, target, kernel, case))
        if not found and tested and tested["status"] in _FINAL:
            return tested
        why = _NO_GPU if self._lacks_gpu_for(COMMANDS[step]) else self.fault or "it was not run"
        return found or NotRun(status="error", message=why)

    def settle_all(self, verdict: NotRun) -> None:
        """Give this verdict to every kernel that has none, for a submission with nothing to run."""
        for item in self._course.items:
            self._settled = {(item["target"], kernel): verdict for kernel in item["kernels"]} | self._settled

    @property
    def missing(self) -> bool:
        """Whether a kernel that is graded was not handed in."""
        kernels = ((item["target"], kernel) for item in self._course.items for kernel in item["kernels"])
        return any(self._settled[each]["status"] == "missing" for each in kernels if each in self._settled)

    def log(self, target: str, kernel: str) -> str:
        """The compiler's output for a kernel that did not build."""
        return self._logs.get((target, kernel.partition("[")[0]), "")

    def _lacks_gpu_for(self, command: Command) -> bool:
        return command.on_cpu != "emulate" and self.device == "cpu"

    def gather(self, session: Session, request: Request, emit: Emit) -> None:
        request = request._replace(run=request.run._replace(method=True))
        if any(item["rules"]["uses"] or item["rules"]["forbids"] for item in self._course.items):
            request = request._replace(build=request.build._replace(emit=["ptx"]))

        def ask(command: Command, wanted: Iterable[_Run], emulated: bool = False) -> None:
            options = request.run._replace(emulated=emulated)
            for chosen in self._by_pool(wanted):
                # With a selector, every chosen case is profiled, and not only those that the profiles name.
                selection = Selection(chosen=chosen, cases=["chosen"] if command is PROFILE else ())
                try:
                    self._ask(
                        session, request._replace(command=command, selection=selection, run=options), emit
                    )
                except UsageError:
                    raise
                except VfuncError as error:
                    self.fault = str(error)

        for command in (COMMANDS[step] for step in get_args(RubricStep)):
            if self._lacks_gpu_for(command):
                continue
            # The emulator counts even where there is a GPU, so that the score is the same on every machine.
            ask(command, self._still_needed(command), emulated=command is PROFILE)
            if command is PROFILE and self.device not in ("", "cpu"):
                ask(command, filter(self._is_uncounted, self._still_needed(command)))
            if self.fault and not self._by_case:
                return
        untested = (run for item in self._course.items for run in self._other_tests(item))
        ask(TEST, (run for run in untested if (TEST.name, *run) not in self._by_case))

    def _still_needed(self, command: Command) -> Iterator[_Run]:
        """The kernels and cases for which the command's result can still change the score."""
        for item in self._course.items:
            if command is not TEST and any(failed(result) for _, _, result in self.checks(item)):
                continue
            target, checks = item["target"], item["checks"] if command is TEST else []
            cases = item["cases"] if COMMANDS[item["step"]] is command else checks
            for kernel, case in itertools.product(item["kernels"], cases):
                settled = (target, kernel) in self._settled
                if not settled and self.result(TEST.name, target, kernel, case)["status"] not in _FINAL:
                    yield target, kernel, case

    def _is_uncounted(self, run: _Run) -> bool:
        return self.result(PROFILE.name, *run)["status"] in ("skipped", "error")

    def _own_runs(self, item: RubricItem, kernel: str) -> list[tuple[str, str, str, int]]:
        cases = [(item["step"], case) for case in item["cases"]] + [(TEST.name, c) for c in item["checks"]]
        return [(step, item["target"], kernel, case) for step, case in cases]

    def _other_tests(self, item: RubricItem) -> Iterator[_Run]:
        """A kernel may rightly launch nothing in an item's cases, which may be empty. These show its way."""
        cases = self._course.targets[item["target"]]["cases"]
        for kernel in item["rules"]["kernels"] if item["rules"]["min_threads"] else ():
            own = self._own_runs(item, kernel)
            has_passed = any(self.result(*key)["status"] == "passed" for key in own)
            if has_passed and all(self._methods.get(key, {}).get("launched") == {} for key in own):
                yield from ((item["target"], kernel, i) for i, c in enumerate(cases) if "test" in c["sets"])

    def methods(self, item: RubricItem, kernel: str) -> tuple[list[Method], bool]:
        """How a kernel works in an item's cases, and whether the launches of all that it passes are known."""
        others = [(TEST.name, *run) for run in self._other_tests(item) if run[1] == kernel]
        keys = [*self._own_runs(item, kernel), *others]
        untraced = [self.result(*key) for key in keys if "launched" not in self._methods.get(key, {})]
        is_whole = len(untraced) < len(keys) and all(failed(each) or ruled_out(each) for each in untraced)
        return [self._methods[key] for key in keys if key in self._methods], is_whole

    def checks(self, item: RubricItem) -> Iterator[tuple[str, int, Verdict]]:
        """The tests that a kernel must pass before its speed or its counters count."""
        for kernel in item["kernels"]:
            for case in item["checks"]:
                yield kernel, case, self.result(TEST.name, item["target"], kernel, case)

    def _by_pool(self, wanted: Iterable[_Run]) -> list[Choice]:
        pairs: dict[str, set[tuple[str, int]]] = {}
        for name, kernel, case in wanted:
            pairs.setdefault(name, set()).add((kernel, case))
        pools: dict[str | None, Choice] = {}
        for name, each in pairs.items():
            chosen = sorted({kernel for kernel, _ in each}), sorted({case for _, case in each})
            pools.setdefault(self._course.targets[name]["gpu_type"], {})[name] = chosen
        return list(pools.values())

    def _ask(self, session: Session, request: Request, emit: Emit) -> None:
        with contextlib.closing(session.events(request)) as events:
            for event in events:
                match event:
                    case DeviceChosen() if request.run.emulated:
                        continue
                    case DeviceChosen(device):
                        self.device = device
                    case StepFinished(step):
                        self.steps.append(step.copy())
                        if step["status"] == "failed" and step.get("output"):
                            name = step.get("kernel", "").partition("[")[0]
                            self._logs.setdefault((step.get("target", ""), name), step["output"])
                    case ResultReady(result):
                        result["step"] = request.command.name
                        if cause := self._cause_elsewhere(result):
                            result |= {"status": "error", "message": cause}
                        self.add(result)
                emit(event)
        for project in session.projects:
            self.paths_read.update(project.files.seen)
            self.questions.update(each for each in project.reads.asked if not Scratch.holds(each[1]))
            self.untracked |= project.reads.untracked

    def _cause_elsewhere(self, result: Result) -> str | None:
        """Why the kernel did not build, if that is not the student's fault."""
        if result["status"] != "build_failed":
            return None
        if (result["target"], "") in self._logs and self._course.has_own_driver(result["target"]):
            return f"the course's driver does not build: {result['message']}"
        for path, verdict in self._lacking.items():
            if verdict["status"] == "error" and NOT_TAKEN.format(path) in result["message"]:
                return verdict["message"]
        return None

    def add(self, result: Result) -> None:
        self.results.append(result)
        method = result.pop("method", Method())
        found = result.get("case_label", ""), result.get("case", {})
        for index, case in enumerate(self._course.targets[result["target"]]["cases"]):
            if (case["label"], case["values"]) == found:
                key = result["step"], result["target"], result["kernel"], index
                self._by_case[key], self._methods[key] = result, method


def failed(result: Verdict) -> bool:
    """Whether it failed through the student's fault, as opposed to being skipped or not judged."""
    return result["status"] in ("wrong", "crashed", *_FINAL)


def ruled_out(result: Verdict) -> bool:
    """Whether `requires` or the GPU's resources rule it out. Any other skip leaves the kernel unjudged."""
    message: str = result.get("message", "")
    return result["status"] == "skipped" and message.startswith(("requires ", "exceeds the GPU"))
