"""One grade, for a program: that of the project's own files, or of one submission."""

import contextlib

from ..api.backends import remote_for
from ..api.session import Session
from ..errors import UsageError
from ..model.events import Emit, StepFinished
from ..model.request import Request
from ..model.results import Grade
from ..system.supported import require_linux
from . import download, scoring
from .classroom import Classroom
from .course import Course
from .evidence import Evidence


def grade(
    session: Session,
    request: Request,
    submission: str | None,
    hidden: str | None,
    seed: int | None,
    confined: bool,
    emit: Emit,
) -> Grade:
    """Without a `seed`, a submission gets the one that was drawn when it was first graded."""
    if "," in (request.on or ""):
        raise UsageError("grading runs in one place, and `on` names several")
    if not remote_for(request):
        require_linux()
    course = Course(request._replace(run=request.run._replace(seed=seed or 0)), hidden, session.scratch, emit)
    if submission is None:
        evidence = Evidence(course)
        evidence.gather(session, course.request, emit)
        return scoring.grade(course, evidence, course.title)
    found = download.one(submission, course.starters)
    with contextlib.closing(Classroom(course, submission, "", seed, confined).grade([found])) as finished:
        [done] = finished
    for step in done.get("steps", ()):
        emit(StepFinished(step))
    return done["grade"]
