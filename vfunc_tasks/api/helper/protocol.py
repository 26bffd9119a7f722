"""Where the helper listens, whom it serves, and the messages that pass between it and a command.

command -> helper   its `settings()`, or None if it only wants the status
helper -> command   a `Status`; or `RETIRED`, after which the address is free
command -> helper   an `Order`
helper -> command   events, and then `Done` or a `VfuncError`
"""

import os
import pickle
import socket
import struct
import sys
import zlib
from typing import Any, NamedTuple

from ...cache.disk import names_in, read_text, signature
from ...errors import UsageError
from ...model import PACKAGE, environment
from ...model.request import Request

SETTING, DEFAULT_SECONDS, _MOST_SECONDS = "VFUNC_HELPER_SECONDS", 300, 86_400
RETIRED = "retired"
LISTENER = 3  # the descriptor on which a new helper gets its socket
_NAMESPACES = ("mnt", "pid", "user", "ipc", "uts")
# The lines of /proc/PID/status that children inherit, and that can change what they may do.
_INHERITED = ("Umask", "Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed", "Mems_allowed")


class Status(NamedTuple):
    pid: int
    idle_seconds: float  # after which it ends


class Order(NamedTuple):
    request: Request
    cwd: str
    env: dict[str, str]


class Done(NamedTuple):
    title: str  # the project's name


def idle_seconds() -> float:
    """How long the helper waits for another command; 0 if there is to be none."""
    text = os.environ.get(SETTING, "").strip() or str(DEFAULT_SECONDS)
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) <= _MOST_SECONDS):
        raise UsageError(f"{SETTING} is `{text}`", f"give up to {_MOST_SECONDS} seconds, or 0 for no helper")
    return int(text)


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def address() -> str:
    """An abstract socket, which leaves no file behind. Each user has one in each container."""
    namespaces = " ".join(_link(f"/proc/self/ns/{name}") for name in _NAMESPACES)
    return f"\0vfunc-helper-{os.getuid()}-{zlib.crc32(namespaces.encode()):x}"


def confinement(pid: int) -> object:
    """A process's rights, limits and batch job. The helper serves only processes with the same as its own."""
    folder = f"/proc/{pid}"
    status = [line for line in read_text(f"{folder}/status").splitlines() if line.startswith(_INHERITED)]
    links = [_link(f"{folder}/{name}") for name in ("root", *(f"ns/{each}" for each in _NAMESPACES))]
    texts = [read_text(f"{folder}/{name}") for name in ("limits", "cgroup", "attr/current")]
    return status, links, texts, os.getpriority(os.PRIO_PROCESS, pid)


def settings() -> str:
    """What a helper was started with and cannot change: vfunc, Python, its packages and the variables."""
    packages = [signature(folder) for folder in sys.path if folder.endswith("-packages")]
    # A folder that `pip install --target` has filled may also hold files that change with each edit.
    added = environment.pick(("PYTHONPATH",)).get("PYTHONPATH", "").split(":")
    names = (f"{folder}/{name}" for folder in added if os.path.isabs(folder) for name in names_in(folder))
    packages += [signature(name) for name in sorted(names) if name.endswith(".dist-info")]
    python = sys.executable, signature(sys.executable), sys.path, packages
    return repr((PACKAGE, python, environment.for_helper()))


class Connection:
    """Messages are pickles, so both ends must belong to one user."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket, self._reader = connected, connected.makefile("rb")
        credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        self.peer, user, _ = struct.unpack("iII", credentials)
        if user != os.geteuid():
            self.close()
            raise PermissionError("the socket's other end belongs to another user")

    def send(self, message: object) -> None:
        self.socket.sendall(pickle.dumps(message), socket.MSG_NOSIGNAL)

    def receive(self) -> Any:
        try:
            return pickle.load(self._reader)
        except (EOFError, pickle.UnpicklingError):
            raise ConnectionResetError from None

    def close(self) -> None:
        self._reader.close()
        self.socket.close()
