"""A link is a socket on this machine that leads to a private coordinator, and is set up again if it breaks.

Commands share it. While it works, using it starts no process and costs no extra round trip.
"""

import abc
import contextlib
import hashlib
import os
import threading
from collections.abc import Iterator
from functools import cached_property

from ..errors import GfaasError
from ..model import PACKAGE
from . import launcher
from .config import ClientConfig

PROBE_SECONDS = 25  # longer than ssh takes to notice that a connection is dead


class Unreachable(GfaasError):
    """The machine did not answer, but may do so later."""


def own_files() -> Iterator[tuple[str, bytes]]:
    """The name and content of each file of this vfunc, whether it is a checkout or a wheel."""
    for folder, folders, names in os.walk(PACKAGE):
        folders[:] = sorted(name for name in folders if name != "__pycache__" and name[0] != ".")
        for name in sorted(name for name in names if name[0] != "."):
            with open(f"{folder}/{name}", "rb") as file:
                yield f"vfunc_tasks{folder.removeprefix(PACKAGE)}/{name}", file.read()


class Link(abc.ABC):
    def __init__(self, config: ClientConfig, note: launcher.Note) -> None:
        self.config, self.note = config, note
        with self._as_gfaas_errors():
            self.folder = launcher.socket_folder()
        self._base = f"{self.folder}/{launcher.digest(config.api_base, self._order())}"
        self.path = f"{self._base}.link"
        self._lock = threading.Lock()
        self._working: bool | None = None  # None until the first request
        self._failure: GfaasError | None = None

    @abc.abstractmethod
    def _order(self) -> launcher.Order:
        """The coordinator's name and options. Other versions of vfunc must arrive at the same."""

    @abc.abstractmethod
    def _start(self) -> launcher.Answer:
        """Has the launcher find or start the coordinator, and makes `path` lead to it."""

    @abc.abstractmethod
    def _stop(self) -> launcher.Answer: ...

    @cached_property
    def version(self) -> str:
        hash = hashlib.sha256()
        for name, data in own_files():
            hash.update(f"{name} {len(data)}\n".encode(errors="replace") + data)
        return hash.hexdigest()[:16]

    @contextlib.contextmanager
    def _as_gfaas_errors(self) -> Iterator[None]:
        try:
            yield
        except launcher.Failure as failure:
            raise GfaasError(f"{self.config.api_base}: {failure.args[0]}", failure.args[1]) from None
        except OSError as error:
            raise GfaasError(f"cannot reach {self.config.api_base}: {error}") from None

    def _same_version(self) -> bool:
        return launcher.read_record(f"{self._base}.json").get("version") == self.version

    def invalidate(self) -> None:
        """Makes the next `ensure` check the link. Called after a request has failed."""
        self._working = False

    def ensure(self) -> None:
        """Sets the link up unless it is believed to work. Called before each request."""
        earlier = self._failure
        with self._lock:
            # Share a failure from while this thread waited, or each thread would ask for the password.
            if self._failure and self._failure is not earlier:
                raise self._failure
            if self._working is None:
                self._working = os.path.exists(self.path) and self._same_version()
            try:
                if not self._working:
                    self.start(unless_running=True)
            except GfaasError as error:
                self._failure = error
                raise

    def start(self, unless_running: bool = False) -> launcher.Answer:
        with self._as_gfaas_errors(), launcher.locked(f"{self._base}.lock"):
            record = launcher.read_record(f"{self._base}.json")
            reusable = unless_running and self._same_version()
            if not (reusable and launcher.ask(self.path, seconds=PROBE_SECONDS)):
                before, record = record.get("host"), self._start() | {"version": self.version}
                launcher.write_record(f"{self._base}.json", record)
                if before not in (None, record["host"]) and self.config.api_base.startswith("ssh:"):
                    self.note(f"this is {record['host']}, and earlier Calls stay with {before}")
            self._working = True
            return record

    def stop(self) -> bool:
        """Returns whether a coordinator was running."""
        with self._as_gfaas_errors(), launcher.locked(f"{self._base}.lock"):
            return self._stop()["stopped"]
