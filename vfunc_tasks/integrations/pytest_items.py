"""A manifest as pytest's nodes: a collector for each target, and a test for each kernel and test case."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import pytest

from ..api.session_pool import SessionPool
from ..cli.output.next_step import next_step
from ..cli.output.report import Report
from ..cli.output.terminal import Terminal
from ..errors import VfuncError, file_errors_explained
from ..model.commands import BUILD, TEST
from ..model.events import Event, Notice, ResultReady
from ..model.plan import Case
from ..model.request import Request, Selection
from ..model.results import Result
from ..system.supported import require_unix
from ..toolchain.messages import as_line
from . import DEVICE_PROPERTY


def _as_text(problem: VfuncError | Result, request: Request) -> str:
    """What the command would print."""
    text = io.StringIO()
    terminal = Terminal(text, interactive=False)
    if isinstance(problem, VfuncError):
        terminal.error(problem)
        return text.getvalue().rstrip()
    Report(TEST.name, "text", False, terminal, terminal, TEST).show(ResultReady(problem))
    for error in problem.get("diagnostics", ()):
        terminal.quote(as_line(error))
    if problem["status"] in ("wrong", "crashed") and (advice := next_step(request, problem)):
        terminal.labelled("help", advice)
    return text.getvalue().strip()


def _warn(event: Event) -> None:
    if isinstance(event, Notice) and event.level == "warning":
        warnings.warn(event.message, stacklevel=1)


class ManifestFile(pytest.File):
    def __init__(self, **node: Any) -> None:
        super().__init__(**node)
        self.sessions = SessionPool()
        self.request = Request(TEST, str(self.path.parent), on=self.config.getoption("vfunc_on"))

    def collect(self) -> Iterator["Target"]:
        """The plan is made without tools, so that every worker of xdist finds the same tests."""
        try:
            require_unix()  # before the imports that need it
            if "," in (self.request.on or ""):
                raise VfuncError("--vfunc-on takes one place")
            from ..engine.project.machine import DescribedMachine
            from ..engine.project.planning import plan_for
            from ..engine.project.selection import select

            request = self.request._replace(command=BUILD)
            with (
                file_errors_explained(),
                self.sessions.lend(None) as session,
                session.open(request, _warn) as context,
            ):
                plan, root = plan_for(context.project, DescribedMachine()), context.project.root
            targets = select(plan, request._replace(selection=Selection(list(plan["targets"]))), root, TEST)
        except VfuncError as error:
            raise self.CollectError(_as_text(error, self.request)) from None
        for each in targets:
            cases = {index: each.target["cases"][index] for index in each.cases}
            kernels = [variant["name"] for variant in each.variants]
            yield Target.from_parent(self, name=each.name, kernels=kernels, cases=cases)

    def setup(self) -> None:
        self.sessions.__enter__()

    def teardown(self) -> None:
        self.sessions.__exit__()


class Target(pytest.Collector):
    def __init__(self, *, kernels: list[str], cases: dict[int, Case], **node: Any) -> None:
        super().__init__(**node)
        self._kernels, self._cases = kernels, cases
        self.manifest = cast(ManifestFile, self.parent)
        self._waiting: dict[tuple[str, int], Result] = {}  # of tests whose turn has not yet come
        self._begun: set[int] = set()  # the cases

    def collect(self) -> Iterator["KernelTest"]:
        for index, case in self._cases.items():
            for kernel in self._kernels:
                base, _, values = kernel.removesuffix("]").partition("[")
                details = "-".join(filter(None, [values, case["label"]]))
                name = f"{base}[{details}]" if details else base
                yield KernelTest.from_parent(self, name=name, kernel=kernel, case=index)

    def teardown(self) -> None:
        self._waiting.clear()
        self._begun.clear()

    def result_of(self, test: "KernelTest") -> Result:
        """A case's first test runs all of its selected kernels, so that they compile side by side.

        A worker of xdist is not told which tests it will get, so it runs one at a time.
        """
        if (test.kernel, test.case) not in self._waiting:
            is_alone = hasattr(self.config, "workerinput") or test.case in self._begun
            self._begun.add(test.case)
            tests = (each for each in self.session.items if isinstance(each, KernelTest))
            others = [] if is_alone else [t.kernel for t in tests if t.parent is self and t.case == test.case]
            self._run([test.kernel, *others], test.case)
        if not (result := self._waiting.pop((test.kernel, test.case), None)):
            raise VfuncError("the manifest no longer has this kernel and case", "run pytest again")
        return result

    def _run(self, kernels: list[str], index: int) -> None:
        case, chosen = self._cases[index], Selection(chosen={self.name: (kernels, [index])})
        request = self.manifest.request._replace(selection=chosen)
        with (
            self.manifest.sessions.lend(None) as session,
            contextlib.closing(session.events(request)) as events,
        ):
            for event in events:
                _warn(event)
                if isinstance(event, ResultReady) and event.result["case"] == case["values"]:
                    name = event.result["kernel"]  # that of a tuned kernel has its winner's values
                    self._waiting[name if name in kernels else name.partition("[")[0], index] = event.result


class KernelTest(pytest.Item):
    def __init__(self, *, kernel: str, case: int, **node: Any) -> None:
        super().__init__(**node)
        self.kernel, self.case = kernel, case
        self.extra_keyword_matches.add(self.name.replace("=", ":"))  # `-k` cannot spell an equals sign

    def runtest(self) -> None:
        target = cast(Target, self.parent)
        try:
            result = target.result_of(self)
        except VfuncError as error:
            raise pytest.fail.Exception(_as_text(error, target.manifest.request), pytrace=False) from None
        if "observed_at" in result:
            device = "the CPU, emulated" if "emulated" in result else result["device"]
            self.user_properties.append((DEVICE_PROPERTY, device))
        if result["status"] == "skipped":
            pytest.skip(f"{result['target']}/{result['kernel']}: {result['message']}")
        if result["status"] != "passed":
            pytest.fail(_as_text(result, target.manifest.request), pytrace=False)
        self.add_report_section("call", "notes", "\n".join(result.get("notes", ())))
        self.add_report_section("call", "stdout", result.get("output", ""))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.nodeid.partition("::")[2]
