"""`vfunc init`: writes a manifest for the sources in a folder, or a starter project if it has none.

It runs no compiler, and none of the project's code. `Survey` lists the sources, and `Draft` arranges them.
"""

import contextlib
import itertools
import os
from pathlib import Path

from ...errors import UsageError, VfuncError
from ...manifest import NAME
from ...manifest.load import Document
from . import course, problem
from .draft import HEAD, PLACEHOLDER, Draft
from .survey import Survey

_HERE = Path(__file__).parent
_LAB = ("kernels/naive.cu", "kernels/tiled.cu", "reference.py", NAME)


def initialize(directory: str, as_course: bool = False) -> tuple[list[str], list[str]]:
    """The paths that were written, relative to the folder, and notes for the user."""
    if not os.path.isdir(directory):
        raise UsageError(f"there is no folder `{directory}`", "make it first")
    root = os.path.realpath(directory)
    if os.path.lexists(f"{root}/{NAME}"):
        raise VfuncError(f"{root}/{NAME} already exists", "edit it, or move it away to start afresh")
    if as_course:
        files, notes = course.repository()
    elif target := problem.target_for(root):
        files, notes = {NAME: "\n".join([HEAD, "", *target.lines(), ""]).encode()}, ["next: `vfunc test`"]
    elif (survey := Survey(root)).own or survey.notes():
        files, notes = _for_sources(survey)
    else:
        files = {name: (_HERE / "lab" / name).read_bytes() for name in _LAB}
        notes = ["next: `vfunc test`, which needs no GPU, then `vfunc bench` on one"]
    Document(files[NAME], NAME).manifest()
    _create(root, files)
    if above := next((folder for folder in Path(root).parents if os.path.isfile(folder / NAME)), None):
        notes.insert(0, f"in this folder, vfunc no longer reads {above / NAME}")
    return sorted(files), notes


def _for_sources(survey: Survey) -> tuple[dict[str, bytes], list[str]]:
    stub = (_HERE / PLACEHOLDER).read_bytes()
    # A placeholder that an earlier run wrote is reused, and is not mistaken for a program.
    paths = (PLACEHOLDER.replace(".", f"{number or ''}.") for number in itertools.count())
    path = next(p for p in paths if not os.path.lexists(survey.absolute(p)) or survey.read(p) == stub)
    exists = path in survey.own
    if exists:
        survey.own.remove(path)
    references = (f"reference{number or ''}.py" for number in itertools.count())
    reference = next(each for each in references if not os.path.lexists(survey.absolute(each)))
    draft = Draft(survey, path, reference)
    if not draft.text:
        raise VfuncError(
            "; ".join([f"found no program and no kernel in {survey.root}", *survey.notes()]),
            "in an empty folder, `vfunc init` makes a lab to start from",
        )
    files = {path: stub} if draft.uses_placeholder and not exists else {}
    files |= {reference: draft.reference.encode()} if draft.uses_reference else {}
    step = "`vfunc build`, then `vfunc test`" if draft.runs else "`vfunc build`"
    return files | {NAME: draft.text.encode()}, [*survey.notes(), *draft.notes, f"next: {step}"]


def _create(root: str, files: dict[str, bytes]) -> None:
    """Create all of the files or none. An existing file is never overwritten."""
    if taken := [name for name in sorted(files) if os.path.lexists(f"{root}/{name}")]:
        message = f"nothing was written, since a file of the same name exists in {root}: {', '.join(taken)}"
        raise VfuncError(message, "move what is in the way, or start in an empty folder")
    with contextlib.ExitStack() as undo:
        for name, data in files.items():
            path = Path(root, name)
            try:
                for folder in reversed(path.parents):
                    if not folder.is_dir():
                        folder.mkdir()
                        undo.callback(folder.rmdir)
                with open(path, "xb") as file:
                    undo.callback(path.unlink)
                    file.write(data)
            except OSError as error:
                raise VfuncError(f"cannot create {error.filename or path}: {error.strerror}") from None
        undo.pop_all()
