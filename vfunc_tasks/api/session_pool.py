"""Keeps a session warm from one call to the next, for a program that makes many."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from ..model import environment

if TYPE_CHECKING:
    from .session import Session


class SessionPool:
    """Inside a `with` statement it keeps the last session that it lent. Outside, each ends after its call."""

    def __init__(self) -> None:
        self._depth = 0  # of `with` statements
        self._idle: tuple[object, Session] | None = None  # a warm session, and what it was started with
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if not self._depth and (idle := self._swap_idle(None)):
            idle[1].close()

    def _swap_idle(self, new: "tuple[object, Session] | None") -> "tuple[object, Session] | None":
        with self._lock:
            old, self._idle = self._idle, new
        return old

    @contextlib.contextmanager
    def lend(self, jobs: int | None) -> Iterator["Session"]:
        """A call that overlaps another gets a session of its own."""
        from .session import Session

        settings, idle = (jobs, environment.for_helper()), self._swap_idle(None)
        if idle and idle[0] != settings:
            idle[1].close()
        session = idle[1] if idle and idle[0] == settings else Session(jobs, kept=bool(self._depth))
        try:
            yield session
        finally:
            if spare := self._swap_idle((settings, session)) if self._depth else (settings, session):
                spare[1].close()
