"""A process that imports torch once, and then forks runners and oracles. It never touches the GPU."""

import contextlib
import importlib
import os
import runpy
import signal
import sys
import traceback
from typing import NoReturn

from ..system.process import has_gpu_open
from .messages import Refusal
from .serve import Service, serve


class Template(Service):
    def preload(self, modules: list[str]) -> None:
        """After a refusal children are started without the template, and report any error themselves."""
        for name in modules:
            try:
                importlib.import_module(name)
            except Exception as error:
                raise Refusal(f"{name} cannot be imported: {error}") from None
        if "triton" in modules and "TRITON_INTERPRET" not in os.environ:
            with contextlib.suppress(ImportError, AttributeError):  # these precede Triton's first compile
                importlib.import_module("triton.runtime.cache").triton_key()  # a hash of its large library
                importlib.import_module("triton.compiler.code_generator")
                importlib.import_module("triton.runtime.build").platform_key()  # it starts a process
        if has_gpu_open(os.getpid()):
            raise Refusal("an import has started CUDA, which a forked process could then not use")

    def fork(self, module: str, files: list[tuple[str, int]], folder: str, env: dict[str, str]) -> None:
        """`files` are paths with their flags: the status pipe, the log, and then the module's arguments.

        The status pipe gets two lines: the child's id, and later its exit code.
        """
        status, log, *arguments = descriptors = [os.open(path, flags) for path, flags in files]
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no zombie is left
        if not os.fork():
            try:
                _start_and_wait(module, status, log, arguments, folder, env)
            finally:
                os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)


def _start_and_wait(
    module: str, status: int, log: int, arguments: list[int], folder: str, env: dict[str, str]
) -> None:
    """Only a parent learns how a process ended, and the template is busy with requests."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for own in sys.argv[1:]:
        os.close(int(own))
    os.setsid()  # the child's group is killed without it, and so is the template's
    if not (child := os.fork()):
        os.setsid()
        os.write(status, b"%d\n" % os.getpid())
        os.close(status)
        _become(module, log, arguments, folder, env)
    for descriptor in (log, *arguments):
        os.close(descriptor)
    os.write(status, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _become(module: str, log: int, arguments: list[int], folder: str, env: dict[str, str]) -> NoReturn:
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = map(str, arguments)
    # Otherwise a kernel and its reference would draw the same unseeded numbers, and agree by accident.
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].default_generator.seed()
    try:
        runpy.run_module(f"{__package__}.{module}", run_name="__main__")
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    serve(Template())
