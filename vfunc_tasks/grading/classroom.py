"""Grades submissions in parallel, each in a copy of the project, and caches their grades."""

import contextlib
import os
import queue
import threading
from collections.abc import Generator, Iterator
from typing import NotRequired, TypedDict, cast

from ..api.backends import remote_for
from ..api.session import Session
from ..cache.store import key_of
from ..engine.builds.submission_sandbox import confinement_method
from ..engine.project import own_code
from ..engine.project.context import BuildContext
from ..engine.project.state import ProjectState
from ..errors import Cancelled, UsageError
from ..model import environment, plan
from ..model.digests import digest_of
from ..model.events import Event, StepRecord
from ..model.gpu import Gpu
from ..model.request import random_seed
from ..model.results import Grade, Result
from ..system import confine
from ..system.process import default_jobs
from ..system.scratch import Scratch
from . import intake, scoring
from .copies import ProjectCopy, project_files
from .course import Course
from .evidence import Evidence
from .intake import Taken
from .platforms.platform import Submission

FORMAT = 2  # of the records in the cache
_REMOTE_CALLS = _MOST_ON_A_GPU = 8  # submissions at once
_GPU_BYTES_EACH = 6 << 30  # a runner's context, and one for each of the sanitizer's four tools
_KEPT_OUTPUT = 4096
_GIVE_UP_AFTER = 3  # submissions in a row for which the same fault kept everything from running
# Grading may itself write such files into the project. They are left out of the key, so that this does not
# invalidate every grade, and a grade depends on one only if it was read.
_DOCUMENTS = (
    ".json",
    ".jsonl",
    ".xml",
    ".csv",
    ".html",
    ".md",
    ".log",
    ".txt",
    ".out",
    ".zip",
    ".tsv",
    ".xls",
)


class Graded(TypedDict):
    grade: Grade
    results: list[Result]
    device: str
    missing: bool  # a kernel that is graded was not handed in
    steps: NotRequired[list[StepRecord]]  # absent if the grade comes from the cache


def _next(finished: "queue.SimpleQueue[Graded | BaseException]") -> Graded | BaseException:
    """Poll, since an endless wait would miss a Ctrl-C that comes just before it or goes to another thread."""
    while True:
        with contextlib.suppress(queue.Empty):
            return finished.get(timeout=0.05)


def _make_lasting(name: str, evidence: Evidence) -> None:
    """Label its records with the submission's name, and drop what refers to the temporary copy."""
    for step in evidence.steps:
        step.pop("command", None)
    for result in evidence.results:
        result.pop("path", None)
        result.pop("files", None)
    records: list[StepRecord | Result] = [*evidence.steps, *evidence.results]
    for record in records:
        record["submission"] = name
        if "output" in record:
            record["output"] = record["output"][:_KEPT_OUTPUT]


class Classroom:
    def __init__(self, course: Course, source: str, output: str, seed: int | None, confined: bool) -> None:
        """`source` holds the submissions, or is the only one. No submission can see it or `output`."""
        request, project = course.request, course.project
        self._course, self._project, self._starters = course, project, course.starters
        self._left_out, self._remote = course.left_out, remote_for(request)
        self._gpu: Gpu | None = None
        backend = self._backend_facts(confined)
        secret = [os.path.realpath(path) for path in (source, output, course.hidden_file) if path]
        self._paths = project_files(course, secret)
        self._reserved, self._included = {*self._paths, *course.fixed}, course.included
        class_seed, round_id = self._round(secret[0])
        self.seed = class_seed if seed is None else seed
        self._submission = plan.Submission(files=[], shown=course.shown, confined=confined, round=round_id)
        self._options = course.options._replace(secret_paths=[course.root, *secret])
        self._request = request._replace(run=request.run._replace(seed=self.seed), fresh=False)
        self._documents = {p for p in self._paths if p.lower().endswith(_DOCUMENTS)} - course.inputs
        code = project.vfunc_digest, own_code.digest(project.files, ("grading",))
        digests = {path: project.files.digest(path) for path in self._paths}
        files = {path: digest for path, digest in digests.items() if path not in self._documents}
        rubric = course.options, course.items
        executable = [path for path in files if os.access(project.files.absolute(path), os.X_OK)]
        self._key = key_of([code, files, executable, rubric, self.seed, round_id, confined, backend])
        self._faults: list[str] = []  # for each submission that was run; empty unless nothing ran

    def _backend_facts(self, confined: bool) -> list[object]:
        """What a grade depends on of where it runs. Raises if this machine cannot run the submissions."""
        request, project = self._course.request, self._project
        options = request.remote._replace(api_base=None, allow_outside=False)
        asked = [request.on, options, request.build.archs, request.run.timeout]
        if remote := self._remote:
            variables = environment.pick(("GFAAS_GPU_TYPE", "GFAAS_IMAGE"))
            return [asked, remote.api_base, remote.pool, remote.image, variables]
        if confined:
            confinement_method(in_call=False)
        here = BuildContext(ProjectState(request, project.scratch, project.emit))
        here.machine.require_gpu_if_asked()
        self._gpu, cuda = here.gpu, here.machine.cuda
        tools = [here.tools.host["identity"], cuda and cuda["identity"], here.harness_python.identity]
        tools.append(here.tools.nvrtc and here.tools.nvrtc["identity"])
        return [
            asked,
            here.gpu and here.gpu["name"],
            tools,
            environment.pick(environment.BUILD, environment.RUN),
        ]

    def _round(self, source: str) -> tuple[int, str]:
        """The class's seed and round. They last until --fresh, so a late submission gets the same inputs."""
        name = f"projects/{key_of(['class', FORMAT, self._course.root, source])}"
        known = None if self._course.request.fresh else self._project.store.load(name)
        seed, round_id = known or (random_seed(), os.urandom(8).hex())
        self._project.store.save(name, (seed, round_id))
        return seed, round_id

    def _is_free(self, path: str) -> bool:
        """Whether a submission may add a file here: it must not replace or shadow one of the teacher's."""
        clashes = any(path.startswith(f"{own}/") or own.startswith(f"{path}/") for own in self._reserved)
        shadows = os.path.basename(path) in self._included
        return not (clashes or shadows or path in self._reserved or path in self._starters)

    def _not_in_key(self, paths: set[str], copy: ProjectCopy) -> Iterator[str]:
        """Of the paths that a run read, those that the grade's key does not cover.

        They are the course's documents, and files outside the copy, such as a reference's data.
        """
        for path in paths:
            if (inner := path.removeprefix(f"{copy.root}/")) in self._documents:
                yield inner
            elif not (Scratch.holds(path) or confine.within(path, self._project.store.root)):
                yield path

    def grade(self, submissions: list[Submission]) -> Generator[Graded, None, None]:
        """Yields them as they finish. Leaving the iterator early ends the work."""
        jobs = self._request.jobs or (_REMOTE_CALLS if self._remote else default_jobs())
        most = min(_MOST_ON_A_GPU, self._gpu["memory_bytes"] // _GPU_BYTES_EACH or 1) if self._gpu else jobs
        count = min(jobs, len(submissions), most)
        pending: queue.SimpleQueue[Submission] = queue.SimpleQueue()
        finished: queue.SimpleQueue[Graded | BaseException] = queue.SimpleQueue()
        for submission in submissions:
            pending.put(submission)
        # Make all copies before any work starts, since a new hard link to a file counts as a change to it.
        first = ProjectCopy(self._course, self._paths)
        copies = [first, *(ProjectCopy(self._course, self._paths, first) for _ in range(count - 1))]
        sessions = {copy: Session(-(-jobs // count)) for copy in copies}
        stopped, first_built = threading.Event(), threading.Event()

        def work(copy: ProjectCopy, session: Session) -> None:
            # On a remote, the first Call builds what all submissions share, so the others wait for it.
            if self._remote and copy is not first:
                first_built.wait()
            try:
                with session, contextlib.suppress(queue.Empty):
                    while not stopped.is_set():
                        finished.put(graded := self._grade_one(pending.get_nowait(), copy, session, stopped))
                        if graded.get("steps"):
                            first_built.set()
            except BaseException as error:
                finished.put(error)
            finally:
                first_built.set()

        threads = [threading.Thread(target=work, args=pair, daemon=True) for pair in sessions.items()]
        for thread in threads:
            thread.start()
        try:
            for _ in submissions:
                if isinstance(graded := _next(finished), BaseException):
                    raise graded
                yield graded
        finally:
            stopped.set()
            for thread in threads:
                while thread.is_alive():
                    for session in sessions.values():
                        session.processes.cancelled.set()
                    thread.join(0.05)

    def _grade_one(
        self, submission: Submission, copy: ProjectCopy, session: Session, stopped: threading.Event
    ) -> Graded:
        course, store, reads = self._course, self._project.store, self._project.reads
        taken = intake.take(submission, self._starters, course.patterns, self._is_free, self._left_out)
        contents = {path: digest_of(data) for path, data in taken.files.items()}
        key = key_of(["grade", FORMAT, self._key, submission.name, contents, taken.lacking, taken.notes])
        if (known := store.load(f"projects/{key}")) and reads.hold(known["reads"]):
            return cast(Graded, known["done"])
        evidence, recent = Evidence(course, taken.lacking), self._faults[-_GIVE_UP_AFTER:]
        if taken.lacking and not taken.files:
            evidence.settle_all(next(iter(taken.lacking.values())))
        elif len(recent) == _GIVE_UP_AFTER and len(set(recent)) == 1 and recent[0]:
            evidence.fault = recent[0]
        else:
            self._run(taken, evidence, copy, session, stopped)
        grade = scoring.grade(course, evidence, submission.name, taken.notes)
        _make_lasting(submission.name, evidence)
        graded = Graded(
            grade=grade, results=evidence.results, device=evidence.device, missing=evidence.missing
        )
        # A submission that could not be judged is not cached, so that the next run tries again.
        judged = not evidence.fault and all(result["status"] != "error" for result in evidence.results)
        if judged and not evidence.untracked:
            read_set = reads.record(self._not_in_key(evidence.paths_read, copy), questions=evidence.questions)
            store.save(f"projects/{key}", {"done": graded, "reads": read_set})
        return graded | {"steps": evidence.steps}

    def _run(
        self, taken: Taken, evidence: Evidence, copy: ProjectCopy, session: Session, stopped: threading.Event
    ) -> None:
        def stop_if_asked(event: Event) -> None:
            if stopped.is_set():
                raise Cancelled

        copy.put_in(taken)
        submission = self._submission | {"files": sorted({*taken.files, *taken.lacking})}
        request = self._request._replace(directory=copy.root, copy_of=self._course.root, jobs=None)
        try:
            grading = self._options._replace(submission=submission)
            evidence.gather(session, request._replace(grading=grading), stop_if_asked)
        except (Cancelled, UsageError):
            raise
        except Exception as error:  # a kernel that forks, or writes to stray descriptors, garbles its replies
            evidence.fault = f"its process answered in a way that vfunc cannot read ({type(error).__name__})"
        self._faults.append("" if evidence.steps or evidence.results else evidence.fault)
