"""Arguments and terminal output: the only layer that prints or exits.

This module is the entry point. It answers a build with nothing to do from a stamp, so it imports very little.
"""

import gc
import os
import sys

from ..cache import stamp
from ..model import environment


def invocation(argv: list[str]) -> str:
    """Everything that decides what a build prints, apart from files."""
    terminals = sys.stdout.isatty(), sys.stderr.isatty()
    return repr((argv, os.getcwd(), __file__, sys.executable, terminals, environment.everything_relevant()))


def _reopen_closed_streams() -> None:
    """Otherwise the next file to be opened would take a closed stream's number, and receive its output."""
    # Writing to stdout must still fail, so that a lost result is an error. Progress may be dropped.
    for name, access in (("stdin", os.O_RDONLY), ("stdout", os.O_RDONLY), ("stderr", os.O_WRONLY)):
        if getattr(sys, name) is None:
            os.set_inheritable(descriptor := os.open(os.devnull, access), True)
            setattr(sys, name, open(descriptor, "r" if name == "stdin" else "w"))  # noqa: SIM115


def _fail(message: str) -> int:
    try:  # noqa: SIM105
        os.write(2, f"error: {message}\n".encode(errors="backslashreplace"))
    except OSError:
        pass
    return 5


def _explained(error: OSError) -> str:
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, FileNotFoundError):  # from os.getcwd()
        return "the current folder no longer exists"
    return f"the output cannot be written: {error.strerror or error}"


def _run(argv: list[str]) -> int:
    if {"build", "compile"}.intersection(argv) and (answer := stamp.answer(invocation(argv))):
        for stream, text in ((sys.stderr, answer[1]), (sys.stdout, answer[0])):
            if text:
                stream.write(text)
        return 0
    from ..errors import VfuncError
    from ..system.supported import require_unix

    try:
        require_unix()
    except VfuncError as error:
        return _fail(error.message)
    from .dispatch import run

    return run(argv)


def main() -> None:
    gc.set_threshold(100_000)  # start-up makes little garbage, and collecting it costs a tenth of the time
    _reopen_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            code = _run(sys.argv[1:])
        except KeyboardInterrupt:
            code = 130
        sys.stdout.flush()
        sys.stderr.flush()
    except BrokenPipeError:
        code = 141
    except OSError as error:
        code = _fail(_explained(error))
    # Everything is closed by now, and tearing down the interpreter would only take time.
    os._exit(code)
