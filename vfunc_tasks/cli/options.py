"""Options and groups of options, which the rows of `table.py` list in the order of their `--help`."""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable
from typing import Any

from ..model.commands import COMMANDS
from . import values

Option = Callable[[ArgumentParser], object]  # it adds its arguments to a parser


def option(flags: str, metavar: str | None = None, help: str | None = None, **settings: Any) -> Option:
    return lambda parser: parser.add_argument(*flags.split(), metavar=metavar, help=help, **settings)


def repeated(flags: str, metavar: str | None, help: str, **settings: Any) -> Option:
    return option(flags, metavar, help, **{"action": "append", "default": [], **settings})


def switch(flags: str, help: str) -> Option:
    return lambda parser: parser.add_argument(*flags.split(), action="store_true", help=help)


def choice(*names: str, optional: bool = False) -> Option:
    """A word after the command, which the handler finds in `what`. The first is the default."""
    return option("what", choices=names, nargs="?" if optional else None, default=names[0])


def group(*options: Option) -> Option:
    return lambda parser: [add(parser) for add in options]


def _add_json_forms(parser: ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON document on stdout")
    form.add_argument("--jsonl", action="store_true", help="print steps and results as JSON lines")


JSON: Option = _add_json_forms
DIRECTORY = option("-C", "DIR", "start in this folder", dest="directory")
COURSE = switch("--course", "write a course: exercises, a rubric, a workflow and a dev container")
TARGETS = group(DIRECTORY, repeated("-t --target", "T", "only this target"))
ARCH = repeated("--arch", "A", "instead of the project's archs")
SELECTORS = group(
    repeated("-k --kernel", "K", "only `tiled`, or `tiled[TILE=32]`"),
    repeated("--case", "NAME|KEY=VALUE", "only these cases"),
    ARCH,
)
COMPILERS = group(
    option("--nvcc", "PATH", "the nvcc to use"), option("--ccbin", "PATH", "the host compiler to use")
)
_NAMED_FILES = group(
    TARGETS,
    option("files", "FILE", "kernels, with or without a manifest", nargs="*"),
    option("--harness", "FILE", "a driver with main(), for those files"),
    option(
        "--problem", "PATH", "a problem of LeetGPU, GPU MODE, KernelBench or SOL-ExecBench that they solve"
    ),
    option("--like", "KERNEL", "with --target: build and launch those files as this kernel is"),
    repeated("--flags", None, "more nvcc options", type=values.words, action="extend"),
    repeated("--param", "NAME=VALUE", "set a value of every case", type=values.param),
)
PROGRAMS = group(
    _NAMED_FILES,
    repeated("--env", "NAME=VALUE", "set a program's variable", type=values.pair),
    option("--timeout", "SECONDS", "for each case", type=values.seconds),
)

# A Call's limits: the flag and the kind of value, by the protocol's name for each.
LIMITS: dict[str, tuple[str, Callable[[str], int]]] = {
    "cpu_millicores": ("--cpu-millicores", values.whole(1)),
    "memory_bytes": ("--memory", values.size),
    "ephemeral_storage_bytes": ("--storage", values.size),
    "shared_memory_bytes": ("--shared-memory", values.size),
    "max_log_bytes": ("--max-log", values.size),
    "max_output_bytes": ("--max-output", values.size),
}


def _remote(detach_help: str) -> Option:
    return group(
        option("--gpu-type", "POOL", "a remote's pool; implies the remote"),
        switch("--detach", detach_help),
        switch("--allow-outside", "send files from outside the project to a remote"),
        option("--image", help=SUPPRESS),
        option("--gpu-count", help=SUPPRESS, type=values.whole(1)),
        option("--capacity-wait", help=SUPPRESS, type=values.seconds),
        *(option(flag, help=SUPPRESS, dest=name, type=kind) for name, (flag, kind) in LIMITS.items()),
    )


REMOTE = _remote("return once it is submitted; the same command picks it up")
REMOTE_WITHOUT_DETACH = _remote(SUPPRESS)  # the handler refuses --detach, and says why
_PLACES = "`local` (a GPU here), `cpu` (emulation), `remote` or a saved remote"
FRESH = switch("--fresh", "reuse nothing from the cache")
_EXECUTION = group(
    option("-j --jobs", "N", "compilers at once; default: by cores and memory", type=values.whole(1)),
    FRESH,
    switch("-v --verbose", "show command lines, and what passing kernels print"),
)
_WORK = group(SELECTORS, option("--on", "WHERE", f"{_PLACES}; or several: `a,b`"), _EXECUTION)
SEEDED_WORK = group(
    _WORK, option("--seed", "N|random", "of a declared harness's inputs", type=values.seed, default=0)
)
RUNNING = group(PROGRAMS, REMOTE, SEEDED_WORK)
# `explain` takes any command whose work can be cached.
EXPLAINED = choice(*(name for name, command in COMMANDS.items() if command.cached), optional=True)
ARTIFACT_DIR = option("--artifact-dir", "DIR", "copy reports and kept outputs here as well")
_WATCH = switch("--watch", "do it again after each save")
SAMPLE_AND_WATCH = group(
    option("--sample", "N", "only this many variants of each sweep, drawn by --seed", type=values.whole(1)),
    _WATCH,
)
_EMIT = repeated(
    "--emit", "ptx,sass", "write these beside each program", type=values.listings, action="extend"
)
BUILDING = group(_NAMED_FILES, REMOTE, _WORK, _EMIT)
TIMING = group(
    option("--timer", help="time with events even where CUPTI is present", choices=["events"]),
    switch("--warm", "start each launch with its buffers in L2"),
)
COMPARING = group(
    option("--against", "REV", "time each kernel beside its version in this git revision"),
    option("--fail-slower", "N%", "exit with 7 if one is this much slower", type=values.percentage),
    repeated("--export", "FILE", "also write a .csv, .md or .html", type=values.document),
)
TUNING = group(
    PROGRAMS,
    REMOTE_WITHOUT_DETACH,
    SEEDED_WORK,
    TIMING,
    option(
        "--budget",
        "90s|200",
        "a time in all, or variants for each kernel and case; default: 60s each",
        type=values.budget,
    ),
    _WATCH,
)
GRADING = group(
    option("files", "SUBMISSION", "a folder, zip or file; default: the project's files", nargs="*"),
    option("--submissions", "DIR|ZIP", "grade a class: a platform's download, or folders and zips"),
    option("--gradebook", "FILE", "fill in a copy of this export of the platform's grades"),
    option("--column", "NAME", "the gradebook's column to fill"),
    option("--groups", "FILE", "the platform's list of groups, whose members all get the score"),
    option("--hidden", "FILE", "add the cases of this file's [targets]"),
    switch("--unconfined", "run submissions with all of your rights"),
    option("-o --output", "DIR", "for a class's CSV, page and feedback; default: build/grades"),
    option("--junit", "FILE", "also write JUnit XML"),
    option("--gradescope", "FILE", "also write Gradescope's results.json"),
    option("--seed", "N|random", "default: 0, or for submissions a fresh one", type=values.seed),
    ARCH,
    REMOTE_WITHOUT_DETACH,
    option("--on", "WHERE", _PLACES),
    _EXECUTION,
)
REPORT = option(
    "-o --output", "FILE", "a .html, .csv or .md; default: build/report.html", type=values.document
)
SUMMARY = group(
    option("file", "FILE.ncu-rep"),
    switch("--per-kernel", "show each launch, not only the longest"),
    option("--json", "PATH", "write the figures to this new file", dest="json_path"),
    switch("-v --verbose", "show the advice in full"),
)

# Saved remotes, and the service.
ONE_JSON = switch("--json", "print one JSON document on stdout")
SAVED_REMOTE = option("remote", "NAME")  # completion offers the saved remotes for an argument of this name
DEFAULT_REMOTE = option("remote", "NAME", "a saved remote, or `local`; without it, say which", nargs="?")
_PARTITIONS = group(
    repeated("--partition", "NAME", "Slurm: use only these"),
    option("--build-partition", "NAME", "Slurm: for stages that need no GPU"),
)
_ACCOUNT = option("--account", "NAME", "Slurm: charge jobs to this")
NEW_REMOTE = group(
    option("name", "NAME"),
    option("address", "URL", "https://..., ssh://[USER@]HOST[:PORT] or modal://GPU"),
    switch("--key-stdin", "read its key from stdin, or ask for it"),
    option("--pool", "P", "the pool to use where none is named"),
    option("--image", "I", "the image to use where none is named"),
    switch("--default", "run there without --on"),
    switch("--allow-http", "send its key over plain HTTP, readable on the way"),
    option("--setup", "COMMAND", "SSH: run this in the login shell first, to load modules"),
    option("--engine", help="SSH: the host is a cluster's login node", choices=["slurm"]),
    _PARTITIONS,
    _ACCOUNT,
    repeated("--sbatch", "OPTION", "Slurm: such as --sbatch=--qos=high"),
)
_DATA = option("--data", "DIR", "the folder in which the service keeps everything", required=True)
KEY = group(
    _DATA,
    choice("add", "list", "revoke"),
    option("name", "NAME", "a user; for revoke, also the id of one key", nargs="?"),
)
# The service's engines, each with the options that only it takes.
ENGINES = {"embedded": (), "slurm": ("partition", "build_partition", "account", "sbatch"), "modal": ("gpu",)}
SERVICE_SIZES = {
    "max_memory": "for one stage; default: three quarters of what is free",
    "max_disk": "what one stage may write; default: 32GiB",
    "max_log": "what one stage may print; default: 64MiB",
    "max_output": "one stage's outputs; default: 8GiB",
    "quota": "one user's Artifacts and logs; default: 32GiB",
    "cache_size": "one user's compile cache; default: 8GiB",
}
SERVICE = group(
    _DATA,
    option("--port", "N", "default: 8000; 0 picks a free one", type=values.port),
    option("--host", "ADDRESS", "default: 127.0.0.1, this machine only"),
    option("--socket", "PATH", "serve only yourself, on this Unix socket and with no key"),
    option("--idle-exit", "TIME", "stop after this long with nothing to do", type=values.duration),
    option(
        "--engine", help="what runs stages; default: this machine", choices=[*ENGINES], default="embedded"
    ),
    _PARTITIONS,
    repeated("--sbatch", "OPTION", "Slurm: for every job", type=values.sbatch_option),
    _ACCOUNT,
    option("--gpu", "TYPE", "Modal: the GPU, such as B200"),
    option("-j --jobs", "N", "stages without a GPU at once; Slurm: pending jobs", type=values.whole(1)),
    option("--python", "PATH", "the workloads' interpreter; default: vfunc's own"),
    repeated("--image", "NAME", "accept only these names of images"),
    repeated("--expose", "PATH", "let workloads read this too"),
    switch("--allow-network", "let workloads use this machine's network"),
    switch("--unconfined", "do without bubblewrap: all users must trust each other"),
    option("--keep", "TIME", "for finished Calls and unused Artifacts; default: 7d", type=values.duration),
    option("--max-time", "TIME", "for one stage; default: 24h", type=values.duration),
    *(option(values.flag_of(name), "SIZE", help, type=values.size) for name, help in SERVICE_SIZES.items()),
)
