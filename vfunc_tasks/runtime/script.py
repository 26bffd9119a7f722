"""Runs a Python file as a whole program. The arguments are `SPEC`, a `Script`'s JSON file, or `- MODULE...`.

The second form imports the modules, and then waits for the path of its SPEC on standard input.
"""

import ast
import atexit
import contextlib
import importlib
import inspect
import json
import os
import runpy
import sys
import threading
import traceback
from typing import NoReturn

from ..system.loaded_modules import LoadedModules
from ..system.process import has_gpu_open
from .messages import Refusal, Script, ScriptReport
from .python_kernel import import_torch
from .usercode import UserCode

_NAME = "vfunc_script"
_FIRST_ENVIRONMENT = dict(os.environ)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def _calls_run(source: bytes, spec: Script) -> bool:
    """Whether to call the file's `run`, instead of running the file as `__main__`."""
    body = ast.parse(source, spec["file"]).body
    run = next((node for node in body if isinstance(node, _Function) and node.name == "run"), None)
    if not run:
        imported = (alias for node in body if isinstance(node, ast.ImportFrom) for alias in node.names)
        return _only_defines(source) and any((alias.asname or alias.name) == "run" for alias in imported)
    has_main = any(isinstance(node, ast.If) and "__main__" in ast.dump(node.test) for node in body)
    if not has_main or spec["named"]:
        return True
    # The file has both, so call `run` only if it can take what was given.
    needed = run.args.args[: len(run.args.args) - len(run.args.defaults)]
    return not spec["args"] and all(argument.arg in spec["params"] for argument in needed)


def _only_defines(source: bytes) -> bool:
    passive = ast.Import | ast.ImportFrom | _Function | ast.ClassDef
    parts = (
        part for node in ast.parse(source).body if not isinstance(node, passive) for part in ast.walk(node)
    )
    return not any(isinstance(part, ast.Call | ast.Assert | ast.Raise) for part in parts)


def _call(function: object, title: str, spec: Script) -> None:
    if not callable(function):
        sys.exit(f"there is no function {title}")
    signature, args = inspect.signature(function), spec["args"]
    takes_all = any(p.kind == p.VAR_KEYWORD for p in signature.parameters.values())
    names = {*signature.parameters, *spec["named"]}  # a misspelt --param must not go unnoticed
    params = {key: value for key, value in spec["params"].items() if takes_all or key in names}
    try:
        signature.bind(*args, **params)
    except TypeError as error:
        sys.exit(f"{title} cannot be called: {error}; give values with --param NAME=VALUE")
    returned = function(*args, **params)
    if inspect.iscoroutine(returned) or inspect.isasyncgen(returned):
        import asyncio

        asyncio.run(_show_awaited(returned))
    else:
        _show(returned)


def _show(returned: object) -> None:
    """A generator's body runs only as its values are taken."""
    for value in returned if inspect.isgenerator(returned) else [returned]:
        if value is not None:
            print(value)


async def _show_awaited(returned: object) -> None:
    if inspect.isasyncgen(returned):
        async for value in returned:
            _show(value)
    elif inspect.iscoroutine(returned):
        _show(await returned)


def _run(spec: Script) -> bool:
    """Returns whether there was anything to run."""
    path = os.path.abspath(os.path.join(spec["root"], spec["file"]))
    sys.argv = [path, *spec["args"]]
    sys.path[:0] = [os.path.dirname(path), spec["root"]]
    with open(path, "rb") as file:
        source = file.read()
    name = spec["entry"] or ("run" if _calls_run(source, spec) else None)
    if not name and spec["named"]:
        param = spec["named"][0]
        sys.exit(f"{spec['file']} has no `run` to take `{param}`; a script's arguments follow `--`")
    if name and spec["args"] and not spec["entry"]:
        sys.exit(f"{spec['file']}:run takes no `{spec['args'][0]}`; give it values with --param NAME=VALUE")
    if not name:
        runpy.run_path(path, run_name="__main__")
        return not _only_defines(source)
    module = sys.modules[_NAME] = type(sys)(_NAME)
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    _call(getattr(module, name, None), f"{spec['file']}:{name}", spec)
    return True


def _start_again(argument: str) -> NoReturn:
    command = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    os.execve(sys.executable, [*command, argument], _FIRST_ENVIRONMENT)


def _wait_for_spec(modules: list[str]) -> str:
    """The process starts again if it would hold the GPU meanwhile, or has an outdated module afterwards."""
    loaded = LoadedModules()
    for name in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    if modules and (has_gpu_open(os.getpid()) or loaded.outdated()):
        _start_again("-")
    path = sys.stdin.readline().strip()
    if loaded.outdated():
        _start_again(path)
    return path


def main() -> None:
    with open(_wait_for_spec(sys.argv[2:]) if sys.argv[1] == "-" else sys.argv[1]) as file:
        spec: Script = json.load(file)
    os.chdir(spec["cwd"])
    os.environ.update(spec["env"])
    if spec["on_cpu"]:
        with contextlib.suppress(Refusal):
            import_torch(emulated=True)
    user, report = UserCode(), ScriptReport()
    user.reset(spec["root"], spec["path"])

    in_threads: list[BaseException] = []

    def note_thread_error(raised: threading.ExceptHookArgs) -> None:
        if raised.exc_value and not isinstance(raised.exc_value, SystemExit):
            in_threads.append(raised.exc_value)
        threading.__excepthook__(raised)

    threading.excepthook = note_thread_error

    @atexit.register
    def write_report() -> None:
        """This runs after Python has waited for the program's threads."""
        user.tracker.listening = False
        if in_threads and "raised" not in report:
            report["raised"], report["missing_module"] = user.describe(in_threads[0]), None
        with open(spec["report"], "w") as file:
            json.dump(report | {"read": user.files_read()}, file)
        if in_threads:
            os._exit(1)  # it is too late for `sys.exit` to set the code

    user.tracker.listening = True
    try:
        report["only_defines"] = not _run(spec)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__spec__"):
            frames = frames.tb_next  # leave out the frames of vfunc and runpy
        traceback.print_exception(type(error), error, frames)
        report["raised"] = user.describe(error)
        report["missing_module"] = error.name if isinstance(error, ModuleNotFoundError) else None
        sys.exit(1)


if __name__ == "__main__":
    main()
