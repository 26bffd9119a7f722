"""Reads nvcc's options: as the manifest's build settings, and as options for the host compiler."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

from ..model import archs

_TAKES_VALUE = re.compile(
    r"-+(arch|gpu-architecture|code|gpu-code|gencode|generate-code|rdc|relocatable-device-code|std|cudart"
    r"|cudadevrt|linker-options|[IDLl]|include-path|library|library-path|X\w+|compiler-options"
    r"|default-stream)"
)
# For the options that nvcc passes on to the host compiler: the prefix that each of their values gets.
_HOST_PREFIXES = {
    **dict.fromkeys(("L", "library-path"), "-L"),
    **dict.fromkeys(("Xlinker", "linker-options"), "-Wl,"),
    **dict.fromkeys(("Xcompiler", "compiler-options"), ""),
}


class SettingKeys(TypedDict, total=False):
    archs: list[str]
    rdc: bool
    std: str
    include: list[str]
    libs: list[str]
    flags: list[str]
    link_flags: list[str]
    defines: dict[str, int | str]  # only `vfunc init` sets these; `settings` leaves -D among the flags


class LinkOptions(NamedTuple):
    options: list[str]  # as g++ spells them
    libraries: list[str]  # the names that -l gave


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Each option's name without its dashes, its value, and the one or two arguments that spelt it."""
    words = iter(arguments)
    for word in words:
        if joined := re.fullmatch(r"-([ILl])(?!ineinfo$|ibrary)=?(.+)", word):
            yield joined[1], joined[2], [word]
        elif _TAKES_VALUE.fullmatch(word):
            value = next(words, "")
            yield word.lstrip("-"), value, [word, value]
        else:
            option, _, value = word.lstrip("-").partition("=")
            yield option, value, [word]


def settings(arguments: Sequence[str]) -> SettingKeys:
    """The build settings that these options stand for. Raises ValueError for an invalid arch."""
    found: SettingKeys = {}
    for option, value, words in _options(arguments):
        if option in ("arch", "gpu-architecture", "code", "gpu-code", "gencode", "generate-code"):
            names = re.findall(r"\w+", value.rpartition("code=")[2])
            found.setdefault("archs", []).extend(map(archs.normalize, names or [value]))
        elif option in ("rdc", "relocatable-device-code", "dc", "device-c"):
            found["rdc"] = value != "false"
        elif option == "std":
            found["std"] = value
        elif option in ("I", "include-path"):
            found.setdefault("include", []).extend(value.split(","))
        elif option in ("l", "library"):
            found.setdefault("libs", []).extend(value.split(","))
        elif option in ("L", "library-path", "Xlinker", "linker-options", "cudart"):
            found.setdefault("link_flags", []).extend(words)
        else:
            found.setdefault("flags", []).extend(words)
    return found


def repeated_defines(arguments: Sequence[str]) -> tuple[dict[str, list[int | str]], list[str]]:
    """The values of each macro that has several `-DNAME=VALUE`, and the other options."""
    defined = {word: found for word in arguments if (found := re.fullmatch(r"-D(\w+)=(.+)", word))}
    values: dict[str, list[int | str]] = {}
    for name, value in (found.groups() for found in defined.values()):
        values.setdefault(name, []).append(int(value) if re.fullmatch(r"0|-?[1-9][0-9]*", value) else value)
    swept = {name: each for name, each in values.items() if len(each) > 1}
    return swept, [word for word in arguments if word not in defined or defined[word][1] not in swept]


def link_options(arguments: Sequence[str]) -> LinkOptions:
    """What nvcc would pass on to the host compiler's link. Options that only nvcc knows are left out."""
    found = LinkOptions([], [])
    for option, value, words in _options(arguments):
        parts = [part for part in re.split(r"[, ]" if option[:1] in "Xc" else ",", value) if part]
        if not words[0].startswith("-"):
            found.options.append(words[0])  # the path of an object or a library
        elif option in ("l", "library"):
            found.libraries.extend(parts)
        elif option in _HOST_PREFIXES:
            found.options.extend(_HOST_PREFIXES[option] + part for part in parts)
    return found


def for_nvrtc(arguments: Sequence[str]) -> list[str]:
    """nvcc's options as NVRTC spells them. NVRTC itself reports those that it does not have."""
    found = []
    for option, value, words in _options(arguments):
        if option in ("Xptxas", "ptxas-options"):
            found += [f"-Xptxas={part}" for part in re.split("[, ]", value) if part]
        elif option in ("I", "include-path"):
            found += [f"-I{folder}" for folder in value.split(",")]
        elif option == "std":
            found.append(f"-std={value}")
        # nvcc's -O is for host code, and NVRTC always lets device code call a `constexpr` function.
        elif not re.fullmatch(r"O\d|expt-relaxed-constexpr", option):
            found += words
    return found


def preprocessor_options(arguments: Sequence[str]) -> list[str]:
    """The -D, -U, -I and -std options, which are the only ones that the emulator's compiler takes."""
    pairs = zip(["", *arguments], arguments, strict=False)
    joined = (before + word if before in ("-D", "-U", "-I") else word for before, word in pairs)
    found = [word for word in joined if re.match(r"-[DUI].|-std=", word)]
    streams = [value for option, value, _ in _options(arguments) if option == "default-stream"]
    return [*found, "-DCUDA_API_PER_THREAD_DEFAULT_STREAM=1"] if streams[-1:] == ["per-thread"] else found


def sets_language(arguments: Sequence[str]) -> bool:
    """Whether they say what language a source is in, as `-x cu` does."""
    return any(re.fullmatch(r"--?x(=.*|cu)?", word) for word in arguments)
