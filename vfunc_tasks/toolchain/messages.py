"""Reads what compilers print: each kernel's resource use, and the errors of a failure."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from ..errors import suggest
from ..model.results import Diagnostic, Resources

ResourcesByArch = dict[str, dict[str, Resources]]  # by arch, then by the kernel's mangled name

_INFO = re.compile(r"^(?:ptxas info\s*:.*|(?:ptxas +\.)?\s+\d+ bytes stack frame.*)\n?", re.M)
_ENTRY = re.compile(r"Compiling entry function '([^']+)' for '(\w+)'")
_FIGURES: dict[Literal["registers", "shared_bytes", "spill_bytes"], re.Pattern[str]] = {
    "registers": re.compile(r"Used (\d+) registers"),
    "shared_bytes": re.compile(r"(\d+) bytes smem"),
    "spill_bytes": re.compile(r"(\d+) bytes spill stores"),
}
_ERROR = re.compile(r"^.*(?:\berror\b|\bfatal\b|undefined reference|multiple definition).*", re.M)
_ASSERTION = re.compile(r'static assertion failed(?: with "|: )vfunc: ([^"\n]*)')
_IN_WRAPPER = re.compile(r"^build/\.gen/entry-\w+\.cu[(:].*?error[^:]*: (.*)", re.M)
_PLACED_ERROR = re.compile(r"(?m)^\S.*[(:]\d+\)?: (?:\w+ )?error\b.*")
_ABOUT_WRAPPER = re.compile(r'(?:\d+ errors? detected in the compilation of ")?build/\.gen/entry-\w+\.cu')
# As nvcc's front end, gcc and ptxas write an error's place. The last has none for the file as a whole.
_DIAGNOSTIC = re.compile(
    r"^(?:(?P<file>\S.*?)(?:\((?P<line>\d+)\)|:(?P<gcc_line>\d+)(?::\d+)?): (?:\w+ )?error(?: #[\w-]+)?:"
    r"|ptxas (?P<ptx>\S.*?), line (?P<ptx_line>\d+); (?:error|fatal) *:"
    r"|(?:ptxas|nvcc|nvlink|nvrtc:?) (?:error|fatal) *:"
    r"|\S.*?: (?=undefined reference|multiple definition)"
    r"|\S+: (?:fatal )?error:(?! undefined reference| multiple definition)"
    r") *(?P<message>.+)",
    re.M,
)
_MOST_ERRORS = 100  # of one step; nvcc stops there, but gcc does not
_ONLY_A_SUMMARY = re.compile(r"ld returned \d+ exit status|Ptx assembly aborted|'\S+' died due to")
_PYTHON_ERROR = re.compile(r"(\S.*?\.py):(\d+): (.+)", re.S)
_PYTHON_RAISED = re.compile(r"\S.*? raised (\w+) at ([^\n]*?\.py):(\d+): (.*)", re.S)
_TEXTS_FOLDER = r"(?:\./)?build/\.gen/[0-9a-f]{16}/"
_NEW_NAMES = (
    "lerp|midpoint|span|ssize|bit_cast|bit_ceil|bit_floor|bit_width|has_single_bit|popcount|rotl|rotr|endian"
    "|count[lr]_(?:zero|one)|barrier|latch|identity|ranges|views|numbers|format|erase|erase_if|atomic_ref"
)
_NEW_KEYWORDS = "concept|requires|consteval|constinit|char8_t|co_await|co_return|co_yield"
_NEW_IN_CXX20 = re.compile(
    rf"""error.*(?:more than one instance|ambiguous|conflicts|already been declared|redeclar).*\n"""
    rf"""(?:\s.*\n)*?.*\bstd::({_NEW_NAMES})\b"""
    rf"""|error.*["'](?:std::)?({_NEW_NAMES})["'] is ambiguous"""
    rf"""|error.*expected (?:an identifier|unqualified-id).*\n.*\b({_NEW_KEYWORDS})\s*[=;,)\[]"""
)
_UNKNOWN_OPTION = re.compile(r"unrecognized option (\S+) found")
_HOST_HEADER = re.compile(r'open source file "(\w+|(?:std\w+|assert|float|limits|math|string)\.h)"')
_KILLED = re.compile(r"died due to signal (?:9|15)|Killed signal|Terminated signal|^Killed$", re.M)
_NO_ROOM = re.compile(r"No space left on device|virtual memory exhausted|[Oo]ut of memory|Disk quota")


def take_resources(log: str) -> tuple[ResourcesByArch, str]:
    """The figures that `ptxas -v` printed, and the log without them."""
    resources: ResourcesByArch = {}
    current: Resources = {}
    for line in _INFO.findall(log):
        if entry := _ENTRY.search(line):
            current = {"registers": 0, "shared_bytes": 0, "spill_bytes": 0}
            resources.setdefault(entry[2], {})[entry[1]] = current
        for figure, pattern in _FIGURES.items():
            if found := pattern.search(line):
                current[figure] = max(current.get(figure, 0), int(found[1]))
    return resources, _INFO.sub("", log)


def machine_fault(code: int, log: str) -> str:
    """The message for a failure that the machine caused; empty if the source caused it."""
    if log.startswith("error: NVRTC cannot be loaded"):
        return log.removeprefix("error: ").strip()
    if code in (-9, -15, 137, 143) or _KILLED.search(log):
        return "the compiler was killed, most likely for lack of memory; try fewer jobs with -j"
    found = _NO_ROOM.search(log)
    return f"the compiler ran out of room: {found[0]}" if found else ""


def only_in_wrapper(log: str) -> bool:
    """Whether all errors are in the generated wrapper. `gist` explains those better than the log does."""
    placed = _PLACED_ERROR.findall(log)
    return bool(placed) and all(map(_IN_WRAPPER.match, placed))


def without_wrapper_errors(log: str) -> str:
    """The log without its errors in generated code. Those only follow from the user's own errors."""
    messages = re.split(r"(?m)^(?=\S)", log)  # a message's further lines are indented
    kept = [each for each in messages if not _ABOUT_WRAPPER.match(each)]
    return "".join(kept) if any(map(_PLACED_ERROR.match, kept)) else log


def standard_hint(log: str, argv: Sequence[str]) -> str:
    """Advice if the error comes from a name that C++20 took, since plain nvcc compiles C++17."""
    clash = _NEW_IN_CXX20.search(log) if "-std=c++20" in argv else None
    if not clash:
        return ""
    name = next(filter(None, clash.groups()))
    return (
        f"`{name}` is taken in C++20, vfunc's default, while plain nvcc compiles C++17: "
        'rename it, or set `std = "c++17"` (for a single file, `--flags=-std=c++17`)'
    )


def nvrtc_hint(log: str, argv: Sequence[str]) -> str:
    """Advice if NVRTC refused something that nvcc accepts."""
    if not any(word.endswith("/nvrtc_command.py") for word in argv):
        return ""
    if option := _UNKNOWN_OPTION.search(log):
        return f'NVRTC does not take `{option[1]}`: remove it from `flags`, or set `compiler = "nvcc"`'
    if header := _HOST_HEADER.search(log):
        return (
            f"NVRTC has no host headers: use one of <cuda/std/...> for <{header[1]}>, put it inside "
            '`#ifndef __CUDACC_RTC__`, or set `compiler = "nvcc"`'
        )
    return ""


def gist(log: str, source: str = "") -> str:
    """Summarize a failed step's log in one line. The text of its `source` is used to suggest names."""
    first = _ERROR.search(log)
    line = first[0].strip() if first else (log.strip().splitlines() or ["the tool printed nothing"])[-1]
    if mismatch := _ASSERTION.search(line):
        return mismatch[1].replace("'", "`")  # nvcc prints a backtick as a question mark
    if re.search(r"undefined reference to .main'", line):
        return (
            "it has no main(): `vfunc init` drafts a harness that calls it, or give your own with --harness"
        )
    if not (own := _IN_WRAPPER.match(line)):
        return line
    if "must be configured" in own[1]:
        return (
            "the entry is a __global__ function: give the kernel `grid` and `block`, or name a launcher; "
            "a draft can take another kernel's with --like"
        )
    if "undefined in device code" in own[1]:
        return "the entry is not a __global__ function, so it takes no `grid`"
    if "is undefined" in own[1] or "not declared" in own[1]:
        name = re.search(r"[\"'](\w+)", own[1])
        near = suggest(name[1], re.findall(r"\w[\s*&]+(\w+)\s*\([^;{]*\{", source)) if name else ""
        advice = f"{own[1]}: the source must define the harness's entry, or the kernel must set `entry`"
        return f"{advice}; {near}" if near.startswith("did") else advice
    return f"the entry cannot be called as the signature says: {own[1]}"


def diagnostics(log: str, source: str = "") -> list[Diagnostic]:
    """Each error in a failed step's log. Those in the wrapper count only if the user's code has none."""
    own: list[Diagnostic] = []
    in_wrapper: list[str] = []
    for found in _DIAGNOSTIC.finditer(log):
        file, line = found["file"] or found["ptx"], found["line"] or found["gcc_line"] or found["ptx_line"]
        if _IN_WRAPPER.match(found[0]):
            in_wrapper.append(found[0])
        elif file and not re.fullmatch(r"(.*/)?(compute_\w+|tmpxft_.*|entry-\w+)\.ptx", file):
            own.append(Diagnostic(file=file, line=int(line), message=found["message"].strip()))
        elif not _ONLY_A_SUMMARY.match(found["message"]):
            own.append(Diagnostic(message=found["message"].strip()))
    if not own and in_wrapper:
        # Each assertion is about one parameter. Any other error there makes the later ones meaningless.
        causes = filter(_ASSERTION.search, in_wrapper) if _ASSERTION.search(in_wrapper[0]) else in_wrapper[:1]
        own = [Diagnostic(message=gist(cause, source)) for cause in causes]
    return distinct(own)[:_MOST_ERRORS]


def diagnostic_of(message: str) -> Diagnostic:
    """For a failure that left no log, such as a syntax error in Python."""
    if found := _PYTHON_RAISED.match(message):
        return Diagnostic(file=found[2], line=int(found[3]), message=f"{found[1]}: {found[4]}")
    if found := _PYTHON_ERROR.match(message):
        return Diagnostic(file=found[1], line=int(found[2]), message=found[3])
    return next(iter(diagnostics(message)), Diagnostic(message=message))


def as_line(error: Diagnostic) -> str:
    place = ":".join(str(part) for part in (error.get("file"), error.get("line")) if part)
    return f"{place}: {error['message']}"


def distinct(errors: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Each arch, and each instance of a template, repeats the same error."""
    return list({tuple(each.items()): each for each in errors}.values())


def with_given_names(text: str, root: str) -> str:
    """Call a source that was given as text by its own name, and not by the path that vfunc wrote it to."""
    return re.sub(f"(?:{re.escape(root)}/)?{_TEXTS_FOLDER}", "", text) if "build/.gen/" in text else text
