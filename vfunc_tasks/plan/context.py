"""What a plan depends on besides the manifest. The `Context` is part of the plan's cache key."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from ..model.plan import Mode, Survey, Value
from ..model.request import HiddenCase, ProfileOptions, Trial
from ..model.winners import Winner


class NamedFiles(NamedTuple):
    """Kernels that the command line names by their files, and how to run them."""

    files: Sequence[str] = ()
    harness: str | None = None  # a driver's file
    function: str | None = None  # the one to call in a Python file
    profile: ProfileOptions | None = None
    problem: str | None = None


class Overrides(NamedTuple):
    """What the command line adds to the manifest."""

    flags: Sequence[str] = ()  # for nvcc
    params: Mapping[str, Value] | None = None  # these replace every case's values of the same names
    hidden_cases: Mapping[str, Sequence[HiddenCase]] | None = None  # by target; None unless for grading
    named: NamedFiles | None = None
    like: str | None = None  # the kernel whose settings the named files and the texts take


class Tuning(NamedTuple):
    """What decides which variants of a kernel with `tune = true` are planned."""

    gpu: str | None = None  # the model's name
    winners: Sequence[Winner] = ()
    selectors: Sequence[str] = ()  # those of `--kernel` that name values
    sample: tuple[int, int] | None = None  # a count and a seed
    every_winner: bool = False
    searching: bool = False  # every sweep is treated as if it had `tune = true`
    trial: Trial | None = None


class Context(NamedTuple):
    mode: Mode
    purpose: str  # of a special build: `sanitize` or `count` under emulation, or `debug`; else empty
    capability: int | None  # of the GPU here, such as 90
    supported: list[str]  # the archs that nvcc compiles for; empty without nvcc
    nvcc: str  # its name and version, for messages
    cuda_major: int
    archs: list[str]  # from --arch
    emit: list[str]  # ptx, sass
    sources: dict[str, str]  # by name: kernels that are given as text
    source_targets: list[str]  # the targets to which those kernels, or the named files, are added
    overrides: Overrides = Overrides()
    tuning: Tuning = Tuning()


class Tree(Protocol):
    """The project's files. The answers are cached with the plan, which is reused only while they hold."""

    def glob(self, pattern: str) -> list[str]: ...
    def is_file(self, path: str) -> bool: ...
    def is_folder(self, path: str) -> bool: ...
    def defines(self, path: str, function: str) -> bool: ...
    def takes_tensors(self, path: str, function: str) -> bool: ...
    def calls_driver(self, path: str) -> bool: ...
    def text(self, path: str, limit: int) -> str | None:
        """None if the file has more than `limit` bytes."""

    def assume(self, texts: dict[str, str]) -> None:
        """Answer from now on as if there were these files."""

    def survey(self, paths: list[str]) -> Survey | str:
        """The tests of the LeetGPU challenge with these files, or why they are unknown."""

    def includes(self, path: str, other: str) -> bool: ...
    def uses(self, paths: list[str], folders: list[str], marks: list[str]) -> list[str]:
        """Those `marks` that are a prefix of an outside header or module that the files use, at any depth."""
