"""Records the files that a compile or link read, and the absent ones that would have changed its output."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...cache.files import Files
from ...cache.observations import Question
from ...cache.reads import ReadSet, inspect_sources, rival_libraries
from ...model import PACKAGE
from ...model.step import NVRTC, Step
from ..project.context import BuildContext

if TYPE_CHECKING:
    from ...toolchain.builder import Built

_SYSTEM_FOLDERS = ("/usr/include", "/usr/lib", "/usr/bin", "/lib", PACKAGE)


def _python_folders(root: str) -> list[str]:
    """Python's prefix may also have the project in it, as /usr does in many containers."""
    if not f"{root}/".startswith(f"{os.path.realpath(sys.prefix)}/"):
        return [sys.prefix]
    return [f"{sys.prefix}/{name}" for name in ("bin", "include", "lib", "lib64")]


def record(
    context: BuildContext, step: Step, sources: list[str], variables: Iterable[str], built: "Built"
) -> tuple[ReadSet, list[str], str]:
    """Returns the record, the paths in it, and why the output cannot be cached, if it cannot."""
    project, cuda = context.project, context.tools.cuda
    roots = [f"{project.store.root}/deps", *_SYSTEM_FOLDERS, *_python_folders(project.root)]
    roots += cuda["roots"] if cuda else ()
    # g++ resolves the links in a system header's path, and /usr/local/cuda is usually one.
    system = tuple(f"{each}/" for root in roots for each in {root, os.path.realpath(root)})
    read = [path for path in dict.fromkeys([*sources, *built.read]) if path not in step.generated]
    folders = list(built.searched)
    unlisted = "NVRTC listed no headers" if step.argv[0] == NVRTC else "its command wrote no {{ depfile }}"
    uncacheable = unlisted if built.unlisted else ""
    if step.kind == "compile":
        own = [path for path in read if not path.startswith(system) and project.files.digest(path)]
        folders += [os.path.dirname(path) or "." for path in own]
        texts = [" ".join([*step.argv, *variables]), *step.generated.values()]
        encoded = [text.encode(errors="replace") for text in texts]
        feature, probes = inspect_sources([*encoded, *(_text(project.files, path) for path in own)])
        if feature and not uncacheable:
            uncacheable = f"it uses {feature}"
    else:
        probes = rival_libraries(read)
    folders = [folder for folder in folders if not f"{folder}/".startswith(system)]
    absent: list[Question] = [("type", path) for path in built.absent]
    reads = project.reads.record(read, folders, probes, project.root if built.located else "", absent)
    appeared = filter(project.files.digest, built.absent)
    return reads, [*read, *appeared, *reads["shadows"]], uncacheable


def _text(files: Files, path: str) -> bytes:
    try:
        text = files.read(path)
    except OSError:
        return b""
    return b"" if text.startswith(b"\x7fELF") else text
