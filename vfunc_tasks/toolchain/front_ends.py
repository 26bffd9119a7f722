"""Keeps nvcc's front ends paused after the headers, on which they spend most of a small compile.

cicc and cudafe++ read one preprocessed file. With `fork_server.c` preloaded, one of them reads up to the
project's first line of code and then waits. Each input that starts with the same bytes, and has the same
command line, is finished by a fork of it. So the tool reads exactly what it would have read by itself.
If anything about this fails, the caller runs the tool in the usual way.
"""

import contextlib
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from ..cache.disk import read_text
from ..system.process import MEMORY_PER_JOB, Child, Finished, Processes, available_memory, readable

MOST_SERVERS = 6  # each holds about 200 MB
_FOLDER = "/proc/self/fd/100"  # as in fork_server.c
# A line marker that names one of the project's files, followed by code rather than by another marker.
_PROJECT_CODE = re.compile(rb'\n# \d+ "(?:[^/<]|[^"\n]*\.cu").*\n\s*+(?!# \d)')


class Job(NamedTuple):
    """One run of a front end."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    folder: str  # holds the input and takes the outputs
    text: bytes  # the input's contents
    identity: str  # of the tool

    @property
    def input(self) -> str:
        """The input's name in `folder`."""
        return next(os.path.basename(argument) for argument in self.argv if argument.endswith(".ii"))


class _Server:
    def __init__(self) -> None:
        self.starting = threading.Lock()
        self.started = False
        self.users = 0
        self.child: Child | None = None  # None unless it is paused and can be forked
        self.control: socket.socket | None = None
        self.log = ""  # what it printed about the headers


def _can_fork(pid: int) -> bool:
    """A fork would lose other threads, and would share any file that is open."""
    try:
        threads, files = os.listdir(f"/proc/{pid}/task"), os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return False
    return len(threads) == 1 and set(files) == {"0", "1", "2", os.path.basename(_FOLDER)}


class FrontEnds:
    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._servers: dict[object, _Server] = {}  # the most recently used is last
        self._lock = threading.Lock()
        self._last_headers: dict[str, bytes] = {}  # by tool

    def run(self, job: Job, library: Callable[[], str], timeout: float) -> Finished | None:
        """None if the job was not done. `library` gives the path of the compiled `fork_server.c`."""
        if not (code := _PROJECT_CODE.search(job.text, self._known_headers(job.text))):
            return None
        pause_at, deadline = code.start() + 1, time.monotonic() + timeout
        headers = self._last_headers.get(job.argv[0], b"")
        if len(headers) != pause_at or not job.text.startswith(headers):  # else Python knows their hash
            headers = self._last_headers[job.argv[0]] = job.text[:pause_at]
        argv = [argument.replace(job.folder, _FOLDER) for argument in job.argv]
        job = job._replace(argv=argv, env=job.env | {"TMPDIR": _FOLDER})
        # The inode tells a folder from one that has taken its path.
        key = (*argv, *job.env.items(), job.cwd, os.stat(job.cwd).st_ino, job.identity, headers)
        if not (server := self._take(key)):
            return None
        try:
            with server.starting:
                if not server.started:
                    self._start(server, job, library(), pause_at, deadline)
            with self._processes.slot():
                return self._fork(server, job, deadline) if server.child else None
        except TimeoutError:
            return Finished(-signal.SIGKILL, "", timed_out=True)
        except OSError:  # the server has been killed
            return None
        finally:
            with self._lock:
                server.users -= 1

    def _known_headers(self, text: bytes) -> int:
        """How much of the text need not be searched for the project's code. That holds Python's lock."""
        known = list(self._last_headers.values())
        return max((len(headers) - 1 for headers in known if text.startswith(headers)), default=0)

    def _take(self, key: object) -> _Server | None:
        """The server for `key`, which may not have started yet. None if there is no room for it."""
        with self._lock:
            server = self._servers.pop(key, None)
            if server and server.child and not server.users and server.child.poll() is not None:
                self._end(server)
                server = None
            if not server:
                if len(self._servers) >= MOST_SERVERS or available_memory() < 2 * MEMORY_PER_JOB:
                    idle = next((key for key, each in self._servers.items() if not each.users), None)
                    if idle is None:
                        return None
                    self._end(self._servers.pop(idle))
                server = _Server()
            self._servers[key] = server
            server.users += 1
            return server

    def _start(self, server: _Server, job: Job, library: str, pause_at: int, deadline: float) -> None:
        env = job.env | {
            "LD_PRELOAD": library,
            "VFUNC_FOLDER": job.folder,
            "VFUNC_INPUT": f"{_FOLDER}/{job.input}",
            "VFUNC_PAUSE_AT": str(pause_at),
        }
        server.control, its_end = socket.socketpair()
        with self._processes.slot(), its_end, open(f"{job.folder}/{job.input}.headers", "wb") as log:
            child = self._processes.spawn(
                job.argv, cwd=job.cwd, env=env, stdin=its_end, stdout=log, stderr=log
            )
            its_end.close()
            try:
                if self._read(server.control.fileno(), deadline) and _can_fork(child.pid):
                    server.child, server.log = child, read_text(log.name)
                server.started = True
            finally:
                if not server.child:
                    self._processes.end(child)
                    server.control.close()

    def _fork(self, server: _Server, job: Job, deadline: float) -> Finished | None:
        assert server.control
        with contextlib.ExitStack() as files:
            pipe, writer = os.pipe()
            files.callback(os.close, pipe)
            with open(writer, "wb"), open(f"{job.folder}/{job.input}.log", "wb") as log:
                files.callback(os.close, folder := os.open(job.folder, os.O_RDONLY))
                socket.send_fds(server.control, [b"\0"], [folder, log.fileno(), writer])
            # Wait for the copy's process id even if cancelled, since it is needed to stop the copy.
            report = os.read(pipe, 64) if readable(pipe, 1) else b""
            try:
                while more := self._read(pipe, deadline):
                    report += more
            except BaseException:
                if report:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(report.split()[0]), signal.SIGKILL)
                raise
        if len(numbers := report.split()) != 2:
            return None
        return Finished(int(numbers[1]), (server.log + read_text(log.name)).replace(_FOLDER, job.folder))

    def _read(self, fd: int, deadline: float) -> bytes:
        while not readable(fd, 0.05):
            self._processes.check()
            if time.monotonic() > deadline:
                raise TimeoutError
        return os.read(fd, 64)

    def _end(self, server: _Server) -> None:
        if server.child and server.control:
            self._processes.end(server.child)
            server.control.close()

    def reap(self) -> None:
        for server in self._servers.values():
            if server.child and server.control:
                server.control.close()
                server.child.kill()
                server.child.wait()
