"""Makes a notebook's cell the kernel of a request."""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Callable

from ..engine.project.state import find_root
from ..errors import UsageError
from ..manifest import NAME
from ..model.build_paths import name_of_text
from ..model.commands import BUILD, RUN
from ..model.request import Request
from ..plan import scan


def _is_python(text: str) -> bool:
    """Python with a syntax error is still known by its first words."""
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return bool(ast.parse(text).body)
    return bool(re.search(r"^(def \w+\(|import \w[^;\n]*$|from [\w.]+ import )", text, re.M))


def _file_name(request: Request, text: str) -> str:
    """The FILE of the command line; else that of the only selected kernel; else `cell`."""
    paths, kernels = request.files.paths, request.selection.kernels
    if len(paths) > 1 or (paths and name_of_text(paths[0]) == paths[0]):
        raise UsageError("the cell is the kernel's only file", "it may have a name that ends in .cu or .py")
    if paths:
        return paths[0]
    stem = kernels[0].partition("[")[0] if len(kernels) == 1 else "cell"
    return f"{stem}.py" if _is_python(text) else f"{stem}.cu"


def _is_program(name: str, text: str) -> bool:
    return "__main__" in text if name.endswith(".py") else scan.defines(text.encode(errors="replace"), "main")


def with_cell(request: Request, cell: str, warn: Callable[[str], None]) -> Request:
    """The cell solves the problem, or joins the manifest's targets, or else is run alone."""
    name, selection, files = _file_name(request, cell), request.selection, request.files
    text = f"\n{cell}"  # the magic's own line counts, so that messages have the notebook's line numbers
    has_manifest = os.path.isfile(f"{find_root(request.directory, needed=False)}/{NAME}")
    asks_for_target = selection.targets or selection.kernels or selection.like
    is_alone = files.harness or files.function or not has_manifest
    if not (is_alone or asks_for_target or files.problem) and _is_program(name, text):
        is_alone = True
        if request.command not in (BUILD, RUN):
            warn("the cell is a program, so no target's reference checks it; to have that, add --target")
    paths = [name] if files.problem or (is_alone and not asks_for_target) else []
    return request._replace(
        selection=selection._replace(sources={name: text}), files=files._replace(paths=paths)
    )
