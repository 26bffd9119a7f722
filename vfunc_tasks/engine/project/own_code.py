"""The files of vfunc that decide a step's result. They are part of every key, and travel with every Call."""

from collections.abc import Iterator

from ...cache.files import Files
from ...cache.store import key_of
from ...model import PACKAGE

# Paths below the package. A folder stands for everything in it, at any depth.
STEP_CODE = (
    *("cache", "emulator", "engine", "harness", "manifest", "measure", "model", "plan", "results"),
    *("runtime", "system", "toolchain", "__init__.py", "errors.py", "version.py"),
    *("remote/__init__.py", "remote/job.py", "remote/streams.py", "remote/worker.py"),
)


def below(files: Files, path: str) -> Iterator[str]:
    """The file at `path`, or every file in the folder there, but not bytecode or an editor's leftovers."""
    if files.is_file(path):
        yield path
        return
    for name in sorted(files.listing(path)):
        if name != "__pycache__" and name[0] not in ".#" and name[-1] != "~":
            yield from below(files, f"{path}/{name}")


def paths(files: Files, parts: tuple[str, ...] = STEP_CODE) -> dict[str, str]:
    """The absolute path of each file, by its path below the package."""
    found = (path for part in parts for path in below(files, f"{PACKAGE}/{part}"))
    return {path.removeprefix(f"{PACKAGE}/"): path for path in found}


def digest(files: Files, parts: tuple[str, ...] = STEP_CODE) -> str:
    """Changes with any edit to these files, which a version number would not."""
    return key_of({name: files.digest(path) for name, path in paths(files, parts).items()})
