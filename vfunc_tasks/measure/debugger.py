"""Starts gdb on an emulated kernel, or cuda-gdb on a GPU, and leaves it stopped in the kernel."""

import os
import subprocess
from collections.abc import Sequence

from ..model.results import Finding
from ..system.process import Finished, Processes
from ..system.scratch import Scratch
from .measurement import Measurement, RunUnderTool

_SETTINGS = ("breakpoint pending on", "confirm off", "print thread-events off", "print inferior-events off")
# The emulator decides when to call these two functions: see `emulator/runtime/debugger.inc`.
_EMULATED_STOPS = """
macro define threadIdx vfemu_threadIdx
macro define blockIdx vfemu_blockIdx
macro define blockDim vfemu_blockDim
macro define gridDim vfemu_gridDim
skip -gfile emulator/include/vfemu/*
break vfemu_thread_starts
commands
  silent
  finish
end
break vfemu_found
commands
  silent
  up *(int*)&vfemu_user_frame
end
run
"""


def emulated_stops(thread: Sequence[int], order: str) -> tuple[str, dict[str, str]]:
    """gdb's commands, and the emulator's variables. Without a `thread`, it stops at any thread's finding."""
    return _EMULATED_STOPS, {"VFUNC_DEBUG": ",".join(map(str, thread)) or "any", "VFUNC_THREAD_ORDER": order}


def gpu_stops(thread: Sequence[int], symbols: Sequence[str], finding: Finding | None) -> str:
    """cuda-gdb's commands, to stop a thread at the line of a finding, or else at the start of each kernel."""
    names = (f"{index}.{axis}" for index in ("blockIdx", "threadIdx") for axis in "xyz")
    condition = " && ".join(f"{name} == {value}" for name, value in zip(names, thread, strict=True))
    places = [f"-source '{finding['file']}' -line {finding['line']}"] if finding else symbols
    # Only device code knows `blockIdx`, and that is loaded later.
    return "".join(f"break {place} -force-condition if {condition}\n" for place in places) + "run\n"


def debug(
    program: str,
    commands: str,
    env: dict[str, str],
    run: RunUnderTool,
    root: str,
    scratch: Scratch,
    processes: Processes,
) -> Measurement:
    """The debugger has the terminal until the user leaves it."""

    def in_foreground(
        argv: list[str], cwd: str, variables: dict[str, str], timeout: float | None
    ) -> Finished:
        # Unlike other children it stays in our session, or it could not take Ctrl-C from the terminal.
        with subprocess.Popen(argv, cwd=cwd, env=variables) as child:
            try:
                while child.poll() is None:
                    processes.cancelled.wait(0.05)
                    processes.check()
            finally:
                child.terminate()
        return Finished(child.returncode, "")

    with scratch.folder() as folder:
        with open(script := f"{folder}/commands", "w") as file:
            file.writelines(f"set {setting}\n" for setting in _SETTINGS)
            file.write(commands)
        # The environment is withheld from kernels, but a debugger needs these to draw on the terminal.
        env = {
            name: os.environ[name] for name in ("TERM", "TERMINFO", "COLORTERM") if name in os.environ
        } | env
        # Under a declared harness the program is Python, whose own scripts for gdb only cause a warning.
        options = ["-q", "-iex", "set auto-load python-scripts off", f"--directory={root}", "-x", script]
        return run([program, *options, "--args"], env, 1, in_foreground)
