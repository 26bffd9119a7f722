"""Takes the files of a built artifact for a bundle."""

import os
import re
from collections.abc import Iterable

from ...errors import VfuncError
from ...model.digests import digest_of
from ...model.plan import Artifact, ModuleArtifact, PythonArtifact, Target
from ...operators.description import ANY_GPU, CPU, Code, Streams
from ...plan import scan
from ...plan.operators import signature_of
from ...toolchain.modules import NoSuchKernel, find_symbol
from ..builds.steps import Builds

Files = dict[str, bytes]  # by path in the bundle

# An object that names one of these makes streams, or uses the default stream of each thread.
_OWN_STREAMS = re.compile(rb"\0cu(?:da)?StreamCreate\w*\0|_pt(?:sz|ds)\0")
# Python kernels that import nothing else for the GPU launch on torch's current stream.
_ON_CURRENT_STREAM = {"torch", "triton", "numpy"}


def _add(files: Files, data: bytes, suffix: str) -> str:
    files[path := f"code/{digest_of(data)[:16]}{suffix}"] = data
    return path


def _modules(builds: Builds, artifact: ModuleArtifact, files: Files) -> list[Code]:
    """One for each arch."""
    if "file" in artifact:
        images = [(builds.context.project.files.read(artifact["file"]), ".cubin", [ANY_GPU], None)]
    else:
        steps = map(builds.step, artifact["steps"])
        images = [
            (builds.output(s.name), os.path.splitext(s.output)[1], s.archs, builds.entry(s.name)["entry"])  # type: ignore[misc]
            for s in steps
        ]
    codes = []
    for image, suffix, archs, symbol in images:
        try:
            entry = (
                find_symbol(image, suffix == ".ptx", artifact["entry"])
                if "entry" in artifact
                else str(symbol)
            )
        except NoSuchKernel as problem:
            raise VfuncError(f"{artifact['name']}: {problem}") from None
        path = _add(files, image, suffix)
        codes.append(
            Code(kind="module", file=path, archs=archs, streams="current", has_setup=False, entry=entry)
        )
    return codes


def _library(builds: Builds, target: Target, artifact: Artifact, has_setup: bool, files: Files) -> Code:
    link, emulated = builds.step(artifact["steps"][0]), builds.context.mode == "cpu"
    objects = list(link.inputs.values())
    streams: Streams = "given" if any(p["role"] == "stream" for p in signature_of(target)) else "default"
    if not emulated and any(_OWN_STREAMS.search(builds.output(name)) for name in objects):
        streams = "own"
    archs = [CPU] if emulated else builds.step(objects[0]).archs
    path = _add(files, builds.output(link.name), ".so")
    return Code(kind="library", file=path, archs=archs, streams=streams, has_setup=has_setup)


def compiled(builds: Builds, target: Target, artifact: Artifact, has_setup: bool, files: Files) -> list[Code]:
    """Adds the artifact's files to `files`."""
    if artifact["kind"] == "module":
        return _modules(builds, artifact, files)
    if artifact["kind"] == "library":
        return [_library(builds, target, artifact, has_setup, files)]
    raise VfuncError(f"{artifact['name']} is a torch extension, and only declared entries become operators")


def python(
    builds: Builds, artifact: PythonArtifact, data: Iterable[str], archs: list[str], files: Files
) -> Code:
    """Adds the kernel's file, the modules that it imports from the project and its deps, and its `data`."""
    context, project = builds.context, builds.context.project
    file = os.path.normpath(project.files.absolute(artifact["file"]))
    folders = [os.path.dirname(file), project.root, *map(os.path.normpath, context.module_folders(artifact))]
    modules, outside = scan.reach([file], folders, project.files.source)
    if any(name.startswith("torch.utils.cpp_extension") for name in outside):
        message = f"{artifact['file']} builds a torch extension when it runs, so its code cannot be shipped"
        raise VfuncError(message, "make the extension's CUDA file the kernel")
    # What is outside the project goes into a folder named after its contents, as kernels may share a bundle.
    places = {project.root: "project"}
    for folder in (folder for folder in folders if not f"{folder}/".startswith(f"{project.root}/")):
        inside = [project.files.digest(path) for path in modules if path.startswith(f"{folder}/")]
        places[folder] = f"outside/{digest_of(repr(inside).encode())[:16]}"

    def in_bundle(path: str) -> str:
        folder = next((folder for folder in places if f"{path}/".startswith(f"{folder}/")), None)
        if folder is None:
            raise VfuncError(f"{artifact['file']} imports {path}, which is in neither the project nor a dep")
        return places[folder] + path.removeprefix(folder)

    for path in (*modules, *map(project.files.absolute, data)):
        files[in_bundle(path)] = project.files.read(path)
    code = Code(
        kind="python",
        file=in_bundle(file),
        archs=archs,
        streams="current" if _ON_CURRENT_STREAM.issuperset(artifact["slow"]) else "given",
        has_setup=bool(artifact["setup"]),
        entry=str(artifact["entry"]),
        folders=list(dict.fromkeys(map(in_bundle, folders))),
    )
    return code | {"setup": artifact["setup"]} if artifact["setup"] else code
