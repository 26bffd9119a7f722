"""The Python that runs a project's own code, and the packages that it has."""

import json
import os
import re
import shlex
import sys

from ..cache.disk import signature
from ..cache.files import Files
from ..cache.store import Store, key_of
from ..errors import VfuncError
from ..model import environment
from .discovery import which

OLDEST = [3, 11]
_ASK = "import json, sys; print(); print(json.dumps([sys.version_info[:3], sys.path]))"
_TOOL_INSTALLS = ("pipx_metadata.json", "uv-receipt.toml")
_DISTRIBUTION = re.compile(r"([^-]+)-([^-]+?)(?:-py[\d.]+)?\.(?:dist|egg)-info")


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class Interpreter:
    def __init__(
        self, path: str, version: list[int], packages: dict[str, tuple[str, str]], modules: frozenset[str]
    ) -> None:
        """`packages` has each one's version and folder."""
        self.path, self.version, self.packages, self.modules = path, version, packages, modules
        self.identity = key_of([path, version, packages])

    def lacks(self, requirement: str) -> bool:
        """Whether a requirement, in pip's syntax, is not met."""
        name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
        installed = self.packages.get(normalized(name))
        if name == requirement:
            return not installed
        from packaging.requirements import Requirement

        wanted = Requirement(requirement)
        applies = not wanted.marker or wanted.marker.evaluate()
        return applies and not (installed and wanted.specifier.contains(installed[0], prereleases=True))

    def how_to_install(self, requirements: list[str]) -> str:
        return shlex.join([self.path, "-m", "pip", "install", *requirements])


def choose(files: Files, named: str | None) -> tuple[str, bool]:
    """The path of the project's Python, and whether the project supplies it, as opposed to the user."""
    if named:
        inside = files.absolute(os.path.expanduser(named))
        if found := which(files, f"{inside}/bin/python") or which(files, inside if "/" in named else named):
            return found, True
        raise VfuncError(f"[python] names the interpreter `{named}`, which is not a program")
    for prefix in environment.pick(environment.PYTHON).values():
        if found := which(files, f"{prefix}/bin/python"):
            return found, False
    if found := which(files, files.absolute(".venv/bin/python")):
        return found, True
    # When pipx or uv installed vfunc, its own environment lacks the user's packages, such as torch.
    isolated = any(os.path.exists(f"{sys.prefix}/{name}") for name in _TOOL_INSTALLS)
    return (isolated and which(files, "python3")) or sys.executable, False


def is_own(path: str) -> bool:
    return os.path.dirname(path) == os.path.dirname(sys.executable) and os.path.samefile(path, sys.executable)


def _probe_name(files: Files, path: str) -> str:
    return f"probes/{key_of(['python', path, files.digest(path), environment.pick(('PYTHONPATH', 'HOME'))])}"


def remembered(files: Files, store: Store, path: str) -> Interpreter | None:
    """The cached description, unless the packages changed: a new one may extend `sys.path` by a .pth file."""
    known = store.load(_probe_name(files, path))
    found = _with_packages(files, path, *known[:2]) if known else None
    return found if found and found.identity == known[2] else None


def describe(files: Files, store: Store, path: str) -> Interpreter:
    if is_own(path):
        return _with_packages(files, sys.executable, list(sys.version_info[:3]), sys.path)
    if known := remembered(files, store, path):
        return known
    from .probe import ask

    answer = ask([path, "-c", _ASK], environment.for_run(), quiet=True)
    try:
        version, folders = json.loads(answer.splitlines()[-1])
    except (ValueError, IndexError):
        raise VfuncError(f"{path} does not answer as Python does") from None
    found = _with_packages(files, path, version, folders)
    store.save(_probe_name(files, path), (version, folders, found.identity))
    return found


def _with_packages(files: Files, path: str, version: list[int], folders: list[str]) -> Interpreter:
    packages, modules = dict[str, tuple[str, str]](), set()
    for folder in filter(os.path.isabs, reversed(folders)):
        versions: dict[str, dict[str, str]] = {}  # for each package, by the path that describes it
        for name in sorted(files.listing(folder)):
            if found := _DISTRIBUTION.fullmatch(name):
                versions.setdefault(normalized(found[1]), {})[f"{folder}/{name}"] = found[2]
            else:
                modules.add(name.partition(".")[0])
        packages |= {name: (_latest_installed(each), folder) for name, each in versions.items()}
    return Interpreter(path, version, packages, frozenset(modules))


def _latest_installed(versions: dict[str, str]) -> str:
    """`pip install --upgrade --target` leaves the descriptions of earlier versions behind."""
    if len(versions) == 1:
        return next(iter(versions.values()))
    modified = {path: found[3] if (found := signature(path)) else 0 for path in versions}
    return versions[max(modified, key=modified.__getitem__)]
