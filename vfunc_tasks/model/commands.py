"""The commands that the engine carries out, as data. The engine asks these fields, never the name."""

from typing import Literal, NamedTuple

from .plan import CaseSet

# What is done with a built kernel. `run` starts a program on the terminal; `check` compares its answer.
Tool = Literal["run", "check", "time", "sanitize", "profile", "debug"]


class Command(NamedTuple):
    name: str
    verb: str  # shown while it works on a kernel
    cases: CaseSet | None  # None stands for all
    tool: Tool | None  # None only builds
    gpu: Literal["none", "shared", "exclusive"]
    # Without a GPU. `check_only` does what `test` does, and then fails.
    on_cpu: Literal["emulate", "check_only"] = "emulate"
    cached: bool = True
    history: bool = False  # its results are added to the project's history
    interactive: bool = False  # it runs one case, and passes on the program's streams and exit code


BUILD = Command("build", "Building", None, None, "none")
RUN = Command("run", "Running", "test", "run", "shared", cached=False, interactive=True)
TEST = Command("test", "Testing", "test", "check", "shared")
BENCH = Command("bench", "Timing", "bench", "time", "exclusive", "check_only", history=True)
SANITIZE = Command("sanitize", "Sanitizing", "test", "sanitize", "shared")
PROFILE = Command("profile", "Profiling", "bench", "profile", "exclusive", history=True)
DEBUG = Command("debug", "Debugging", "test", "debug", "shared", cached=False, interactive=True)

COMMANDS = {command.name: command for command in (BUILD, RUN, TEST, BENCH, SANITIZE, PROFILE, DEBUG)}
