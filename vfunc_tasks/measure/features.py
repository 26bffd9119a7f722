"""Finds in compiled code what a rubric can ask for or forbid: kinds of instruction, and libraries."""

import re
from collections.abc import Iterable, Iterator

from ..model.plan import Feature
from ..model.trace import plain_name

_INSTRUCTIONS: dict[Feature, str] = {
    "shared": r"(?:ld|st|atom|red|cvta|cp|ldmatrix|stmatrix|wmma)[\w.]*\.shared",
    "constant": r"(?:ld|cvta)\.const",
    "atomics": r"(?:atom|red)\.",
    "shuffles": r"shfl\.",
    "tensor_cores": r"(?:wmma\.mma|mma\.|wgmma\.mma|tcgen05\.mma)",
}
_OPCODE = re.compile(r"(?<![\w.%$])[a-z]\w*\.[\w.:]+")
_NAMESPACES: dict[str, Feature] = {"thrust": "thrust", "cub": "cub", "cutlass": "cutlass", "cute": "cutlass"}
_PREFIXES: tuple[Feature, ...] = ("cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse")
_NAMESPACE = re.compile(r"_ZN[KL]?(\d+)(\w+)")
_UNUSED = "11EmptyKernel"  # merely including CUB or Thrust compiles this
_FUNCTION = re.compile(
    r"^(?:\.\w+ +)*\.(entry|func)\s+(?:\([^()]*\)\s*)?([\w$]+)[^{;]*\{(.*?)^\}(?=\n*(?:^[./]|^\t[./]|\Z))",
    re.M | re.S,
)
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*)"', re.M)
_HEADER = re.compile(r".*/include/(?:cccl/)?([a-z]+)[/_.]")


def libraries(symbols: Iterable[str]) -> set[Feature]:
    """The libraries that these functions belong to."""
    found: set[Feature] = set()
    for symbol in symbols:
        found.update(name for name in _PREFIXES if re.match(f"{name}(Lt)?[A-Z]", symbol))
        if (outer := _NAMESPACE.match(symbol)) and _UNUSED not in symbol:
            found.update(filter(None, [_NAMESPACES.get(outer[2][: int(outer[1])])]))
    return found


def by_kernel(ptx: Iterable[str], root: str) -> dict[str, list[Feature]]:
    """What each kernel in these PTX files uses, with the functions that it calls, by its plain name."""
    own: dict[str, set[Feature]] = {}
    words: dict[str, set[str]] = {}
    kernels = []
    for text in ptx:
        files = dict(_FILE.findall(text))
        for kind, symbol, body in _FUNCTION.findall(text):
            own[symbol] = {*libraries([symbol]), *_in_body(body, files, root)}
            words[symbol] = set(re.findall(r"[\w$]+", body))
            kernels += [symbol] if kind == "entry" and _UNUSED not in symbol else []
    found: dict[str, set[Feature]] = {}
    for kernel in kernels:
        reached = [kernel]
        for symbol in reached:
            reached += sorted(words[symbol] & own.keys() - set(reached))
        found.setdefault(plain_name(kernel), set()).update(*(own[symbol] for symbol in reached))
    return {name: sorted(features) for name, features in found.items()}


def _in_body(body: str, files: dict[str, str], root: str) -> Iterator[Feature]:
    """Inlined code has no symbol, so it is known by the file that the line tables name."""
    opcodes = set(_OPCODE.findall(re.sub(r"//.*", "", body)))
    for feature, pattern in _INSTRUCTIONS.items():
        if any(re.match(pattern, opcode) for opcode in opcodes):
            yield feature
    path = ""
    for number in re.findall(r"^\s*(?:\.loc\s+(\d+)|// begin inline asm)", body, re.M):
        path = files.get(number, "") if number else path
        is_projects = path.startswith(f"{root}/") or bool(path and not path.startswith("/"))
        if (header := _HEADER.match(path)) and (library := _library_of_header(header[1])):
            yield library
        elif is_projects and not number and "/site-packages/" not in path:
            yield "inline_ptx"


def _library_of_header(word: str) -> Feature | None:
    return _NAMESPACES.get(word) or next((name for name in _PREFIXES if name == word), None)
