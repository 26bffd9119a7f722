"""What `measure` is given for a kernel, and what it returns."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ..model.plan import LaunchSpec, Tolerance, Values
from ..model.results import Outcome, Status
from ..runtime.messages import PythonEntry as PythonEntry
from ..system.process import Finished


class Candidate(NamedTuple):
    """A built kernel that is ready to run."""

    name: str
    path: str  # a program, a wrapper's library, or a cubin or PTX file
    symbol: str | None  # the kernel in a cubin or PTX file
    launch: LaunchSpec | None
    values: Values  # the variant's own
    swept: bool
    python: PythonEntry | None = None
    previous: "Candidate | None" = None  # another version, to be timed beside it
    tolerance: Tolerance | None = None  # if it has its own
    extensions: dict[str, str] | None = None  # the libraries that a Python kernel has had built, by key
    has_passed: bool = False  # it is a previous version, which was checked when it was timed in this case


class Measurement(Outcome, total=False):
    """An outcome, with fields that the engine removes before it is cached."""

    read: list[str] | None  # what its Python read, as encoded observations; None if it did not report that
    baseline_read: list[str] | None
    untraced: str  # why a program ran without the tracer
    made: dict[str, bytes]  # outputs and profiler reports, by name


# Runs a process to its end. It takes the command, the folder, the variables and the timeout.
Start = Callable[[list[str], str, dict[str, str], float | None], Finished]


class RunUnderTool(Protocol):
    def __call__(
        self, prefix: list[str], env: dict[str, str], slower: int, start: Start | None = None, /
    ) -> Measurement:
        """Run a kernel under a tool's command, with more variables and a factor for the timeout."""


class KernelFailure(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.measurement: Measurement = {"status": status, "message": message}
