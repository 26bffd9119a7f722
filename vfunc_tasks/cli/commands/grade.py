"""`vfunc grade`: this project, one submission, or a class."""

import contextlib
import os
from argparse import Namespace

from ...api.backends import remote_for
from ...api.session import Session
from ...errors import UsageError, VfuncError
from ...grading import documents, download, scoring
from ...grading.classroom import Classroom
from ...grading.course import Course
from ...grading.evidence import Evidence
from ...grading.gradebook import Gradebook
from ...grading.grades_folder import GradesFolder
from ...grading.platforms.platform import Submission
from ...model.build_paths import safe
from ...model.commands import COMMANDS, Tool
from ...model.events import DeviceChosen, Event, ResultReady
from ...model.request import FileOptions
from ...model.results import Grade, Result
from ...results import exit_codes
from ...system.supported import require_linux
from ..output.files import write_text
from ..output.names import plural
from ..output.report import Report
from ..output.terminal import Terminal
from ..request import path_of, request_for, require_one_place

_STATUSES = {  # from the worst
    "failed": ("Failed", "red"),
    "not_graded": ("Not graded", "yellow"),
    "partial": ("Partly", "yellow"),
    "passed": ("Passed", "green"),
}
_OVERALL = {"failed": "failed", "not_graded": documents.NOT_GRADED, "partial": "passed", "passed": "passed"}


def grade(options: Namespace, report: Report) -> int:
    _check(options)
    for name in ("submissions", "hidden", "output", "junit", "gradescope", "gradebook", "groups"):
        setattr(options, name, path_of(options, getattr(options, name)))
    request = request_for(options)._replace(files=FileOptions())
    if not remote_for(request):
        require_linux()
    with Session(request.jobs) as session:
        course = Course(request, options.hidden, session.scratch, report.show)
        if options.submissions or options.files:
            with contextlib.ExitStack() as stack:
                return _grade_submissions(options, report, course, stack)
        evidence, devices = Evidence(course), set()

        def show(event: Event) -> None:
            if isinstance(event, ResultReady):
                report.add_result(event.result)  # a terminal gets the items' reasons instead
            elif not isinstance(event, DeviceChosen):
                report.show(event)
            elif event.device not in devices:
                devices.add(event.device)
                report.show(event)

        evidence.gather(session, course.request, show)
    graded = scoring.grade(course, evidence, course.title)
    return _finish_one(options, report, course, graded, request.run.seed, missing=False)


def _check(options: Namespace) -> None:
    require_one_place(options)
    if len(options.files) + bool(options.submissions) > 1:
        raise UsageError("name one submission, or a folder of them with --submissions")
    if options.gradescope and options.submissions:
        help = "write `vfunc grade SUBMISSION --gradescope FILE`"
        raise UsageError("--gradescope is for one submission", help)
    if options.output and not options.submissions:
        raise UsageError("--output is for --submissions", "one grade is written by --junit or --gradescope")
    if options.gradebook and not options.submissions:
        raise UsageError("--gradebook is for --submissions", "name the download that goes with it")
    if options.column is not None and not options.gradebook:
        raise UsageError("--column is for --gradebook", "name the export that has this column")
    if options.groups and not options.gradebook:
        raise UsageError("--groups is for --gradebook", "name the export in which their members have rows")
    if options.detach:
        help = "an interrupted run resumes"
        raise UsageError("grading takes several Calls, so it cannot be detached", help)
    if options.unconfined and not (options.submissions or options.files):
        raise UsageError("--unconfined is for submissions", "a project's own files are never confined")


def _write(report: Report, path: str, text: str) -> str:
    write_text(path, text)
    report.err.status("Wrote", path)
    return path


def _show_grade(terminal: Terminal, grade: Grade, scored: bool) -> None:
    for note in grade["notes"]:
        terminal.note(note)
    for item in grade["items"]:
        verb, style = _STATUSES[item["status"]]
        points = documents.out_of(item) if "score" in item else f"worth {item['max_score']:.10g}"
        terminal.status(verb, f"{item['name']}: {points}" if scored else item["name"], style)
        for reason in item["reasons"]:
            terminal.quote(reason.replace("\n", "\n  "), indent=15)
    statuses = {item["status"] for item in grade["items"]}
    worst = next(status for status in _STATUSES if status in statuses)
    verb, text = ("Score", documents.total(grade)) if scored else ("Grade", _OVERALL[worst])
    terminal.status(verb, text, _STATUSES[worst][1])


def _finish_one(
    options: Namespace, report: Report, course: Course, grade: Grade, seed: int, missing: bool
) -> int:
    report.err.clear_progress()
    _show_grade(report.for_people, grade, course.scored)
    paths = [_write(report, options.junit, documents.junit([grade]))] if options.junit else []
    paths += [_write(report, options.gradescope, documents.gradescope(grade))] if options.gradescope else []
    fields = {**grade, "seed": seed, "paths": paths}
    fields = {key: value for key, value in fields.items() if key != "name" and value != []}
    return report.finish(None, _exit_code(grade, report.results, missing), **fields)


def _exit_code(grade: Grade, results: list[Result], missing: bool) -> int:
    """A kernel that is right but slow has not failed. A missing file counts as one that does not build."""
    if not scoring.is_complete(grade):
        return exit_codes.SETUP
    statuses = {result["status"] for result in results} | ({"build_failed"} if missing else set())
    return min((exit_codes.EXIT_CODES[s] for s in statuses - {"passed", "skipped", "error"}), default=0)


def _find_class(
    options: Namespace, report: Report, course: Course, output: str, stack: contextlib.ExitStack
) -> tuple[list[Submission], Gradebook | None]:
    """The gradebook is matched here, so that a mistake in it is found before anything is graded."""
    others = output, course.root, options.gradebook, options.groups
    left_out = [os.path.realpath(path) for path in others if path]
    platform, found = download.find(options.submissions, course.starters, left_out, report.warn, stack)
    if platform.name:
        report.err.status("Reading", f"a download from {platform.name}", "cyan")
    if not options.gradebook:
        return found, None
    if os.path.realpath(options.gradebook) == os.path.realpath(f"{output}/gradebook.csv"):
        raise UsageError(f"vfunc writes its copy of the gradebook to {options.gradebook}", "move the export")
    GradesFolder(output, report.warn).require_free("gradebook.csv")
    points = sum(item["points"] for item in course.items)
    gradebook = Gradebook(
        options.gradebook, options.column, platform, found, points, report.warn, options.groups
    )
    return [each._replace(late=gradebook.is_late(each)) for each in found], gradebook


def _grade_submissions(
    options: Namespace, report: Report, course: Course, stack: contextlib.ExitStack
) -> int:
    source, output = options.submissions or path_of(options, options.files[0] or "."), ""
    if options.submissions:
        if os.path.realpath(source) == course.root:
            raise UsageError("the submissions need a folder of their own, apart from the project's files")
        output = options.output or os.path.relpath(course.project.build.subfolder("build/grades"))
        found, gradebook = _find_class(options, report, course, output, stack)
    else:
        found, gradebook = [download.one(source, course.starters)], None
    classroom = Classroom(course, source, output, options.seed, confined=not options.unconfined)
    seed, by_name = classroom.seed, {submission.name: submission for submission in found}
    if options.unconfined:
        report.warn("submissions run unconfined, with all of your rights")
    count = f"{len(found):,} {plural(len(found), 'submission')}"
    report.err.status("Grading", f"{count} with seed {seed}", "cyan")
    grades, devices = dict[str, Grade](), set[str]()
    with contextlib.closing(classroom.grade(found)) as finished:
        for done in finished:
            submission = by_name[done["grade"]["name"]]
            grades[submission.name] = done["grade"] | {"id": submission.id, "late": submission.late}
            if done["device"] and done["device"] not in devices:
                devices.add(done["device"])
                report.show(DeviceChosen(done["device"]))
            for step in done.get("steps", ()):
                report.add_step(step)
            for result in done["results"]:
                report.add_result(result)
            if options.submissions:
                _show_line(report, grades[submission.name], earlier="steps" not in done)
            report.err.progress("Working", f"{len(grades):,} of {len(found):,} done")
    if "cpu" in devices:
        _warn_of_races(report, course)
    if not options.submissions:
        return _finish_one(options, report, course, done["grade"], seed, done["missing"])
    ordered = [grades[submission.name] for submission in found]
    returned = _for_platform(report, course, found, grades, seed, gradebook)
    paths = _write_class(report, course, output, ordered, seed, sorted(devices), returned)
    paths += [_write(report, options.junit, documents.junit(ordered))] if options.junit else []
    error = _error_if_incomplete(ordered)
    fields = {"max_score": ordered[0]["max_score"], "seed": seed, "submissions": ordered, "paths": paths}
    return report.finish(error, None if error else 0, **fields)


def _error_if_incomplete(grades: list[Grade]) -> VfuncError | None:
    if not (incomplete := [grade for grade in grades if not scoring.is_complete(grade)]):
        return None
    reason = next(item["reasons"][0] for item in incomplete[0]["items"] if "score" not in item)
    message = f"{len(incomplete):,} of {len(grades):,} submissions have items that are not graded"
    return VfuncError(message, f"the first reason: {reason}\nthe same command keeps the others' grades")


def _warn_of_races(report: Report, course: Course) -> None:
    """Emulated threads are never interrupted, so a test passes despite a race."""

    def targets(tool: Tool) -> set[str]:
        return {item["target"] for item in course.items if COMMANDS[item["step"]].tool == tool}

    if names := ", ".join(f"`{name}`" for name in sorted(targets("check") - targets("sanitize"))):
        report.warn(
            f"on the CPU only a `sanitize` item finds a forgotten atomic, and there is none for {names}"
        )


def _show_line(report: Report, grade: Grade, earlier: bool) -> None:
    report.err.clear_progress()
    report.json_line("submission", grade)
    text = f"{grade['name']}: {documents.total(grade)}"
    text += (" (late)" if grade["late"] else "") + (" (graded earlier)" if earlier else "")
    style = "green" if scoring.is_complete(grade) else "yellow"
    report.for_people.status("Graded", text.replace("\n", " "), style)
    report.for_people.quote("\n".join(grade["notes"]), indent=15)


def _for_platform(
    report: Report,
    course: Course,
    found: list[Submission],
    grades: dict[str, Grade],
    seed: int,
    gradebook: Gradebook | None,
) -> dict[str, bytes]:
    """The files that the teacher uploads."""
    files = {"gradebook.csv": gradebook.filled(grades)} if gradebook else {}
    texts = {
        each.feedback_name: documents.feedback(course.title, grades[each.name], seed)
        for each in found
        if each.feedback_name
    }
    if texts:
        files["feedback.zip"] = documents.feedback_zip(texts)
        if names := ", ".join(each.name for each in found if not each.feedback_name):
            report.warn(f"not in feedback.zip, since the platform has no upload to attach it to: {names}")
    return files


def _write_class(
    report: Report,
    course: Course,
    folder: str,
    grades: list[Grade],
    seed: int,
    devices: list[str],
    returned: dict[str, bytes],
) -> list[str]:
    from ...reports.html.grades import page  # jinja2 is slow to import

    texts = {
        "grades.csv": documents.spreadsheet(grades),
        "report.html": page(course.title, grades, seed, devices),
    }
    destination = GradesFolder(folder, course.project.warn)
    if "feedback.zip" in returned and not destination.is_free("feedback.zip"):
        report.warn(f"vfunc did not make {folder}/feedback.zip, so it stays and no feedback is zipped")
        returned = {name: data for name, data in returned.items() if name != "feedback.zip"}
    paths = [f"{folder}/{name}" for name in (*texts, *returned)]
    for grade in grades:
        texts[f"feedback/{safe(grade['name'])}.txt"] = documents.feedback(course.title, grade, seed)
    encoded = {name: text.encode(errors="replace") for name, text in texts.items()}
    try:
        destination.replace_all(encoded | returned)
    except OSError as error:
        raise VfuncError(f"{folder} cannot be written: {error.strerror}") from None
    for path in paths:
        report.err.status("Wrote", path)
    report.err.status("Wrote", f"{folder}/feedback/, a file for each submission")
    return [*paths, f"{folder}/feedback"]
