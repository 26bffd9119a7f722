"""The one command to try after a kernel has failed."""

import shlex
from collections.abc import Iterator

from ...model.build_paths import ADHOC
from ...model.expressions import as_text
from ...model.request import CPU, LOCAL, Request
from ...model.results import Result


def next_step(request: Request, result: Result) -> str:
    """`sanitize` finds most causes. After that, a debugger is next. Empty if neither can help."""
    if "observed_at" not in result:
        return ""
    on = result.get("on") or request.on
    if request.command.tool != "sanitize":
        return f"to look for the cause, try `{_command('sanitize', request, result, on)}`"
    is_python = any(each.get("file", "").endswith(".py") for each in result.get("findings", ()))
    if is_python or on not in (None, LOCAL, CPU) or not ("registers" in result or result.get("findings")):
        return ""
    goal = "to stop there in a debugger" if result.get("findings") else "to step through it"
    return f"{goal}, try `{_command('debug', request, result, on)}`"


def _command(name: str, request: Request, result: Result, on: str | None) -> str:
    words = ["vfunc", *(["-C", request.directory] if request.directory != "." else []), name]
    words += [
        f"{path}:{request.files.function}" if request.files.function else path for path in request.files.paths
    ]
    for flag, value in _options(request, result, on):
        words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)] if value else []
    return shlex.join([*words, "--", *request.run.args] if request.run.args else words)


def _options(request: Request, result: Result, on: str | None) -> Iterator[tuple[str, object]]:
    """Those that select this result, and those that made it what it is. An empty value stands for none."""
    is_alone = result["target"] == ADHOC and request.files.paths
    yield "--problem", request.files.problem
    yield "-t", not (is_alone or request.files.problem) and result["target"]
    yield "-k", not (is_alone and len(request.files.paths) == 1) and result["kernel"]
    yield "--case", not is_alone and result.get("case_label")
    yield "--on", on and not on.startswith(" ") and on
    yield "--gpu-type", request.remote.gpu_type
    yield "--seed", request.run.seed
    yield "--harness", request.files.harness
    yield "--like", request.selection.like
    yield "--flags", shlex.join(request.build.flags)
    yield "--nvcc", request.build.nvcc
    yield "--ccbin", request.build.ccbin
    yield from (("--arch", arch) for arch in request.build.archs)
    yield from (("--param", f"{name}={as_text(value)}") for name, value in (request.run.params or {}).items())
    yield from (("--env", f"{name}={value}") for name, value in (request.run.env or {}).items())
