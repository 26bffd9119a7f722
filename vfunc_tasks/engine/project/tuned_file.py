"""Reads and updates a project's `vfunc.tuned.toml`, and tells whether a winner is for the present code."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from ...cache.disk import write_through
from ...cache.files import Files
from ...cache.store import key_of
from ...errors import VfuncError
from ...manifest import MAX_BYTES
from ...model.digests import digest_of
from ...model.plan import Tunable
from ...model.winners import FILE, Winner
from ...plan import scan
from .state import ProjectState


def _contents(project: ProjectState, files: Files) -> bytes | None:
    if files.size(FILE) > MAX_BYTES:
        files.watch(FILE)
        raise VfuncError(f"{project.label(FILE)} is larger than {MAX_BYTES >> 20} MiB, the limit")
    try:
        return files.read(FILE) if files.exists(FILE) else None
    except OSError as error:
        raise VfuncError(f"{project.label(FILE)} cannot be read: {error.strerror}") from None


def read(project: ProjectState, files: Files | None = None) -> list[Winner]:
    """Raises if the file is damaged. What was parsed is cached, so that pydantic need not be imported."""
    if (data := _contents(project, files or project.files)) is None:
        return []
    name = f"probes/{key_of([FILE, digest_of(data), project.vfunc_digest])}"
    winners: list[Winner] | None = project.store.load(name)
    if winners is None:
        from ...manifest import tuned

        project.store.save(name, winners := tuned.parse(data, project.label(FILE)))
    return winners


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def keep(project: ProjectState, winner: Winner) -> None:
    """Put a winner in the file as it is now, which another search may have changed.

    If the same variant won with the same code before, its old time stays, so that git shows no change.
    """
    from ...manifest import tuned

    with _locked(project.root):
        winners = read(project, Files(project.root))
        at = next((i for i, old in enumerate(winners) if tuned.same_place(old, winner)), len(winners))
        if [old | {"time_us": 0} for old in winners[at : at + 1]] == [winner | {"time_us": 0}]:
            return
        winners[at : at + 1] = [winner]
        project.files.forget(FILE)  # or `--watch` would take the write for an edit
        try:
            write_through(project.files.absolute(FILE), tuned.text(winners).encode())
        except OSError as error:
            raise VfuncError(f"{project.label(FILE)} cannot be written: {error.strerror}") from None


def sources_of(files: Files, tunable: Tunable) -> list[str]:
    """The kernel's files, and the project's headers or modules that they use."""
    return scan.reach(tunable["files"], tunable["folders"], files.source)[0]


def code_of(files: Files, tunable: Tunable) -> str:
    """A winner's `code`. It is the same in every checkout, whatever its line ends and its compiler."""
    texts = ((files.source(path) or b"").replace(b"\r\n", b"\n") for path in sources_of(files, tunable))
    return digest_of(" ".join([tunable["settings"], *map(digest_of, texts)]).encode())[:16]
