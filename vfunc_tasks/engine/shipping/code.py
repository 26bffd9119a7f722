"""Takes the files of a built artifact for a bundle."""

import os
import re
import sys
from collections.abc import Iterable

from ...errors import VfuncError
from ...model.digests import digest_of
from ...model.plan import Artifact, ModuleArtifact, PythonArtifact, Target, Variant
from ...operators.description import ANY_GPU, CPU, Code, Streams
from ...plan import scan
from ...plan.operators import signature_of
from ...toolchain.modules import NoSuchKernel, find_symbol
from ..builds import outputs
from ..builds.steps import Builds
from ..project.state import ProjectState

Files = dict[str, bytes]  # by path in the bundle

# An object that names one of these makes streams, or uses the default stream of each thread.
_OWN_STREAMS = re.compile(rb"\0cu(?:da)?StreamCreate\w*\0|_pt(?:sz|ds)\0")
# Python kernels that import nothing else for the GPU launch on torch's current stream.
_ON_CURRENT_STREAM = {"torch", "triton", "numpy", *sys.stdlib_module_names} - {"ctypes"}
_OWN_TORCH_STREAMS = re.compile(rb"\b(?:Stream|default_stream)\(")
_NO_TORCH = "write its entry with pointers in place of tensors"


def _add(files: Files, data: bytes, suffix: str) -> str:
    files[path := f"code/{digest_of(data)[:16]}{suffix}"] = data
    return path


def changed(path: str) -> VfuncError:
    return VfuncError(f"{path} has changed since the kernel was checked", "load or export it again")


def _as_checked(project: ProjectState, path: str) -> bytes:
    """A file that was hashed before the kernel ran."""
    if digest_of(data := project.files.read(path)) != project.files.digest(path):
        raise changed(path.removeprefix(f"{project.root}/"))
    return data


def _modules(builds: Builds, artifact: ModuleArtifact, files: Files) -> list[Code]:
    """One for each arch."""

    def module(image: bytes, suffix: str, archs: list[str], symbol: str | None) -> Code:
        try:
            entry = symbol or find_symbol(image, suffix == ".ptx", artifact["entry"])
        except NoSuchKernel as problem:
            raise VfuncError(f"{artifact['name']}: {problem}") from None
        path = _add(files, image, suffix)
        return Code(kind="module", file=path, archs=archs, streams="current", has_setup=False, entry=entry)

    if "file" in artifact:
        return [module(_as_checked(builds.context.project, artifact["file"]), ".cubin", [ANY_GPU], None)]
    codes = []
    for step in map(builds.step, artifact["steps"]):
        symbol = None if "entry" in artifact else builds.entry(step.name)["entry"]
        codes.append(module(builds.output(step.name), os.path.splitext(step.output)[1], step.archs, symbol))
    return codes


def _library(builds: Builds, target: Target, variant: Variant, artifact: Artifact, files: Files) -> Code:
    link, emulated = builds.step(artifact["steps"][0]), builds.context.mode == "cpu"
    objects, has_setup = list(link.inputs.values()), variant["has_setup"]
    streams: Streams = "given" if any(p["role"] == "stream" for p in signature_of(target)) else "default"
    if variant["launch"]:
        streams = "given" if has_setup else "current"
    elif not emulated and any(_OWN_STREAMS.search(builds.output(name)) for name in objects):
        streams = "own"
    archs = [CPU] if emulated else builds.step(objects[0]).archs
    path = _add(files, builds.output(link.name), ".so")
    return Code(kind="library", file=path, archs=archs, streams=streams, has_setup=has_setup)


def compiled(
    builds: Builds, target: Target, variant: Variant, artifact: Artifact, files: Files
) -> list[Code]:
    """Adds the artifact's files to `files`."""
    if artifact["kind"] == "module":
        return _modules(builds, artifact, files)
    assert artifact["kind"] == "library"
    return [_library(builds, target, variant, artifact, files)]


def prepare(builds: Builds, artifact: Artifact) -> None:
    """Before the check: refuse what cannot be shipped, and hash the files that a Python kernel will read."""
    if artifact["kind"] == "extension":
        raise VfuncError(
            f"{artifact['name']} is a torch extension, so it cannot be loaded or exported", _NO_TORCH
        )
    if artifact["kind"] == "python" and not outputs.obstacle(builds, artifact):
        PythonFiles(builds, artifact)


class PythonFiles:
    """A Python kernel's file, and the modules that it imports from the project and its deps."""

    def __init__(self, builds: Builds, artifact: PythonArtifact) -> None:
        self._artifact, self._context, self._project = artifact, builds.context, builds.context.project
        root, deps = self._project.root, self._context.module_folders(artifact)
        self._file = os.path.normpath(self._project.files.absolute(artifact["file"]))
        self._folders = [os.path.dirname(self._file), root, *map(os.path.normpath, deps)]
        self._paths, self._packages = scan.reach([self._file], self._folders, self._project.files.source)
        self.modules = [path.removeprefix(f"{root}/") for path in self._paths]
        if any(name.startswith("torch.utils.cpp_extension") for name in self._packages):
            raise VfuncError(
                f"{artifact['file']} builds a torch extension, so it cannot be loaded or exported", _NO_TORCH
            )

    def _in_bundle(self, path: str) -> str:
        """Kernels share a bundle, so a folder outside the project is named after what is taken from it."""
        root = self._project.root
        folder = next((each for each in (root, *self._folders) if f"{path}/".startswith(f"{each}/")), None)
        if folder is None:
            raise VfuncError(
                f"{self._artifact['file']} imports {path}, which is in neither the project nor a dep"
            )
        taken = [self._project.files.digest(each) for each in self._paths if each.startswith(f"{folder}/")]
        place = "project" if folder == root else f"outside/{digest_of(repr(taken).encode())[:16]}"
        return place + path.removeprefix(folder)

    def _streams(self, texts: Iterable[bytes]) -> Streams:
        """The buffers of a kernel with a `setup` serve all calls, so those must not overlap."""
        if any(map(_OWN_TORCH_STREAMS.search, texts)):
            return "own"
        known = _ON_CURRENT_STREAM.issuperset(name.partition(".")[0] for name in self._packages)
        return "current" if known and not self._artifact["setup"] else "given"

    def take(self, data: Iterable[str], files: Files) -> Code:
        """Adds them to `files`, with these other files of the project."""
        artifact, paths = self._artifact, [*self._paths, *map(self._project.files.absolute, data)]
        contents = {path: _as_checked(self._project, path) for path in paths}
        files |= {self._in_bundle(path): text for path, text in contents.items()}
        code = Code(
            kind="python",
            file=self._in_bundle(self._file),
            archs=[ANY_GPU, CPU] if self._context.mode == "cpu" else [ANY_GPU],
            streams=self._streams(contents[path] for path in self._paths),
            has_setup=bool(artifact["setup"]),
            entry=str(artifact["entry"]),
            folders=list(dict.fromkeys(map(self._in_bundle, self._folders))),
        )
        return code | {"setup": artifact["setup"]} if artifact["setup"] else code
