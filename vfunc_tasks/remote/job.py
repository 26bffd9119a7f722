"""What a client and its worker tell each other: `job.json` goes into a Call, and `outcome.json` comes out.

The worker's code travels with each Call, so both sides are always the same version.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from ..engine.actions import CaseRun, KernelCase
from ..engine.project.state import Memory
from ..model.events import Event, Fetching, Notice, StepFinished, StepStarted
from ..model.gpu import Gpu, NoGpu
from ..model.plan import Plan
from ..model.results import Diagnostic, Status
from ..model.toolkit import CudaVersion, ToolSummary

HANDOFF_VARIABLE = "VFUNC_HANDOFF_ID"  # names the Artifact that the compile stage leaves
BLOBS = ".vfunc-blobs"  # among a Call's files, the folder for those that belong to outcomes

_SENT_EVENTS = {kind.__name__: kind for kind in (StepStarted, StepFinished, Notice, Fetching)}


class Identity(TypedDict):
    """All of a worker that a plan or an outcome depends on."""

    gpu: Gpu | NoGpu
    cuda: CudaVersion | None
    tools: ToolSummary
    others: list[object]  # its host compiler, Python and so on, for keys


class Tree(TypedDict):
    """A version of the project in the Call's input."""

    root: str
    plan: Plan


class Work(Tree):
    command: str
    run: dict[str, Any]  # the fields of `RunOptions`
    cases: list[str]  # the selectors, which decide the profiles that apply
    jobs: int | None
    fresh: bool
    folder: str  # where the command was given, relative to the root
    collect: list[str]
    project: str  # names the project's JIT caches
    has_manifest: bool
    revision: NotRequired[Tree]  # for `--against`


class Job(TypedDict):
    work: Work | None  # None only asks for the identity
    identity: Identity | None  # the one that the work was planned for
    memory: Memory  # the worker's own, from earlier Calls
    on_gpu: bool
    persistent: bool  # the worker's cache outlasts the Call
    token: str  # marks the worker's events among what programs write to standard error


class JobOutcome(TypedDict):
    identity: NotRequired[Identity]
    ran: bool  # False if the worker is not of the kind that was planned for
    events: list[list[Any]]
    executions: dict[str, list[Any]]  # by `execution_name`, the fields of an `Execution`
    error: NotRequired[tuple[str, str, int]]  # message, help and exit code
    memory: Memory
    failures: dict[str, tuple[Status, str, Sequence[Diagnostic]]]  # build steps that must not be repeated
    has_uncacheable: bool  # a build step's output was not cached, so no outcome may be
    lock: NotRequired[str]  # vfunc.lock, which the worker writes when it fetches a dep


def execution_name(run: CaseRun, kernel: KernelCase) -> str:
    return f"{run.name if run.command.tool else run.target_name}: {kernel.name}"


def planned_for(identity: Identity) -> list[object]:
    """The part of an identity that a plan depends on."""
    return [identity["gpu"].get("capability"), identity["cuda"] and identity["cuda"]["title"]]


def encode_event(event: Event) -> list[Any] | None:
    """None for an event that the client makes itself."""
    return [type(event).__name__, *event] if type(event).__name__ in _SENT_EVENTS else None


def decode_event(encoded: list[Any]) -> Event:
    event: Event = _SENT_EVENTS[encoded[0]](*encoded[1:])
    return event
