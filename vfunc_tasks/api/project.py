"""vfunc from Python."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Literal, Self

from ..errors import UsageError
from ..model import environment
from ..model.commands import BENCH, BUILD, TEST, TUNE, Command
from ..model.events import Notice, ResultReady
from ..model.expressions import as_text
from ..model.request import Budget, BuildOptions, Request, RunOptions, Selection, random_seed
from ..results.models import Result
from ..system.supported import require_unix

if TYPE_CHECKING:
    from ..operators.registration import Operator
    from .session import Session

Selector = str | Iterable[str]
CaseSelector = str | Mapping[str, object] | Iterable[str | Mapping[str, object]]


def _selectors(given: CaseSelector) -> list[str]:
    items = [given] if isinstance(given, str | Mapping) or not isinstance(given, Iterable) else given
    return [
        ",".join(f"{k}={as_text(v)}" for k, v in i.items()) if isinstance(i, Mapping) else str(i)
        for i in items
    ]


def _whole(name: str, value: object, least: int) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"`{name}` must be a whole number of at least {least}, not {value!r}")
    return int(value)


class Project:
    """The project whose `vfunc.toml` is in `dir` or above it.

    Each method yields a `Result` for every kernel and case as it finishes; nothing happens until you
    iterate, and closing the iterator stops the work. A kernel's failure is a result. A problem with the
    manifest, the tools or the GPU raises `VfuncError`.

    `target`, `kernel`, `case` and `arch` select as the command's options do, by one value or several; a
    case may also be a dict of values. `sources` maps kernel names to CUDA source text. Those kernels
    join the selected targets, each in place of one of the same name, and are the default selection.

    In a `with` statement, the project keeps its processes and prepared cases from one call to the next.
    """

    def __init__(
        self, dir: str | os.PathLike[str] = ".", *, nvcc: str | None = None, ccbin: str | None = None
    ) -> None:
        require_unix()  # before the imports that need it
        from ..engine.project.state import find_root

        self._directory = os.path.abspath(dir)
        self._build = BuildOptions(nvcc=nvcc, ccbin=ccbin)
        self.root = find_root(self._directory)
        self._depth = 0  # of `with` statements
        self._idle: tuple[object, Session] | None = None  # a warm session, and what it was started with
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if not self._depth and (idle := self._swap_idle(None)):
            idle[1].close()

    def _swap_idle(self, new: "tuple[object, Session] | None") -> "tuple[object, Session] | None":
        with self._lock:
            old, self._idle = self._idle, new
        return old

    @contextlib.contextmanager
    def _session(self, jobs: int | None) -> Iterator["Session"]:
        """A call that overlaps another gets a session of its own."""
        from .session import Session

        settings, idle = (jobs, environment.for_helper()), self._swap_idle(None)
        if idle and idle[0] != settings:
            idle[1].close()
        session = idle[1] if idle and idle[0] == settings else Session(jobs, kept=bool(self._depth))
        try:
            yield session
        finally:
            if spare := self._swap_idle((settings, session)) if self._depth else (settings, session):
                spare[1].close()

    def build(
        self,
        target: Selector = (),
        kernel: Selector = (),
        case: CaseSelector = (),
        arch: Selector = (),
        *,
        sources: Mapping[str, str] | None = None,
        jobs: int | None = None,
        fresh: bool = False,
    ) -> Iterator[Result]:
        return self._results(BUILD, (target, kernel, case, arch), sources, None, jobs, fresh)

    def test(
        self,
        target: Selector = (),
        kernel: Selector = (),
        case: CaseSelector = (),
        arch: Selector = (),
        *,
        sources: Mapping[str, str] | None = None,
        on: str | None = None,
        jobs: int | None = None,
        fresh: bool = False,
        seed: int | Literal["random"] = 0,
    ) -> Iterator[Result]:
        return self._results(TEST, (target, kernel, case, arch), sources, on, jobs, fresh, seed)

    def bench(
        self,
        target: Selector = (),
        kernel: Selector = (),
        case: CaseSelector = (),
        arch: Selector = (),
        *,
        sources: Mapping[str, str] | None = None,
        on: str | None = None,
        jobs: int | None = None,
        fresh: bool = False,
        seed: int | Literal["random"] = 0,
        timer: Literal["events"] | None = None,
        warm: bool = False,
        sample: int | None = None,
        against: str | None = None,
    ) -> Iterator[Result]:
        options = RunOptions(timer=timer, warm=warm, against=against)
        return self._results(
            BENCH, (target, kernel, case, arch), sources, on, jobs, fresh, seed, sample, options
        )

    def tune(
        self,
        target: Selector = (),
        kernel: Selector = (),
        case: CaseSelector = (),
        arch: Selector = (),
        *,
        budget: int | str | None = None,
        on: str | None = None,
        jobs: int | None = None,
        fresh: bool = False,
        seed: int | Literal["random"] = 0,
        timer: Literal["events"] | None = None,
        warm: bool = False,
    ) -> Iterator[Result]:
        """Yields the winners. `budget` is a number of variants, or a time such as `"90s"`."""
        options, limit = RunOptions(timer=timer, warm=warm), None if budget is None else Budget.parse(budget)
        return self._results(
            TUNE, (target, kernel, case, arch), None, on, jobs, fresh, seed, None, options, limit
        )

    def load(self, target: str, kernel: Selector = (), *, jobs: int | None = None) -> "Operator":
        """Build and check a target's kernel, and return it as a torch operator.

        Raises `VfuncError` if the kernel does not pass. `kernel` also selects among the kernels of the
        target's `backward`. Of several, a call uses the first whose `requires` hold.
        """
        from . import shipping

        if not isinstance(target, str):
            raise UsageError(f"`target` must be one target's name, not {target!r}")
        selection = Selection([target], _selectors(kernel))
        request = Request(TEST, self._directory, selection, build=self._build, jobs=_whole("jobs", jobs, 1))
        return shipping.load(lambda: self._session(request.jobs), request)

    def _results(
        self,
        command: Command,
        selectors: tuple[CaseSelector, ...],
        sources: Mapping[str, str] | None,
        on: str | None,
        jobs: int | None,
        fresh: bool,
        seed: int | Literal["random"] = 0,
        sample: int | None = None,
        options: RunOptions | None = None,
        budget: Budget | None = None,
    ) -> Iterator[Result]:
        for name, text in (sources or {}).items():
            if not (isinstance(name, str) and isinstance(text, str)):
                raise UsageError(f"`sources` maps names to text, and {name!r} is given {type(text).__name__}")
        targets, kernels, cases, archs = map(_selectors, selectors)
        seed = random_seed() if seed == "random" else _whole("seed", seed, 0) or 0
        request = Request(
            command,
            self._directory,
            Selection(targets, kernels, cases, _whole("sample", sample, 1), sources),
            build=self._build._replace(archs=archs),
            run=(options or RunOptions())._replace(seed=seed),
            on=on,
            jobs=_whole("jobs", jobs, 1),
            budget=budget or Budget(),
            fresh=fresh,
        )
        with self._session(request.jobs) as session, contextlib.closing(session.events(request)) as events:
            for event in events:
                if isinstance(event, ResultReady):
                    yield Result.model_validate(event.result)
                elif isinstance(event, Notice) and event.level == "warning":
                    warnings.warn(event.message, stacklevel=2)
