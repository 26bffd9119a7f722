"""Runs calls on CPU tensors in a child process.

The emulator installs signal handlers, and Triton's interpreter changes Triton and torch for the whole
process. Neither may touch the program that calls the operator.
"""

import atexit
import contextlib
import functools
import io
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

import torch

from ..model.layout import INPUT_ROLES
from . import description
from .calls import Calls, Run

_PASSED_ON = {error.__name__: error for error in (TypeError, ValueError, RuntimeError)}


def _send(connection: "Connection[Any, Any]", message: object) -> None:
    torch.save(message, data := io.BytesIO())
    connection.send_bytes(data.getbuffer())


def _receive(connection: "Connection[Any, Any]") -> Any:
    return torch.load(io.BytesIO(connection.recv_bytes()), weights_only=False)


class _Child:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        start = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m.serve({theirs.fileno()})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", start],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1"},
                start_new_session=True,
            )
        self._parent = os.getpid()
        atexit.register(self.stop)

    def ask(self, title: str, request: object) -> Any:
        try:
            _send(self._connection, request)
            return _receive(self._connection)
        except (EOFError, OSError):
            code = self._process.wait()
            ending = f"signal {-code}" if code < 0 else f"code {code}"
            raise RuntimeError(f"{title}: the process that emulates the kernel ended with {ending}") from None

    def stop(self) -> None:
        if os.getpid() == self._parent:
            self._connection.close()
            self._process.kill()
            self._process.communicate()
        atexit.unregister(self.stop)


_CHILDREN: dict[int, _Child] = {}  # by the id of the parent, which changes with a fork
_LOCK = threading.Lock()


def _ask(title: str, request: object) -> Any:
    """A child is replaced after a fault or an interrupt. Arguments that it refuses leave it as it was."""
    with _LOCK:
        child = _CHILDREN.pop(os.getpid(), None) or _Child()
        try:
            error, answer = child.ask(title, request)
            if error == "RuntimeError":
                raise RuntimeError(answer)
        except BaseException:
            child.stop()
            raise
        _CHILDREN[os.getpid()] = child
    if error:
        raise _PASSED_ON[error](answer)
    return answer


def runner(name: str, folder: Callable[[], str]) -> Run:
    """`folder` gives the bundle that holds the operator's emulated code."""

    def run(arguments: Sequence[Any]) -> Any:
        # A view would be sent with all of its base's memory.
        compact = [each.detach().clone() if _is_partial(each) else each for each in arguments]
        result, changed = _ask(name, (folder(), name, compact))
        for index, tensor in changed.items():
            arguments[index].copy_(tensor)
        return result

    return run


def _is_partial(argument: Any) -> bool:
    return isinstance(argument, torch.Tensor) and argument.untyped_storage().nbytes() > argument.nbytes


@functools.cache
def _operator(folder: str, name: str) -> tuple[Calls, list[int]]:
    """Also the places of the arguments that it changes."""
    found = description.read(folder)[name]
    inputs = description.with_roles(found, *INPUT_ROLES)
    return Calls(name, found, folder, None), [i for i, p in enumerate(inputs) if p["role"] == "inout"]


def _end_with_parent() -> None:
    """Even in the middle of an endless kernel."""
    os.read(0, 1)
    os._exit(0)


def serve(descriptor: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection: Connection[Any, Any] = Connection(descriptor)
    with contextlib.suppress(EOFError, BrokenPipeError), torch.no_grad():
        while True:
            folder, name, arguments = _receive(connection)
            try:
                calls, changed = _operator(folder, name)
                reply: Any = None, (calls.run(*arguments), {index: arguments[index] for index in changed})
            except Exception as error:
                kind = type(error).__name__
                reply = (
                    (kind, str(error)) if kind in _PASSED_ON else ("RuntimeError", f"{name}: {kind}: {error}")
                )
            sys.stdout.flush()
            _send(connection, reply)
