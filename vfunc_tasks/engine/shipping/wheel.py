"""Packs a shipment as a wheel, with a copy of the code that runs its operators."""

import base64
import csv
import hashlib
import io
import os
import re
import sys
import sysconfig
import zipfile

from packaging.version import InvalidVersion, Version

from ...errors import VfuncError
from ...model import PACKAGE
from ...model.digests import digest_of
from ...model.plan import Plan
from ...operators.description import ANY_GPU, CPU, argument_names, identifier
from ...plan import scan
from ...version import __version__
from ..folders.output_folder import OutputFolder
from ..project.state import ProjectState
from ..run import shared_libraries
from .code import Files
from .shipment import Shipment, Shipped

DEFAULT_FOLDER = "build/wheels"
_TORCH = "torch>=2.8"
_TAKEN = {
    "torch",
    "triton",
    "numpy",
    "cuda",
    "cutlass",
    "vfunc_tasks",
    "aten",
    "prim",
    "prims",
    *sys.stdlib_module_names,
}
_ON_EVERY_LINUX = re.compile(r"(?:lib(?:c|m|dl|rt|pthread|stdc\+\+|gcc_s|cuda)|ld-linux.*)\.so.*")
_INIT = '''\
"""{summary}"""

import os as _os

from ._vfunc.operators.registration import register as _register

__version__ = {version!r}
__all__ = {names!r}

_operators = _register(_os.path.join(_os.path.dirname(__file__), "_kernels"), {package!r})
{assignments}
'''


def package_name(project: ProjectState, plan: Plan) -> str:
    """Of the distribution, and of the package that it holds."""
    title = plan["name"] or os.path.basename(project.root)
    name = re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")
    if not name or identifier(name) != name or name in _TAKEN:
        why = "would hide another package" if name in _TAKEN else "cannot be imported"
        raise VfuncError(f"a wheel named `{name or title}` {why}", "give `[project]` another `name`")
    return name


def declared_version(plan: Plan) -> str | None:
    try:
        return plan["version"] and str(Version(plan["version"]))
    except InvalidVersion:
        raise VfuncError(f"the project's version `{plan['version']}` is not like `1.2.0`") from None


def _runtime(project: ProjectState) -> Files:
    """operators/, and what it imports of vfunc."""
    paths, _ = scan.reach([f"{PACKAGE}/operators/registration.py"], [], project.files.source)
    files = {path.removeprefix(f"{PACKAGE}/"): project.files.read(path) for path in paths}
    empty = {os.path.join(os.path.dirname(path), "__init__.py"): b"" for path in files}
    return empty | files | {"__init__.py": b""}


def _archs(shipped: Shipped) -> list[str]:
    return [arch for code in shipped.codes for arch in code["archs"] if arch != CPU]


def how_checked(shipment: Shipment, shipped: Shipped) -> str:
    if not shipped.passed:
        return f"not checked: {shipped.skipped}"
    if not shipment.device:
        return "checked only under emulation, since there was no GPU"
    unchecked = [arch for code in shipped.codes[1:] for arch in code["archs"]]
    return f"checked on {shipment.device}" + (
        f", but not its code for {', '.join(unchecked)}" if unchecked else ""
    )


def contents(shipment: Shipment) -> list[tuple[Shipped, str]]:
    """Each kernel, with the GPUs that it is for."""
    shipped = (each for each in shipment.artifacts.values() if each.codes)
    return [(each, ", ".join(_archs(each)).replace(ANY_GPU, "the GPU that it finds")) for each in shipped]


def outside_libraries(bundle: Files) -> list[str]:
    """The shared libraries that the wheel needs and does not hold."""
    needed = {
        n for path, data in bundle.items() if path.endswith(".so") for n in shared_libraries.needed(data)
    }
    return sorted(name for name in needed if not _ON_EVERY_LINUX.fullmatch(name))


def _metadata(shipment: Shipment, name: str, version: str, summary: str, bundle: Files) -> str:
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", f"Summary: {summary}"]
    lines += ["Requires-Python: >=3.11"]
    emulates_triton = "triton" in shipment.packages and not shipment.device  # its interpreter needs numpy
    needs = [_TORCH, *sorted(shipment.packages | ({"numpy"} if emulates_triton else set()))]
    lines += [*(f"Requires-Dist: {each}" for each in needs), "Description-Content-Type: text/markdown", ""]
    lines += ["| Function | Kernel | Runs on | Status |", "| --- | --- | --- | --- |"]
    descriptions = shipment.descriptions()
    for shipped, archs in contents(shipment):
        function = f"{identifier(shipped.target)}({', '.join(argument_names(descriptions[shipped.target]))})"
        lines.append(f"| `{function}` | `{shipped.name}` | {archs} | {how_checked(shipment, shipped)} |")
    if libraries := outside_libraries(bundle):
        lines += ["", f"It also needs {', '.join(libraries)}."]
    return "\n".join([*lines, ""])


def _archive(files: Files, record: str) -> bytes:
    """The same files give the same bytes."""
    listing = csv.writer(text := io.StringIO(), lineterminator="\n")
    for path, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        listing.writerow([path, f"sha256={digest}", len(data)])
    listing.writerow([record, "", ""])
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path, data in (files | {record: text.getvalue().encode()}).items():
            member = zipfile.ZipInfo(path)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def pack(shipment: Shipment) -> tuple[str, bytes]:
    """The wheel's file name and contents."""
    name, bundle = package_name(shipment.project, shipment.plan), shipment.bundle()
    functions = {identifier(target): target for target in shipment.variants}
    if clash := set(shipment.variants) - set(functions.values()):
        raise VfuncError(f"two targets would both be the function `{identifier(min(clash))}`", "rename one")
    files = {f"{name}/_vfunc/{path}": data for path, data in sorted(_runtime(shipment.project).items())}
    files |= {f"{name}/_kernels/{path}": data for path, data in bundle.items()}
    # pip does not install a version that it already has, so by default every change makes a new one.
    digest = digest_of(repr([(path, digest_of(data)) for path, data in files.items()]).encode())
    version = declared_version(shipment.plan) or f"0+h{digest[:12]}"
    summary = f"torch operators, exported by vfunc: {', '.join(functions)}"
    assignments = "\n".join(f"{function} = _operators[{target!r}]" for function, target in functions.items())
    text = _INIT.format(
        summary=summary, version=version, names=list(functions), package=name, assignments=assignments
    )
    files[f"{name}/__init__.py"] = text.encode()
    is_pure = not any(path.endswith(".so") for path in bundle)
    tag = "py3-none-" + ("any" if is_pure else re.sub(r"[-.]", "_", sysconfig.get_platform()))
    about = [
        "Wheel-Version: 1.0",
        f"Generator: vfunc {__version__}",
        f"Root-Is-Purelib: {str(is_pure).lower()}",
    ]
    info = f"{name}-{version}.dist-info"
    files[f"{info}/METADATA"] = _metadata(shipment, name, version, summary, bundle).encode()
    files[f"{info}/WHEEL"] = "\n".join([*about, f"Tag: {tag}", ""]).encode()
    return f"{name}-{version}-{tag}.whl", _archive(files, f"{info}/RECORD")


def write(project: ProjectState, folder: str | None, file: str, data: bytes) -> str:
    """Returns the path. vfunc's earlier wheels without a version are removed, so that `*.whl` is this one."""
    if folder:
        output, prefix = OutputFolder(folder, project.warn), ""
        output.write(file, data)
    else:
        output, prefix = project.build, DEFAULT_FOLDER.removeprefix("build/") + "/"
        project.place(f"{DEFAULT_FOLDER}/{file}", data)
    unversioned = f"{prefix}{file.partition('-')[0]}-0+h"
    for name, entry in output.entries.copy().items():
        if name.startswith(unversioned) and name != prefix + file and entry.sha256:
            output.discard(name)
    return os.path.join(folder or DEFAULT_FOLDER, file)
