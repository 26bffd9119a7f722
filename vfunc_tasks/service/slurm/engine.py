"""Runs each Attempt as one Slurm job. Its state is all in its folder, so a restarted server can follow it."""

import asyncio
import base64
import contextlib
import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Collection, Sequence

from ...cache.disk import write_atomic
from ...errors import VfuncError
from ...model import PACKAGE
from ...system import confine
from .. import files
from ..engine import BackgroundTasks, Ending, Job, OnOutput, OnStart, Pool, PreparationError, wait_for_event
from ..sandbox.bundles import Bundles
from ..sandbox.caches import Caches
from ..sandbox.machine import Image
from ..settings import SLURM_FOLDER, Settings
from . import commands, journal, pools, states
from .commands import SlurmError, Status
from .poller import JobPoller

_SCRIPT = (
    "import sys; sys.path[0] = sys.argv[1]; "
    "import vfunc_tasks.service.slurm.node as node; sys.exit(node.main(sys.argv[2]))"
)
_NFS_SECONDS = 70  # NFS caches a file's attributes for up to 60 s
_RETRY_SECONDS = 30
_NO_GPU_HINT = " (it has no GPU: see --build-partition)"
_SURVEY_SECONDS = 60
_CACHE_SECONDS = 60  # between measurements of a cache: scanning a shared file system slows everyone


class SlurmEngine:
    def __init__(self, settings: Settings) -> None:
        if missing := [name for name in ("sbatch", "squeue", "sinfo", "scancel") if not shutil.which(name)]:
            help = "run this on a login node, with Slurm's commands on PATH"
            raise VfuncError(f"--engine slurm needs `{missing[0]}`", help)
        if {"%", "\\"} & {*settings.data}:
            message = f"Slurm reads % and \\ in a path as patterns: {settings.data}"
            raise VfuncError(message, "choose another --data")
        try:
            self.layout, self._surveyed = asyncio.run(pools.survey(settings)), time.monotonic()
        except SlurmError as error:
            raise VfuncError(f"cannot ask Slurm for its partitions: {error}") from None
        self.settings, self.folder = settings, f"{settings.data}/{SLURM_FOLDER}"
        os.makedirs(self.folder, 0o700, exist_ok=True)
        files.empty(f"{settings.data}/work")
        image = Image(settings)
        # Only a node can tell whether it can confine a workload, and one that cannot refuses to run it.
        self.image_digest, self.isolates = image.digest, not settings.unconfined
        self.bundles = Bundles(settings.data, image, self.isolates and not confine.obstacle(), keep=True)
        self.leases: set[SlurmLease] = set()  # those whose jobs have not ended
        self.caches = Caches(settings, self._leases_of, pause=_CACHE_SECONDS)
        self.poller, self.submitting, self._tasks = JobPoller(), asyncio.Lock(), BackgroundTasks()

    def _leases_of(self, user: str) -> "list[SlurmLease]":
        return [lease for lease in self.leases if lease.user == user]

    def pools(self) -> list[Pool]:
        """Answers at once from the last survey, and starts another if that is old."""
        if time.monotonic() > self._surveyed + _SURVEY_SECONDS:
            self._surveyed = time.monotonic()
            self._tasks.start(self._survey())
        return self.layout.pools

    async def _survey(self) -> None:
        with contextlib.suppress(SlurmError, VfuncError):  # keep the previous layout
            self.layout = await pools.survey(self.settings)

    def reserve(self, pool: str, gpus: int) -> "SlurmLease | None":
        """Slurm decides how many run. Only `--jobs` wait there, so that our own fair order still applies."""
        queue = pool if gpus else None
        pending = sum(lease.queue == queue and not lease.started for lease in self.leases)
        return self.resume(pool, gpus) if pending < self.settings.jobs else None

    def survivors(self, attempts: Collection[str]) -> Collection[str]:
        found = set(os.listdir(self.folder))
        for name in found.difference(attempts):
            self.poller.cancel(f"vfunc-{name}")
            self.remove(f"{self.folder}/{name}")
        return found.intersection(attempts)

    def resume(self, pool: str, gpus: int) -> "SlurmLease":
        self.leases.add(lease := SlurmLease(self, pool, gpus))
        return lease

    def remove(self, folder: str) -> None:
        async def keep_trying() -> None:
            # NFS cannot remove an open file, and Slurm has the log open until the job has fully ended.
            for pause in (0, 2, 60):
                await asyncio.sleep(pause)
                await asyncio.to_thread(files.destroy, folder)
                if not os.path.lexists(folder):
                    return

        self._tasks.start(keep_trying())

    async def close(self) -> None:
        """Jobs go on, and the next server collects them."""
        self.caches.close()
        await self.poller.close()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)


def _tail(path: str) -> str:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 8192))
        return file.read().decode(errors="replace")
    return ""


class SlurmLease:
    def __init__(self, engine: SlurmEngine, pool: str, gpus: int) -> None:
        self.worker, self.folder, self.user = "slurm", "", ""
        self.gpus: Sequence[str] = ()
        self.on_waiting: Callable[[str], None] = lambda reason: None
        self.queue, self.started = pool if gpus else None, False
        self._engine, self._poller, self._pool, self._gpu_count = engine, engine.poller, pool, gpus
        self._name, self._id, self._job_folder = "", "", ""
        self._stopped: Ending | None = None
        self._end: journal.Ended | None = None
        self._tracked_since, self._last_activity, self._retry_at = 0.0, 0.0, 0.0
        self._in_slurm, self._refusals = False, 0  # `_in_slurm`: Slurm may have a job to cancel
        self._wake = asyncio.Event()

    async def run(self, job: Job, on_start: OnStart, on_output: OnOutput) -> Ending:
        engine, self.user, self._name = self._engine, job.user, f"vfunc-{job.attempt}"
        self._job_folder = f"{engine.folder}/{job.attempt}"
        engine.caches.watch(job.user)
        try:
            async with engine.bundles.extracted(job.user, job.bundle) as bundle:
                if os.path.exists(f"{self._job_folder}/{journal.ORDER}"):  # from the previous server
                    self._track(_tail(f"{self._job_folder}/{journal.NUMBER}"))
                    self._poller.poll_soon()
                else:
                    await asyncio.to_thread(self._prepare, job, bundle)
                    await self._submit(job)
                ending = await self._follow(job, on_start, on_output)
            self._in_slurm = False
            await self._wait_for_files(self._end["left"] if self._end else ())
            return ending
        except PreparationError as error:
            return Ending("failed", str(error))
        finally:
            self._poller.forget(self._name)
            self._engine.leases.discard(self)

    def _prepare(self, job: Job, bundle: str | None) -> None:
        for name in (journal.JOURNAL, journal.LOG):
            write_atomic(f"{self._job_folder}/{name}", b"")
        folders = self._engine.bundles.folder(job.user), self._engine.caches.folder(job.user)
        order = journal.Order(self._engine.settings, job, self._pool, self._gpu_count, bundle, folders)
        journal.write_order(self._job_folder, order)

    def _track(self, id: str) -> None:
        """Starts to poll for the job. Listings from before now are ignored, since they may lack it."""
        self._id, self._in_slurm = id, True
        self._tracked_since = self._last_activity = time.monotonic()
        self._poller.track(self._name, id or None)
        if self._stopped:
            self._poller.cancel(self._name)

    async def _submit(self, job: Job) -> None:
        engine, folder, id = self._engine, self._job_folder, ""
        if self._pool not in engine.layout.places:
            raise PreparationError(f"the pool `{self._pool}` has gone")
        options = pools.options(engine.layout, self._pool, self._gpu_count, job, engine.settings)
        options += [f"--job-name={self._name}", "--no-requeue", "--export=ALL", f"--chdir={folder}"]
        options += [f"--output={folder}/{journal.LOG}", "--open-mode=append"]
        argv = [sys.executable, "-c", _SCRIPT, os.path.dirname(PACKAGE), folder]
        try:
            async with engine.submitting:
                if not self._stopped:
                    id = await commands.submit(options, f"#!/bin/sh\nexec {shlex.join(argv)}\n")
                    write_atomic(f"{folder}/{journal.NUMBER}", id.encode())
        except SlurmError as error:
            if not error.transient:
                hint = "" if self._gpu_count or engine.layout.build else _NO_GPU_HINT
                raise PreparationError(f"Slurm refused the job{hint}: {error}") from None
            # Slurm may have accepted the job all the same, so retry only if the next listing lacks it.
            self._retry_at = time.monotonic() + min(2**self._refusals, _RETRY_SECONDS)
            self._refusals += 1
            self.on_waiting(f"Slurm takes no job now: {error}")
        self._track(id)

    async def _follow(self, job: Job, on_start: OnStart, on_output: OnOutput) -> Ending:
        reader, ended_at = journal.Reader(self._job_folder), None
        while True:
            # The listing comes first, so that if the job has ended, its whole journal is then read.
            jobs = self._poller.listed(self._name, self._tracked_since)
            if records := await asyncio.to_thread(reader.new_records):
                self._handle(records, on_start, on_output)
                continue
            if self._end and (self._stopped or not self._end["killed"]):
                return self._stopped or Ending(*self._end["ending"])
            live = [each for each in jobs or () if not states.ended(each)]
            if jobs is None or live:
                if self._stopped and live and not self.started and live[0].state == "COMPLETING":
                    return self._stopped  # it was cancelled before it ran
                self._report_waiting(live)
            elif self._stopped:
                return self._stopped
            elif jobs or self._id:  # it has ended, and the journal does not say why
                ended_at = ended_at or time.monotonic()
                if ending := await self._verdict(jobs, time.monotonic() - ended_at):
                    return ending
            elif time.monotonic() > self._retry_at:  # Slurm never accepted it
                await self._submit(job)
            quiet_for = time.monotonic() - self._last_activity
            await wait_for_event(self._wake, min(max(quiet_for / 50, 0.02), 0.5))
            self._wake.clear()

    def _handle(self, records: Sequence[journal.Record], on_start: OnStart, on_output: OnOutput) -> None:
        self._last_activity = time.monotonic()
        for record in records:
            if "stream" in record:
                on_output(record["stream"], base64.b64decode(record["data"]))
            elif "ending" in record:
                self._end = record
                if record["killed"] and not self._stopped:
                    self._poller.poll_soon(0.2)
            else:
                self._id, self.folder, self.gpus = record["job"], record["folder"], record["gpus"]
                self.worker, self.started = f"{record['node']}, Slurm job {self._id}", True
                on_start()

    def _report_waiting(self, live: Sequence[Status]) -> None:
        if self._poller.error and not self.started:
            self.on_waiting(f"Slurm does not answer: {self._poller.error}")
        elif live and not self._stopped:
            status = next((each for each in live if each.id == self._id), live[0])
            self._id = self._id or status.id
            if (reason := states.why_waiting(status)) and not (self.started and status.state == "PENDING"):
                self.on_waiting(reason)

    async def _wait_for_files(self, paths: Sequence[str]) -> None:
        """NFS can go on hiding a file that was looked for before it was written."""

        def visible() -> bool:
            return all(os.path.lexists(f"{self.folder}/{path}") for path in paths)

        deadline = time.monotonic() + _NFS_SECONDS
        while self.folder and time.monotonic() < deadline and not await asyncio.to_thread(visible):
            await asyncio.sleep(0.2)

    async def _verdict(self, jobs: Sequence[Status], ended_for: float) -> Ending | None:
        """Returns None while NFS may still be hiding the journal's last record."""
        state = next((each.state for each in jobs if each.id == self._id), jobs[0].state if jobs else None)
        # A job that Slurm has forgotten needs no wait: it ended minutes ago.
        if not self._end and ended_for < {"COMPLETED": _NFS_SECONDS, "FAILED": 1}.get(state or "", 0):
            return None
        log = await asyncio.to_thread(_tail, f"{self._job_folder}/{journal.LOG}")
        if state == "FAILED" and not (log or self.started):
            log = f"do the nodes have {self._engine.settings.data} and {sys.executable}?"
        reported = Ending(*self._end["ending"]) if self._end else None
        return states.verdict(self._id or jobs[0].id, state, log, reported)

    def stop(self, state: str, message: str) -> None:
        if not self._stopped:
            self._stopped, self._last_activity = Ending(state, message), time.monotonic()
            if self._in_slurm:
                self._poller.cancel(self._name)
            self._wake.set()

    def close(self) -> None:
        self._engine.leases.discard(self)
        if self._in_slurm:
            self._poller.cancel(self._name)
        if self._job_folder:
            self._engine.remove(self._job_folder)
