"""Child processes that never outlive vfunc, with limits on their number, time and output."""

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from ..cache.disk import read_text
from ..errors import Cancelled

if TYPE_CHECKING:  # a run in which all is cached starts no process, and need not import it
    import subprocess

OUTPUT_LIMIT = 16 << 20
MEMORY_PER_JOB = 1 << 30
_BACKGROUND_NICENESS = 10
Child: TypeAlias = "subprocess.Popen[bytes]"

HUNG_UP = threading.Event()  # set when the terminal closes, which must not cancel work on a remote

# This script reads the live process groups on each change, and kills them when vfunc ends, even by `kill -9`.
_WATCHDOG = 'while read -r line; do live=$line; done; for group in $live; do kill -9 -"$group"; done'


class Leader(Protocol):
    """A process that leads a group. It need not be our own child."""

    pid: int

    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...


class Finished(NamedTuple):
    code: int  # negative for a signal
    output: str
    timed_out: bool = False


class Started(NamedTuple):
    child: Child
    pipe: int


class Watchdog:
    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._lock = threading.Lock()
        self._shell: Child | None = None

    def update(self, group: int, live: bool) -> None:
        import subprocess

        with self._lock:
            (self._groups.add if live else self._groups.discard)(group)
            if self._shell is None:
                self._shell = subprocess.Popen(
                    ["/bin/sh", "-c", _WATCHDOG],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    cwd="/",
                    start_new_session=True,
                )
            assert self._shell.stdin
            with contextlib.suppress(OSError):
                self._shell.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")

    def close(self) -> None:
        with self._lock:
            if self._shell:
                self._shell.communicate()
            self._shell = None


class Processes:
    """Each child leads a process group, which is killed when it ends. Set `cancelled` to stop all waits."""

    def __init__(self, jobs: int, in_background: bool = False) -> None:
        """Children that are `in_background` give way to other processes."""
        self.jobs, self._in_background = jobs, in_background
        self.cancelled = threading.Event()
        self._watchdog = Watchdog()
        self._slots, self._next_in_line = threading.Semaphore(jobs), threading.Lock()
        self._busy: set[object] = set()
        self._plenty_until = 0.0

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def spawn(self, argv: Sequence[str], **options: Any) -> Child:
        import subprocess

        self.check()
        options.setdefault("stdin", subprocess.DEVNULL)
        child = subprocess.Popen(argv, start_new_session=True, **options)
        self.adopt(child)
        if self._in_background:
            with contextlib.suppress(OSError):  # it has ended, or our own priority is even lower
                os.setpriority(os.PRIO_PGRP, child.pid, _BACKGROUND_NICENESS)
        return child

    def adopt(self, child: Leader) -> None:
        """See to it that the group ends with vfunc."""
        self._watchdog.update(child.pid, live=True)

    def kill(self, child: Leader) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)

    def end(self, child: Leader) -> int:
        self.kill(child)
        code = child.wait()
        self._watchdog.update(child.pid, live=False)
        return code

    def run(
        self,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        timeout: float | None = None,
        attached: bool = False,
        **streams: Any,
    ) -> Finished:
        """Run to the end. An `attached` child uses our own standard streams; otherwise output is returned."""
        return self.finish(self.start(argv, cwd, env, attached, **streams), timeout)

    def start(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str], attached: bool = False, **streams: Any
    ) -> Started:
        # An attached child never writes to the pipe, but its closing tells us at once that the child ended.
        pipe, writer = os.pipe()
        usual = {"stdin": None, "pass_fds": [writer]} if attached else {"stdout": writer, "stderr": writer}
        try:
            return Started(self.spawn(argv, cwd=cwd, env=env, **usual | streams), pipe)
        except BaseException:
            os.close(pipe)
            raise
        finally:
            os.close(writer)

    def finish(self, started: Started, timeout: float | None) -> Finished:
        try:
            output, timed_out = self._collect(*started, timeout)
        finally:
            code = self.end(started.child)
            os.close(started.pipe)
        return Finished(code, output.decode(errors="replace"), timed_out)

    def _collect(self, child: Child, pipe: int, timeout: float | None) -> tuple[bytearray, bool]:
        deadline = time.monotonic() + (timeout or float("inf"))
        output, pause = bytearray(), 0.0001
        while time.monotonic() < deadline:
            self.check()
            ended = child.poll() is not None
            if ended:
                self.kill(child)
            if readable(pipe, 0 if ended else 0.05) and (chunk := os.read(pipe, 1 << 16)):
                output += chunk
                if len(output) > OUTPUT_LIMIT:
                    output[OUTPUT_LIMIT // 4 : -OUTPUT_LIMIT // 4] = b"\n[output cut]\n"
            elif ended:
                return output, False
            else:
                time.sleep(pause)
                pause = min(pause * 2, 0.005)
        return output, True

    @contextlib.contextmanager
    def slot(self) -> Iterator[None]:
        """Wait for a free slot in which to run one compiler. While memory is short, only one runs."""
        ticket = object()
        with self._next_in_line:  # or a thread that has just freed a slot would take it again
            self._slots.acquire()
        try:
            while self._busy and self._memory_is_short():
                self.check()
                time.sleep(0.05)
            self._busy.add(ticket)
            yield
        finally:
            self._busy.discard(ticket)
            self._slots.release()

    def _memory_is_short(self) -> bool:
        """Plenty of memory lasts for a moment, so that hundreds of small steps a second need not all ask."""
        if time.monotonic() < self._plenty_until:
            return False
        if (free := available_memory()) > self.jobs * MEMORY_PER_JOB:
            self._plenty_until = time.monotonic() + 0.1
        return free < MEMORY_PER_JOB // 2

    def close(self) -> None:
        self._watchdog.close()


def readable(fd: int, timeout: float) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(timeout * 1000))


def has_gpu_open(pid: int) -> bool:
    """Whether the process has started CUDA. Under WSL the GPU's device is /dev/dxg."""
    files = []
    with contextlib.suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                files.append(os.readlink(entry.path))
    return any(path.startswith(("/dev/nvidia", "/dev/nvgpu", "/dev/nvmap", "/dev/dxg")) for path in files)


def available_memory(proc: str = "/proc", cgroups: str = "/sys/fs/cgroup") -> int:
    """Bytes that new processes may use, within the limits of a container or a batch job."""
    info = read_text(f"{proc}/meminfo").split()
    free = [int(info[info.index("MemAvailable:") + 1]) << 10] if "MemAvailable:" in info else []
    memberships = read_text(f"{proc}/self/cgroup").split()
    group = next((line[3:] for line in memberships if line.startswith("0::")), "/")
    while True:
        limit, usage = (read_text(f"{cgroups}{group}/memory.{name}").split() for name in ("max", "stat"))
        if limit and limit[0].isdigit() and "anon" in usage:
            free.append(int(limit[0]) - int(usage[usage.index("anon") + 1]))
        if group == "/":
            return min(free, default=1 << 60)
        group = os.path.dirname(group)


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, available_memory() // MEMORY_PER_JOB))


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"
