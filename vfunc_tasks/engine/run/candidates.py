"""Stages a built kernel as files that can be run, and keeps a timed one for later comparison."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from ...cache.disk import write_atomic
from ...measure.measurement import Candidate, PythonEntry
from ...model.results import Version
from ...toolchain.modules import find_kernel
from ..actions import KernelCase
from ..builds.steps import Builds
from ..project.state import ProjectState


class Staged(NamedTuple):
    """The kernels of a case run that are due, with the baseline and the reference."""

    kernels: dict[str, KernelCase]
    candidates: dict[str, Candidate]  # those of them that could be staged
    due: list[str]
    baseline: Candidate | None


def is_library(path: str) -> bool:
    return ".so." in f"{os.path.basename(path)}."


def stage(builds: Builds, kernel: KernelCase, folder: str) -> Candidate:
    """Each kernel needs its own `folder`, since two loads of one path would share their static variables."""
    project, artifact, variant = builds.context.project, kernel.built, kernel.variant
    candidate = Candidate(kernel.name, "", None, variant["launch"], kernel.job["values"], variant["swept"])
    candidate = candidate._replace(tolerance=variant.get("tolerance"))
    match artifact["kind"]:
        case "program" | "library":
            return candidate._replace(path=builds.stage(artifact["steps"][0], folder))
        case "module":
            if "file" in artifact:
                write_atomic(path := f"{folder}/kernel.cubin", project.files.read(artifact["file"]))
            else:
                path = builds.stage(artifact["steps"][0], folder)
            if "entry" in artifact:
                return candidate._replace(path=path, symbol=find_kernel(path, artifact["entry"]))
            return candidate._replace(path=path, symbol=builds.entry(artifact["steps"][0])["entry"])
        case "python" | "script":
            python = PythonEntry(
                root=project.root,
                path=builds.context.module_folders(artifact),
                file=artifact["file"],
                entry=artifact["entry"],
                setup=artifact["setup"],
                slow=artifact["slow"],
                for_kwargs=variant["params"],
            )
            if "is_reference" in variant:
                python["is_reference"] = True
            # A submission may not choose compiler options, so torch builds its extensions in its sandbox.
            return candidate._replace(python=python, extensions=None if builds.sandbox else {})
        case "extension":
            python = PythonEntry(
                root=project.root,
                path=[],
                file=variant["files"][0],
                entry=artifact["entry"],
                setup=None,
                slow=[],
                is_extension=True,
            )
            return candidate._replace(path=builds.stage(artifact["steps"][0], folder), python=python)
        case "unavailable":
            raise AssertionError("an artifact that is unavailable is settled without running")


def keep(project: ProjectState, candidate: Candidate, read: Sequence[str]) -> Version | None:
    """Put its files in the cache. `read` are those that a Python kernel read. None if it cannot be kept."""
    paths = {os.path.basename(candidate.path): candidate.path}
    if candidate.python and not candidate.path:
        # Deps are in the cache and pinned, so they need no copy.
        own = (path for path in map(os.path.normpath, read) if not path.startswith(f"{project.store.root}/"))
        paths = {path.removeprefix(f"{project.root}/"): path for path in own}
        # A library or an outside module is loaded once, so both versions would run the same code.
        shared = any(is_library(path) or (os.path.isabs(path) and path.endswith(".py")) for path in paths)
        if shared or candidate.python["file"] not in paths:
            return None
        paths = {name: path for name, path in paths.items() if not os.path.isabs(name)}
    extensions = {key: f".extensions/{index}.so" for index, key in enumerate(candidate.extensions or ())}
    paths |= {extensions[key]: path for key, path in (candidate.extensions or {}).items()}
    files = {}
    for name, path in paths.items():
        with open(path, "rb") as file:
            files[name] = project.store.put(file.read())
    python = candidate.python and candidate.python | {
        "root": "",
        "path": [f"{folder}/".removeprefix(f"{project.root}/") for folder in candidate.python["path"]],
    }
    bare = candidate._replace(path=os.path.basename(candidate.path), python=python, previous=None)
    bare = bare._replace(extensions=None if candidate.extensions is None else extensions)
    return {"files": files, "python": not candidate.path, "candidate": list(bare)}


def restore(project: ProjectState, version: Version, folder: str) -> Candidate | None:
    """Write a kept version to `folder`. None if the cache has dropped it."""
    for name, digest in version["files"].items():
        if (data := project.store.get(digest)) is None:
            return None
        write_atomic(f"{folder}/{name}", data, 0o700)
    candidate = Candidate(*version["candidate"])
    python = candidate.python and candidate.python | {
        "root": folder,
        "path": [os.path.join(folder, each) for each in candidate.python["path"]],
    }
    extensions = candidate.extensions and {
        key: f"{folder}/{name}" for key, name in candidate.extensions.items()
    }
    path = candidate.path and f"{folder}/{candidate.path}"
    return candidate._replace(path=path, python=python, extensions=extensions, has_passed=True)
