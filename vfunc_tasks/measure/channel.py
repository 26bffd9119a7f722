"""Starts a module of `runtime` as a child process, and sends it requests. `runtime/serve.py` answers."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from typing import Any

from ..model import PACKAGE, trace
from ..runtime.messages import Refusal
from ..system.process import Leader, Processes, describe_exit, readable
from ..system.scratch import remove_tree

HARNESS_TIMEOUT = 300  # for the harness's own work; also the least that a reference gets
KEPT_OUTPUT = 64 << 10
_MAX_OUTPUT = 256 << 20
# Imports this copy of vfunc, whichever the interpreter has, without adding its parent folder to `sys.path`.
_START = (
    "import sys, runpy, importlib.machinery as m, importlib.util as u;"
    "s = m.PathFinder.find_spec({package!r}, [{parent!r}]);"
    "s.loader.exec_module(sys.modules.setdefault(s.name, u.module_from_spec(s)));"
    "runpy.run_module('{package}.runtime.{module}', run_name='__main__')"
)


def command(python: str, module: str, files: list[str]) -> list[str]:
    """For the runner and the oracle, `files` are the requests, the replies and the arena."""
    parent, package = os.path.split(PACKAGE)
    return [python, "-P", "-c", _START.format(parent=parent, package=package, module=module), *files]


def read_if_written(path: str) -> str:
    """The text of a file that a child may not have got to writing."""
    with open(path, "a+", errors="replace") as file:
        file.seek(0)
        return file.read()


class ChildLost(Exception):
    """The child died, or was killed for taking too long."""

    def __init__(self, message: str, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


Fork = Callable[[str, list[tuple[int, int]], str, dict[str, str]], Leader | None]  # see `Template.fork`


class Channel:
    def __init__(
        self,
        processes: Processes,
        python: str,
        module: str,
        arena: int,
        folder: str,
        env: dict[str, str],
        fork: Fork | None = None,
    ) -> None:
        """`folder` is the child's own, and is removed with the channel."""
        self._processes, self._folder = processes, folder
        self._log = os.open(f"{folder}/output", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        theirs, self._requests = os.pipe()
        self._replies, answers = os.pipe()
        self._pending, self._unanswered = b"", 0
        self.alive, self._checked = True, True
        self.answer: Callable[[Any], object] = lambda question: None  # for a question of the child's
        files = {
            self._log: os.O_WRONLY | os.O_APPEND,
            theirs: os.O_RDONLY,
            answers: os.O_WRONLY,
            arena: os.O_RDWR,
        }
        try:
            if forked := fork(module, list(files.items()), folder, env) if fork else None:
                processes.adopt(forked)
            self._child: Leader = forked or processes.spawn(
                command(python, module, [str(theirs), str(answers), str(arena)]),
                cwd=folder,
                env=env,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs, answers, arena],
            )
        except BaseException:
            self.alive = False
            self.close()
            raise
        finally:
            os.close(theirs)
            os.close(answers)
        self.pid, self.forked = self._child.pid, bool(forked)

    def recheck(self) -> None:
        """Time has passed since the child was last used, so have `is_usable` ask it again."""
        self._checked = False

    def is_usable(self) -> bool:
        """Whether the child is alive, and none of its modules has been changed or reinstalled."""
        if self.alive and not self._checked:
            self._checked = True
            with contextlib.suppress(ChildLost):
                if self.call("holds_outdated_module", HARNESS_TIMEOUT):
                    self.stop()
        return self.alive

    def post(self, method: str, /, **arguments: object) -> None:
        """Send a request without waiting. The next `call` skips its reply."""
        self._unanswered += 1
        self._send([method, arguments])

    def _send(self, message: object) -> None:
        with contextlib.suppress(BrokenPipeError), open(self._requests, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(message).encode() + b"\n")

    def call(self, method: str, timeout: float, /, **arguments: object) -> Any:
        try:
            self.post(method, **arguments)
            while self._unanswered:
                reply = json.loads(self._read_line(timeout))
                if "question" in reply:
                    self._send(self.answer(reply["question"]))
                else:
                    self._unanswered -= 1
        except BaseException:
            self.stop()
            raise
        if "refusal" in reply:
            raise Refusal(reply["refusal"], **reply["details"])
        return reply["value"]

    def _read_line(self, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        while b"\n" not in self._pending:
            self._processes.check()
            if time.monotonic() > deadline:
                raise ChildLost(f"did not finish in {timeout:g} s", timed_out=True)
            if readable(self._replies, 0.05):
                chunk = os.read(self._replies, 1 << 20)
                if not chunk:
                    raise ChildLost(describe_exit(self._exit_code()))
                self._pending += chunk
            elif self._child.poll() is not None:
                raise ChildLost(describe_exit(self._exit_code()))
            elif os.fstat(self._log).st_size > _MAX_OUTPUT:
                raise ChildLost(f"printed more than {_MAX_OUTPUT >> 20} MiB")
        line, _, self._pending = self._pending.partition(b"\n")
        return line

    def _exit_code(self) -> int:
        # The pipe closes just before the process ends. Wait, or killing it would replace its exit status.
        with contextlib.suppress(Exception):
            self._child.wait(2)
        return self._processes.end(self._child)

    def output(self) -> str:
        """What the child printed since the last call to this."""
        text = os.pread(self._log, KEPT_OUTPUT + 1, 0)
        os.ftruncate(self._log, 0)
        kept = text[:KEPT_OUTPUT].decode(errors="replace")
        return f"{kept}\n[output cut]\n" if len(text) > KEPT_OUTPUT else kept

    def last_trace(self) -> list[trace.Record]:
        """What a child that has ended left unread in its trace."""
        return trace.left_in(f"{self._folder}/trace")

    def interrupt(self) -> None:
        if self.alive:
            self._processes.kill(self._child)

    def stop(self) -> None:
        if self.alive:
            self.alive = False
            self._processes.end(self._child)

    def close(self) -> None:
        self.stop()
        for fd in (self._log, self._requests, self._replies):
            os.close(fd)
        remove_tree(self._folder)
