"""Scans sources without a compiler. It ignores `#if`, so no step's cache key may rely on it."""

import functools
import itertools
import posixpath
import re
from collections.abc import Callable, Iterable

# By header: the library that defines its functions.
LIBRARIES = {
    "cublas_v2.h": "cublas",
    "cublas.h": "cublas",
    "cublasLt.h": "cublasLt",
    "cufft.h": "cufft",
    "cufftXt.h": "cufft",
    "curand.h": "curand",
    "curand_kernel.h": "curand",  # it needs no linking, but comes in the library's package
    "cusparse.h": "cusparse",
    "cusolverDn.h": "cusolver",
    "cusolverSp.h": "cusolver",
    "nvjpeg.h": "nvjpeg",
    "cudnn.h": "cudnn",
    "nccl.h": "nccl",
    "nvrtc.h": "nvrtc",
    "nvml.h": "nvidia-ml",
}
# Including cuda.h does not show that libcuda is needed: many sources with it call only the runtime.
DRIVER_NAME = re.compile(
    r"\bcu(Init|(Array|Ctx|Device|Driver|Event|Func|Get|Graph|Ipc|Kernel|Launch|Library|Link|Mem|Module|Occupancy"
    r"|Pointer|Stream|Surf|TensorMap|Tex)(?:[A-Z]|cpy|set)\w*)\b"
)
DRIVER_CALL = re.compile(rf"{DRIVER_NAME.pattern}\s*\(")
_MAX_FILES = 10_000

_COMMENT_OR_TEXT = re.compile(rb'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.S)
_INCLUDE = re.compile(rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.M)


def without_comments(text: bytes) -> bytes:
    return _COMMENT_OR_TEXT.sub(lambda found: found[1] or b" " + b"\n" * found[0].count(b"\n"), text)


def defines(text: bytes, function: str) -> bool:
    """Whether the text defines the function. The brace tells a definition from a call or a declaration."""
    return bool(re.search(rb"\b%s\s*\([^;{}]*\{" % re.escape(function.encode()), without_comments(text)))


def takes_tensors(text: bytes, function: str) -> bool:
    """Whether the function's definition has one of torch's tensors among its parameters."""
    pattern = rb"\b%s\s*\([^;{}]*\bTensor(List)?\b[^;{}]*\{" % re.escape(function.encode())
    return bool(re.search(pattern, without_comments(text)))


def calls_driver(text: bytes) -> bool:
    return bool(DRIVER_CALL.search(without_comments(text).decode(errors="replace")))


@functools.lru_cache(maxsize=4096)
def mentions(path: str, text: bytes) -> list[str]:
    """The headers that a source includes, or the modules that a Python file may import."""
    if not path.endswith(".py"):
        names = _INCLUDE.findall(without_comments(text)) if b"include" in text else []
        return [name.decode(errors="replace") for name in names]
    import ast

    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):  # it may be written for a newer Python
        return [name.decode() for name in re.findall(rb"(?m)^\s*(?:from|import)\s+([\w.]+)", text)]
    found = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            package = "." * node.level + (f"{node.module}." if node.module else "")
            found += [package + alias.name for alias in node.names]
    return found


def _module_files(name: str) -> list[str]:
    """The files that an import may run. `a.b` runs `a` too, and `b` may be only a name in `a`."""
    up, parts = "../" * max(0, len(name) - len(name.lstrip(".")) - 1), name.lstrip(".").split(".")
    stems = (up + "/".join(parts[:length]) for length in range(1, len(parts) + 1))
    return [file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py")]


def reach(
    paths: Iterable[str],
    folders: list[str],
    read: Callable[[str], bytes | None],
    foreign: tuple[str, ...] = (),
    every: bool = False,
) -> tuple[list[str], list[str]]:
    """The local files that these include or import, at any depth, and the names that are not local.

    A name is looked for beside the file that has it, then in `folders`; `every` takes all matches, not only
    the first. `read` returns None for a missing file. A name that starts with one of `foreign` is not local.
    """
    seen, outside = dict.fromkeys(paths), list[str]()
    pending = list(seen)
    for path in pending:
        python = path.endswith(".py")
        for name in mentions(path, read(path) or b"") if len(seen) <= _MAX_FILES else ():
            places = (
                posixpath.normpath(posixpath.join(folder, file))
                for folder in (() if f"{name}.".startswith(foreign) else (posixpath.dirname(path), *folders))
                for file in (_module_files(name) if python else [name])
            )
            # A file is never its own import: in `triton.py`, `import triton` means the package.
            local = (place for place in places if place != path and read(place) is not None)
            found = list(itertools.islice(local, None if every or python else 1))
            if not found:
                outside.append(name)
            pending += [place for place in dict.fromkeys(found) if place not in seen]
            seen |= dict.fromkeys(found)
    return list(seen), list(dict.fromkeys(outside))
