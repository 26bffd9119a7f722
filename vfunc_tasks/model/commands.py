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
    on_cpu: Literal["emulate", "check_only", "refuse"] = "emulate"
    cached: bool = True
    history: bool = False  # its results are added to the project's history
    interactive: bool = False  # it runs one case, and passes on the program's streams and exit code
    searches: bool = False  # it runs other commands on the variants that it proposes
    rough: bool = False  # its times only guide a search, so kernels with the same code share one


BUILD = Command("build", "Building", None, None, "none")
RUN = Command("run", "Running", "test", "run", "shared", cached=False, interactive=True)
TEST = Command("test", "Testing", "test", "check", "shared")
BENCH = Command("bench", "Timing", "bench", "time", "exclusive", "check_only", history=True)
SANITIZE = Command("sanitize", "Sanitizing", "test", "sanitize", "shared")
PROFILE = Command("profile", "Profiling", "bench", "profile", "exclusive", history=True)
DEBUG = Command("debug", "Debugging", "test", "debug", "shared", cached=False, interactive=True)
TUNE = Command("tune", "Tuning", "bench", "time", "exclusive", "refuse", history=True, searches=True)

COMMANDS = {command.name: command for command in (BUILD, RUN, TEST, BENCH, SANITIZE, PROFILE, DEBUG, TUNE)}

# What a search runs, besides `TEST`. The user sees their steps as those of `tune`.
SCREEN = Command("screen", "Timing", "bench", "time", "exclusive", "refuse", rough=True)
CONTEST = Command("contest", "Timing", "bench", "time", "exclusive", "refuse", cached=False)

SENT_COMMANDS = COMMANDS | {command.name: command for command in (SCREEN, CONTEST)}  # to a remote's worker
