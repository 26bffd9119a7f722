"""Starts Python files as programs. Between two edits, the next run's process does its slow imports."""

import contextlib
import json
import os
import subprocess
from typing import Any

from ..runtime.messages import Script, ScriptReport
from ..system.process import Finished, Processes, Started
from .channel import command, read_if_written


class Scripts:
    def __init__(self, processes: Processes, python: str) -> None:
        self._processes, self.python = processes, python
        self.ahead = False  # keep a process waiting for the next run
        self._waiting: tuple[object, Started] | None = None

    def run(
        self, script: Script, prefix: tuple[str, ...], env: dict[str, str], folder: str, **options: Any
    ) -> tuple[Finished, ScriptReport]:
        """`options` are those of `Processes.run`."""
        # These differ between runs, so a waiting process cannot start with them. It sets them later.
        late = {name: env.pop(name) for name in ("VFUNC_TRACE", "VFUNC_TRACE_WORK") if name in env}
        with open(f"{folder}/spec", "w") as file:
            json.dump(script | {"env": late, "report": f"{folder}/report"}, file)
        env |= {"PYTHONUNBUFFERED": "1"} | ({"TRITON_INTERPRET": "1"} if script["on_cpu"] else {})
        if self.ahead and not prefix:
            finished = self._run_in_waiting(script["slow"], env, f"{folder}/spec", options["timeout"])
        else:
            argv = [*prefix, *command(self.python, "script", [f"{folder}/spec"])]
            finished = self._processes.run(argv, folder, env, **options)
        try:
            return finished, json.loads(read_if_written(f"{folder}/report"))
        except ValueError:  # it was killed, or left by os._exit
            return finished, {}

    def _run_in_waiting(
        self, modules: list[str], env: dict[str, str], spec: str, timeout: float | None
    ) -> Finished:
        def start() -> Started:
            argv = command(self.python, "script", ["-", *modules])
            return self._processes.start(argv, "/", env, stdin=subprocess.PIPE)

        if self._waiting and (
            self._waiting[0] != (modules, env) or self._waiting[1].child.poll() is not None
        ):
            self.close()
        started = self._waiting[1] if self._waiting else start()
        self._waiting = (modules, env), start()
        assert started.child.stdin
        with contextlib.suppress(BrokenPipeError), started.child.stdin as pipe:
            pipe.write(os.fsencode(spec) + b"\n")
        return self._processes.finish(started, timeout)

    def close(self) -> None:
        if self._waiting:
            self._processes.end(self._waiting[1].child)
            os.close(self._waiting[1].pipe)
            self._waiting = None
