"""Forks runners and oracles from a process that has imported torch already, which takes seconds."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Sequence

from ..runtime.messages import Refusal
from ..system.process import readable
from .channel import HARNESS_TIMEOUT, Channel, ChildLost

# Other frameworks may start CUDA when they are imported, and a forked process cannot use CUDA after that.
_SAFE_IMPORTS = ("torch", "triton")
_RUNTIME = Refusal.__module__.rpartition(".")[0]


class Forked:
    """A child of the template, with the parts of `Popen` that are needed to end it."""

    def __init__(self, status: int) -> None:
        self._status = open(status, "rb", buffering=0)  # noqa: SIM115
        self._code: int | None = None
        self.pid = int(self._status.readline() or 0)

    def poll(self) -> int | None:
        return self.wait() if self._code is not None or readable(self._status.fileno(), 0) else None

    def wait(self, timeout: float | None = None) -> int:
        if self._code is None:
            if timeout is not None and not readable(self._status.fileno(), timeout):
                raise TimeoutError
            with self._status:
                self._code = int(self._status.readline() or -signal.SIGKILL)
        return self._code


class Template:
    """If it cannot fork a child, the caller starts one in the usual way, which also reports any error."""

    def __init__(self, start: Callable[[], Channel], on_gpu: bool) -> None:
        self._start, self._lock = start, threading.Lock()
        self._always = ["numpy", f"{_RUNTIME}.usercode", *([f"{_RUNTIME}.timers"] if on_gpu else [])]
        self.channel: Channel | None = None

    def preload(self, modules: Sequence[str]) -> bool:
        """Import those of the modules that can be shared. Returns whether children may now be forked."""
        with self._lock:
            if not (self.channel and self.channel.is_usable()):
                self.close()
                self.channel = self._start()
            try:
                wanted = [*self._always, *(name for name in _SAFE_IMPORTS if name in modules)]
                wanted.append(f"{_RUNTIME}.pytorch.kernels")
                self.channel.call("preload", HARNESS_TIMEOUT, modules=wanted)
            except (Refusal, ChildLost):
                self.channel.stop()  # a half-imported package must not reach a child
            return self.channel.alive

    def fork(
        self, module: str, files: list[tuple[int, int]], folder: str, env: dict[str, str]
    ) -> Forked | None:
        """`files` are our descriptors of the child's log and arguments, with the flags to open them by."""
        status, writer = os.pipe()
        paths = [(f"/proc/{os.getpid()}/fd/{fd}", flags) for fd, flags in [(writer, os.O_WRONLY), *files]]
        try:
            with self._lock, contextlib.suppress(Refusal, ChildLost):
                if self.channel and self.channel.alive:
                    self.channel.call(
                        "fork", HARNESS_TIMEOUT, module=module, files=paths, folder=folder, env=env
                    )
        except BaseException:
            os.close(status)
            raise
        finally:
            os.close(writer)
        if (child := Forked(status)).pid:
            return child
        child.wait()
        return None

    def close(self) -> None:
        if self.channel:
            self.channel.close()
        self.channel = None
