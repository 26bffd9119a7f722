"""What a command asks of the engine."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, NotRequired, TypedDict

from ..errors import UsageError
from .commands import Command
from .plan import CaseSet, Choice, Submission, Value, Values

# Values of `on` for this machine. LOCAL needs a GPU, CPU emulates, and HERE uses a GPU only if there is one.
# HERE is internal: its space keeps it from being the name of a remote.
LOCAL, CPU, HERE = "local", "cpu", " here"


def random_seed() -> int:
    return int.from_bytes(os.urandom(4))


class Trial(NamedTuple):
    """Some variants of one kernel, which a search wants built or run."""

    target: str
    kernel: str
    choices: Sequence[Values]
    baseline: str | None = None  # one of them, in place of the target's


class Selection(NamedTuple):
    """Which kernels and cases. An empty selector matches all."""

    targets: Sequence[str] = ()
    kernels: Sequence[str] = ()
    cases: Sequence[str] = ()
    sample: int | None = None  # this many variants of each sweep
    sources: Mapping[str, str] | None = None  # more kernels, as text by name
    chosen: Choice | None = None  # an exact list, in place of the selectors
    trial: Trial | None = None  # only these variants are planned
    every_winner: bool = False  # a tuned kernel has its winners on all GPUs, and its default variants
    like: str | None = None  # the kernel whose settings the texts and the named files take


class ProfileOptions(TypedDict):
    args: list[str]
    nvtx_range: NotRequired[str | None]


class FileOptions(NamedTuple):
    """Kernels that are named by their files, which need no manifest."""

    paths: Sequence[str] = ()  # one that is a key of the selection's `sources` stands for that text
    function: str | None = None  # of a Python file
    harness: str | None = None  # a driver's file
    profile: ProfileOptions | None = None
    alone: bool = False  # even if the manifest has them as kernels
    problem: str | None = None  # the path of a public problem that they solve


class BuildOptions(NamedTuple):
    archs: Sequence[str] = ()
    flags: Sequence[str] = ()  # for nvcc
    emit: Sequence[str] = ()  # ptx, sass
    nvcc: str | None = None
    ccbin: str | None = None


class RunOptions(NamedTuple):
    """A remote gets all of these."""

    seed: int = 0
    timeout: float | None = None
    params: Mapping[str, Value] | None = None  # replace values of every case
    timer: Literal["events"] | None = None
    warm: bool = False  # buffers start each launch in L2
    against: str | None = None  # a git revision
    fail_slower: float | None = None  # 0.03 for 3%
    best_us: float | None = None  # for a search: a kernel that is clearly slower gets few samples
    thread: Sequence[int] = ()  # where a debugger stops: the block's three coordinates, then the thread's
    method: bool = False  # for `grade`: results say what was launched and compiled
    emulated: bool = False  # for `grade`: run on the CPU even where there is a GPU
    # For programs.
    args: Sequence[str] = ()  # after the manifest's
    env: Mapping[str, str] | None = None
    attached: bool = False  # an interactive command passes on our own standard streams
    streams: bool = False  # results get `streams` and `ncu_csv`, for gfaas's JSON


class Budget(NamedTuple):
    """For `tune`. With neither, each search gets the default time."""

    seconds: float | None = None  # for all searches together
    variants: int | None = None  # for each kernel and case

    @classmethod
    def parse(cls, given: object) -> "Budget":
        found = re.fullmatch(r"(\d{1,9})|(\d{1,9}(?:\.\d+)?) ?(s|m|min|h)", str(given), re.A)
        if not (found and float(found[1] or found[2])):
            raise UsageError(f"`{given}` is not a number of variants, or a time such as `90s`, `10m` or `2h`")
        if found[1]:
            return cls(variants=int(found[1]))
        return cls(seconds=float(found[2]) * {"s": 1, "m": 60, "h": 3600}[found[3][0]])


class RemoteOptions(NamedTuple):
    api_base: str | None = None
    gpu_type: str | None = None
    detach: bool = False
    allow_outside: bool = False  # send files from outside the project
    collect: Sequence[str] = ()  # paths that a program writes, to bring back
    image: str | None = None
    gpu_count: int | None = None
    capacity_wait: float | None = None
    limits: Mapping[str, int] | None = None  # a Call's other resources, by the protocol's names


class HiddenCase(NamedTuple):
    case_set: CaseSet
    label: str
    name: str | None
    values: Values


class GradingOptions(NamedTuple):
    hidden_cases: Mapping[str, Sequence[HiddenCase]]  # by target
    submission: Submission | None = None
    secret_paths: Sequence[str] = ()  # on this machine; the submission must not see them


class Request(NamedTuple):
    command: Command
    directory: str
    selection: Selection = Selection()
    files: FileOptions = FileOptions()
    build: BuildOptions = BuildOptions()
    run: RunOptions = RunOptions()
    remote: RemoteOptions = RemoteOptions()
    grading: GradingOptions | None = None
    on: str | None = None  # this machine, a remote's name, or several with commas
    jobs: int | None = None
    budget: Budget = Budget()
    fresh: bool = False
    explain: bool = False  # say what would run, and run nothing
    artifact_dir: str | None = None  # kept files are copied here too
    subfolder: str = ""  # keeps the files of one of several backends apart
    outermost_root: str = ""  # no manifest above this folder is used, even while its own is missing
    copy_of: str | None = None  # the project that `directory` is a temporary copy of
