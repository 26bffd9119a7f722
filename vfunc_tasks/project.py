"""vfunc from Python."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Literal, Self

from .api import arguments
from .api.arguments import CaseSelector, Seed, Selector
from .api.session_pool import SessionPool
from .errors import UsageError
from .model import results
from .model.commands import BENCH, BUILD, COMMANDS, PROFILE, RUN, SANITIZE, TEST, TUNE, Command
from .model.events import Event, Notice, ResultReady, StepFinished, StepMeasured, StepStarted
from .model.request import Budget, BuildOptions, Request, RunOptions, Selection
from .results.models import Grade, Progress, Result
from .system.supported import require_unix

if TYPE_CHECKING:
    from .operators.registration import Operator

Path = str | os.PathLike[str]


class Project:
    """The project whose `vfunc.toml` is in `dir` or above it.

    Each command yields a `Result` for every kernel and case as it finishes; nothing happens until you
    iterate, and closing the iterator stops the work. A kernel's failure is a result. A problem with the
    manifest, the tools or the GPU raises `VfuncError`.

    `target`, `kernel`, `case` and `arch` select as the command's options do, by one value or several; a
    case may also be a dict of values. `params` sets values in every case. `sources` maps kernel names to
    source text: CUDA, or Python if the name ends in `.py`. Those kernels join the selected targets, each in
    place of one of the same name, and are the default selection. They take the settings of the kernel
    that `like` names.

    `progress` is called with a `Progress` for each step, in the thread that iterates.
    In a `with` statement, the project keeps its processes and prepared cases from one call to the next.
    """

    def __init__(
        self,
        dir: Path = ".",
        *,
        nvcc: str | None = None,
        ccbin: str | None = None,
        progress: Callable[[Progress], object] | None = None,
    ) -> None:
        require_unix()  # before the imports that need it
        from .engine.project.state import find_root

        self._directory = os.path.abspath(dir)
        self._build = BuildOptions(nvcc=nvcc, ccbin=ccbin)
        self.root = find_root(self._directory)
        self._progress, self._sessions = progress, SessionPool()

    def __enter__(self) -> Self:
        self._sessions.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._sessions.__exit__(*error)

    def build(
        self,
        target: Selector = (),
        kernel: Selector = (),
        case: CaseSelector = (),
        arch: Selector = (),
        *,
        sources: Mapping[str, str] | None = None,
        like: str | None = None,
        params: Mapping[str, object] | None = None,
        jobs: int | None = None,
        fresh: bool = False,
    ) -> Iterator[Result]:
        chosen = arguments.selection(target, kernel, case, sources, like)
        return self._results(
            self._request(BUILD, chosen, arch, arguments.run_options(params), None, jobs, fresh)
        )

    def run(
        self,
        target: Selector = (),
        kernel: Selector = (),
        case: CaseSelector = (),
        arch: Selector = (),
        *,
        sources: Mapping[str, str] | None = None,
        like: str | None = None,
        params: Mapping[str, object] | None = None,
        on: str | None = None,
        jobs: int | None = None,
        fresh: bool = False,
        seed: Seed = 0,
        timeout: float | None = None,
        args: Selector = (),
    ) -> Iterator[Result]:
        """Runs a program on its first case. The result has its `output` and `exit_code`."""
        chosen = arguments.selection(target, kernel, case, sources, like)
        options = arguments.run_options(params, seed, timeout)._replace(args=arguments.selectors(args))
        return self._results(self._request(RUN, chosen, arch, options, on, jobs, fresh))

    def test(
        self,
        target: Selector = (),
        kernel: Selector = (),
        case: CaseSelector = (),
        arch: Selector = (),
        *,
        sources: Mapping[str, str] | None = None,
        like: str | None = None,
        params: Mapping[str, object] | None = None,
        on: str | None = None,
        jobs: int | None = None,
        fresh: bool = False,
        seed: Seed = 0,
        timeout: float | None = None,
    ) -> Iterator[Result]:
        chosen = arguments.selection(target, kernel, case, sources, like)
        options = arguments.run_options(params, seed, timeout)
        return self._results(self._request(TEST, chosen, arch, options, on, jobs, fresh))

    def bench(
        self,
        target: Selector = (),
        kernel: Selector = (),
        case: CaseSelector = (),
        arch: Selector = (),
        *,
        sources: Mapping[str, str] | None = None,
        like: str | None = None,
        params: Mapping[str, object] | None = None,
        on: str | None = None,
        jobs: int | None = None,
        fresh: bool = False,
        seed: Seed = 0,
        timeout: float | None = None,
        timer: Literal["events"] | None = None,
        warm: bool = False,
        sample: int | None = None,
        against: str | None = None,
    ) -> Iterator[Result]:
        chosen = arguments.selection(target, kernel, case, sources, like, sample)
        options = arguments.run_options(params, seed, timeout, timer, warm)._replace(against=against)
        return self._results(self._request(BENCH, chosen, arch, options, on, jobs, fresh))

    def sanitize(
        self,
        target: Selector = (),
        kernel: Selector = (),
        case: CaseSelector = (),
        arch: Selector = (),
        *,
        sources: Mapping[str, str] | None = None,
        like: str | None = None,
        params: Mapping[str, object] | None = None,
        on: str | None = None,
        jobs: int | None = None,
        fresh: bool = False,
        seed: Seed = 0,
        timeout: float | None = None,
    ) -> Iterator[Result]:
        chosen = arguments.selection(target, kernel, case, sources, like)
        options = arguments.run_options(params, seed, timeout)
        return self._results(self._request(SANITIZE, chosen, arch, options, on, jobs, fresh))

    def profile(
        self,
        target: Selector = (),
        kernel: Selector = (),
        case: CaseSelector = (),
        arch: Selector = (),
        *,
        sources: Mapping[str, str] | None = None,
        like: str | None = None,
        params: Mapping[str, object] | None = None,
        on: str | None = None,
        jobs: int | None = None,
        fresh: bool = False,
        seed: Seed = 0,
        timeout: float | None = None,
    ) -> Iterator[Result]:
        chosen = arguments.selection(target, kernel, case, sources, like)
        options = arguments.run_options(params, seed, timeout)
        return self._results(self._request(PROFILE, chosen, arch, options, on, jobs, fresh))

    def tune(
        self,
        target: Selector = (),
        kernel: Selector = (),
        case: CaseSelector = (),
        arch: Selector = (),
        *,
        sources: Mapping[str, str] | None = None,
        like: str | None = None,
        params: Mapping[str, object] | None = None,
        budget: int | str | None = None,
        on: str | None = None,
        jobs: int | None = None,
        fresh: bool = False,
        seed: Seed = 0,
        timeout: float | None = None,
        timer: Literal["events"] | None = None,
        warm: bool = False,
    ) -> Iterator[Result]:
        """Yields the winners. `budget` is a number of variants, or a time such as `"90s"`."""
        chosen = arguments.selection(target, kernel, case, sources, like)
        options = arguments.run_options(params, seed, timeout, timer, warm)
        limit = Budget() if budget is None else Budget.parse(budget)
        return self._results(
            self._request(TUNE, chosen, arch, options, on, jobs, fresh)._replace(budget=limit)
        )

    def grade(
        self,
        submission: Path | None = None,
        *,
        target: Selector = (),
        arch: Selector = (),
        hidden: Path | None = None,
        unconfined: bool = False,
        on: str | None = None,
        jobs: int | None = None,
        fresh: bool = False,
        seed: Seed | None = None,
    ) -> Grade:
        """Score a submission's folder, zip or file by the rubric; by default, the project's own files."""
        from .grading import single

        chosen = Selection(arguments.selectors(target))
        request = self._request(TEST, chosen, arch, RunOptions(), on, jobs, fresh)
        source, cases = (None if path is None else os.path.abspath(path) for path in (submission, hidden))
        with self._sessions.lend(request.jobs) as session:
            graded = single.grade(
                session, request, source, cases, arguments.seed_of(seed), not unconfined, self._tell
            )
        return Grade.model_validate(graded)

    def load(self, target: str, kernel: Selector = (), *, jobs: int | None = None) -> "Operator":
        """Build and check a target's kernel, and return it as a torch operator.

        Raises `VfuncError` if the kernel does not pass. `kernel` also selects among the kernels of the
        target's `backward`. Of several, a call uses the first whose `requires` hold.
        """
        from .api import shipping

        if not isinstance(target, str):
            raise UsageError(f"`target` must be one target's name, not {target!r}")
        chosen = Selection([target], arguments.selectors(kernel))
        request = self._request(TEST, chosen, (), RunOptions(), None, jobs, False)
        return shipping.load(lambda: self._sessions.lend(request.jobs), request)

    def _request(
        self,
        command: Command,
        selection: Selection,
        arch: Selector,
        options: RunOptions,
        on: str | None,
        jobs: int | None,
        fresh: bool,
    ) -> Request:
        if not isinstance(on, str | None):
            raise UsageError(f"`on` is text, as for --on, and is given {type(on).__name__}")
        build, jobs = self._build._replace(archs=arguments.selectors(arch)), arguments.whole("jobs", jobs, 1)
        return Request(
            command, self._directory, selection, build=build, run=options, on=on, jobs=jobs, fresh=fresh
        )

    def _results(self, request: Request) -> Iterator[Result]:
        logs = _FailedBuilds()
        with (
            self._sessions.lend(request.jobs) as session,
            contextlib.closing(session.events(request)) as events,
        ):
            for event in events:
                logs.note(event)
                self._tell(event)
                if isinstance(event, ResultReady):
                    yield Result.model_validate(logs.added_to(event.result))

    def _tell(self, event: Event) -> None:
        if isinstance(event, Notice) and event.level == "warning":
            warnings.warn(event.message, stacklevel=3)
        elif self._progress and (step := _progress_of(event)):
            self._progress(Progress.model_validate(step))


def _progress_of(event: Event) -> Mapping[str, object] | None:
    match event:
        case StepStarted(step, reason):
            return {**step, "status": "started", "reason": reason}
        case StepMeasured(step) if step["kind"] in COMMANDS and COMMANDS[step["kind"]].tool == "time":
            return {**step, "status": "measured"}
        case StepFinished(record):
            return record
    return None


class _FailedBuilds:
    """Gives a result the compiler's whole output. The command's JSON has that among its steps."""

    def __init__(self) -> None:
        self._logs: dict[tuple[str, str], list[str]] = {}  # by target and kernel; a driver's has no name

    def note(self, event: Event) -> None:
        if (
            isinstance(event, StepFinished)
            and (step := event.step)["status"] == "failed"
            and "output" in step
        ):
            kernel = step.get("kernel", "")
            # The step's name also has the case values that are compiled in, which the result's has not.
            for name in {kernel, kernel.partition("[")[0]}:
                self._logs.setdefault((step.get("target", ""), name), []).append(step["output"])

    def added_to(self, result: results.Result) -> results.Result:
        if "diagnostics" not in result or "output" in result:
            return result
        target, kernel, errors = result["target"], result["kernel"], result["diagnostics"]
        own = self._logs.get((target, kernel)) or self._logs.get((target, kernel.partition("[")[0]), [])
        logs = dict.fromkeys([*own, *self._logs.get((target, ""), ())])
        text = "".join(log for log in logs if any(error["message"] in log for error in errors))
        return result | {"output": text} if text else result
