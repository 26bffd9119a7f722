"""Every command, as a row of data. To add one, write its row here and its handler under `commands/`."""

from typing import Literal, NamedTuple

from ..model.commands import BENCH, BUILD, DEBUG, PROFILE, RUN, SANITIZE, TEST, TUNE, Command
from . import options as o
from .gfaas import options as gfaas
from .options import COMPILERS, DIRECTORY, JSON, Option, choice, option


class CliCommand(NamedTuple):
    name: str
    help: str
    handler: str = ""  # `module:function` below cli/, imported when chosen; without one, an action is needed
    options: tuple[Option, ...] = ()
    command: Command | None = None  # what it asks of the engine
    aliases: tuple[str, ...] = ()  # each is a whole command, even an action's
    actions: tuple["CliCommand", ...] = ()  # subcommands
    own_json: bool = False  # `--json` is an option of its handler's, and does not ask for vfunc's document
    passes_on: Literal["nothing", "after --", "everything"] = "nothing"  # to another program, unparsed
    exercise_action: str = ""  # what it asks of the runner, in an exercise that has its own
    description: str = ""  # for its own `--help`, if that differs from `help`


def _kernels(command: Command, help: str, *options: Option, alias: str = "") -> CliCommand:
    """A command that takes the selected kernels through the engine. Its alias is gfaas's name for it."""
    return CliCommand(
        command.name,
        help,
        "commands.kernels:carry_out",
        (*options, o.SAMPLE_AND_WATCH, COMPILERS, JSON),
        command,
        aliases=(alias,) if alias else (),
        passes_on="after --" if command.tool else "nothing",
        exercise_action=alias or command.name,
    )


def _custom(name: str, command: Command) -> CliCommand:
    help = f"{name} one CUDA file, with a driver if it has no main()"
    return CliCommand(name, help, "gfaas.files:custom", (gfaas.CUSTOM,), command)


def _remote(name: str, help: str, *options: Option) -> CliCommand:
    return CliCommand(name, help, f"commands.remotes:{name}_remote", (*options, o.ONE_JSON))


def _client(
    name: str, help: str, function: str, *options: Option, aliases: tuple[str, ...] = ()
) -> CliCommand:
    return CliCommand(name, help, f"gfaas.calls:{function}", (*options, gfaas.CLIENT), aliases=aliases)


# fmt: off
_ROWS = (
    _kernels(BUILD, "compile and link; needs no GPU", o.BUILDING, alias="compile"),
    CliCommand("run", "build and run a program, passing on its output and exit code",
        "commands.kernels:run", command=RUN, passes_on="after --",
        options=(o.PROGRAMS, gfaas.RUN_FILE, o.REMOTE, o.SEEDED_WORK, o.ARTIFACT_DIR, COMPILERS, JSON)),
    _kernels(TEST, "check each kernel on its test cases", o.RUNNING, o.ARTIFACT_DIR),
    _kernels(BENCH, "check each kernel on its bench cases, then time it",
        o.RUNNING, o.TIMING, o.COMPARING, o.ARTIFACT_DIR, alias="benchmark"),
    _kernels(SANITIZE, "look for stray accesses, races, unset memory and bad barriers",
        o.RUNNING, alias="sanitizer"),
    _kernels(PROFILE, "say what holds each kernel back; with no GPU, by counting", o.RUNNING, o.ARTIFACT_DIR),
    CliCommand("debug", "stop a debugger in a kernel's thread, or at the sanitizer's first finding",
        "commands.debug:debug", command=DEBUG, passes_on="after --",
        options=(o.PROGRAMS, o.SEEDED_WORK, option("--block", "X,Y,Z", "stop in this block; default: 0"),
            option("--thread", "X,Y,Z", "stop in this thread; default: 0"), COMPILERS, JSON)),
    CliCommand("tune", "search each sweep for its fastest variant, and keep that in vfunc.tuned.toml",
        "commands.kernels:carry_out", (o.TUNING, COMPILERS, JSON), TUNE, passes_on="after --"),
    CliCommand("grade", "score this project, a submission or a class by the rubric",
        "commands.grade:grade", (o.TARGETS, o.GRADING, COMPILERS, JSON), TEST, exercise_action="grade"),
    CliCommand("report", "write the timings so far as a page; `report summary FILE` reads a .ncu-rep",
        "commands.report:write_report", (o.TARGETS, o.REPORT, COMPILERS, JSON), actions=(
        CliCommand("summary", "read a Nsight Compute report; needs no GPU",
            "commands.report:summary", (o.SUMMARY,), own_json=True),
    )),
    CliCommand("init", "write a vfunc.toml for the sources here, or start a small lab or a course",
        "commands.project:init", (DIRECTORY, o.COURSE, JSON)),
    CliCommand("list", "show the targets, kernels and cases",
        "commands.project:list_targets", (o.TARGETS, o.SELECTORS, COMPILERS, JSON)),
    CliCommand("check", "validate the manifest", "commands.project:check", (DIRECTORY, COMPILERS, JSON)),
    CliCommand("explain", "say what a command would run, and why",
        "commands.explain:explain", (o.EXPLAINED, o.TARGETS, o.SEEDED_WORK, o.TIMING, COMPILERS, JSON)),
    CliCommand("clean", "remove what vfunc put in build/", "commands.project:clean", (DIRECTORY, JSON)),
    CliCommand("doctor", "say what this machine, or a remote, has and lacks", "commands.machine:doctor",
        (DIRECTORY, option("--on", "NAME", "examine this remote instead"), COMPILERS, JSON)),
    CliCommand("cache", "inspect or trim the cache", "commands.machine:cache",
        (choice("stats", "verify", "gc", "clear", optional=True), DIRECTORY,
         option("--max-size", "SIZE", "for gc, instead of VFUNC_CACHE_SIZE"), JSON)),
    CliCommand("export", "write build/build.ninja, compile_commands.json, or a wheel of torch operators",
        "commands.project:export", (choice("ninja", "compdb", "wheel"), o.TARGETS, o.SELECTORS,
         option("-o --output", "DIR", "for a wheel; default: build/wheels"), COMPILERS, JSON)),
    CliCommand("ninja", "export build/build.ninja and run ninja on it",
        "commands.project:run_ninja", (DIRECTORY, COMPILERS), passes_on="everything"),
    CliCommand("local", "`local info`, and `local run FILE` in your own environment",
        passes_on="after --", actions=(
        CliCommand("info", "show this machine's toolkit and GPUs",
            "gfaas.files:local_info", (gfaas.LOCAL_INFO,)),
        CliCommand("run", "run one file here, in your own environment",
            "gfaas.files:local_run", (gfaas.LOCAL_RUN,), RUN),
    )),
    CliCommand("custom", "compile, run or profile one CUDA file, with a driver if it needs one",
        own_json=True, actions=(_custom("compile", BUILD), _custom("run", RUN), _custom("profile", PROFILE))),
    CliCommand("remote", "add, list, remove or choose saved remotes", actions=(
        _remote("add", "save a remote under a name, or change the options or key of one", o.NEW_REMOTE),
        _remote("list", "show the saved remotes"),
        _remote("remove", "forget a remote and its key", o.SAVED_REMOTE),
        _remote("stop", "stop an SSH or Modal remote's coordinator now, and close its connection",
            o.SAVED_REMOTE),
        _remote("default", "choose where commands run without --on", o.DEFAULT_REMOTE),
    )),
    CliCommand("call", "list, show, follow or cancel a remote's Calls", own_json=True, actions=(
        _client("list", "list your latest Calls", "call_list", gfaas.LIMIT),
        _client("show", "show a Call's state", "call_show", gfaas.ID),
        _client("watch", "follow a Call's states and output until it ends; Ctrl-C leaves it running",
            "call_watch", gfaas.ID, gfaas.AFTER),
        _client("logs", "print a Call's output", "call_logs", gfaas.ID, gfaas.FOLLOW, gfaas.AFTER),
        _client("artifacts", "list what a Call has published", "call_artifacts", gfaas.ID),
        _client("cancel", "ask for a Call to be stopped", "call_cancel", gfaas.ID, gfaas.REASON),
    )),
    CliCommand("artifact", "download one of a remote's Artifacts", own_json=True, actions=(
        _client("download", "save an Artifact as a new file or folder", "download", gfaas.ID, gfaas.DEST),
    )),
    CliCommand("pool", "list a remote's pools", own_json=True, actions=(
        _client("list", "list the pools and their workers", "pool_list", aliases=("pools", "workers")),
    )),
    CliCommand("serve", "make this machine a remote for others",
        "commands.serve:serve", (o.SERVICE,), description="run Calls for others on this machine"),
    CliCommand("key", "add, list or revoke the keys of `vfunc serve`",
        "commands.serve:key", (o.KEY,), description="add, list or revoke a service's keys"),
    CliCommand("completion", "print a shell's completion script",
        "commands.completion:print_script", (choice("bash", "zsh", "fish", "powershell"),)),
)
# fmt: on
CLI_COMMANDS = {row.name: row for row in _ROWS}
# The words that each alias stands for.
ALIASES = {alias: [row.name] for row in _ROWS for alias in row.aliases} | {
    alias: [row.name, action.name] for row in _ROWS for action in row.actions for alias in action.aliases
}


def for_exercise(row: CliCommand) -> CliCommand:
    """What a command becomes in an exercise that has its own runner and no manifest."""
    help = f"have the exercise's own runner do `{row.exercise_action}`"
    return CliCommand(row.exercise_action, help, "gfaas.exercise:run_runner", (gfaas.EXERCISE,), row.command)
