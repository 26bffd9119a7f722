"""Read the host compiler's errors, and tell valid CUDA that is not emulated from a mistake in the source."""

import os
import re
from functools import cache

from .libraries import DRIVER, Library
from .refusals import Refusal
from .tokens import Token, read

# Parts of cuda_runtime.h that few sources use. One is included only after an error about one of its names.
_ON_DEMAND = (
    *("vfemu/enums.h", "vfemu/pools.h", "vfemu/launch_config.h"),
    *(f"vfemu/optional/{name}.h" for name in ("arrays", "textures", "graphs")),
    *(f"vfemu/optional/{name}.h" for name in ("directed", "packed", "ordered_atomics")),
)
DRIVER_API = re.compile(DRIVER.names)
_ERROR = re.compile(r"^(.+?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)$", re.MULTILINE)
_UNKNOWN = re.compile(
    r"not (been )?declared|does not name a|not a member of|no member named|undeclared identifier"
    r"|unknown type name|no (type|template) named|no arguments to|incomplete type"
)
_QUOTED = re.compile(r"'(?:[^']*?[ :])??(\w+)(?: \w+)?'")
_PLACE = re.compile(r"(?m)^(?:In file included from | +from )?([^\s:][^:\n]*):(\d+)(:\d+)?[:,]")
_USING_NAMESPACE = re.compile(r"using namespace (?::: )?(\w+)")


def needed_headers(messages: str, own_headers: str) -> list[str]:
    names = {name for *_, message in _ERROR.findall(messages) for name in _unknown_names(message)}
    return [each for each in _ON_DEMAND if names & _declared_by(read(own_headers + each))]


def needs_driver(messages: str) -> bool:
    unknown = (name for *_, message in _ERROR.findall(messages) for name in _unknown_names(message))
    return any(map(DRIVER_API.fullmatch, unknown))


def _declared_by(header: str) -> set[str]:
    code = re.sub(r"X\((?=[A-Z])", "cudaDevAttr", re.sub("//.*", "", header))
    rounded = {f"{name}_r{mode}" for name in re.findall(r"DIRECTED\((__\w+)", code) for mode in "duz"}
    packed = {f"{name}{count}" for name in re.findall(r"\b__v[a-z]+(?=,)", code) for count in (2, 4)}
    plain = r"(?:cuda[A-Z]|CUDA_|__nv_atomic_|__NV_)\w+|libraryPropertyType\w*|[A-Z]+_(?:VERSION|LEVEL)"
    return rounded | packed | set(re.findall(rf"\b(?:{plain})", code))


def refusals_in(messages: str, tokens: list[Token], libraries: list[Library]) -> list[Refusal]:
    """The errors that are about something that real CUDA, or one of the included `libraries`, has."""
    lines: dict[str, list[str]] = {}
    for token in tokens:
        lines.setdefault(token.place, []).append(token.word)
    opened = _USING_NAMESPACE.findall(" ".join(token.word for token in tokens))
    found: list[Refusal] = []
    guesses: dict[str, Refusal] = {}
    for error in _ERROR.finditer(messages):
        place, message = f"{error[1]}:{error[2]}", error[3]
        if planted := re.search(r'needs a GPU: ([^"]*)', message):
            place = _users_place(messages, error, {token.file for token in tokens}) or place
            found.append(Refusal(planted[1], place))
        elif place not in lines:
            continue
        elif name := _missing_cuda_name(message):
            found.append(Refusal(name, place, name))
        elif refusal := _library_use(place, lines[place], _unknown_names(message), libraries):
            found.append(refusal)
        elif names := _unknown_names(message):
            # After `using namespace cute;` any unknown name may be CuTe's. nvcc reports one that is not.
            for library in libraries:
                if any(re.fullmatch(library.names, namespace) for namespace in opened):
                    guesses.setdefault(place, Refusal(f"{names[0]} from {library.title}", place, names[0]))
    return list(dict.fromkeys(found or guesses.values()))


def all_errors(messages: str, tokens: list[Token]) -> list[Refusal]:
    """For a source that nvcc accepts: each error, at the user's line that led to it."""
    files, found = {token.file for token in tokens}, dict[str, Refusal]()
    for error in _ERROR.finditer(messages):
        if place := _users_place(messages, error, files):
            construct = f"the emulator cannot compile what nvcc can: {error[3][:200]}"
            found.setdefault(place, Refusal(construct, place))
    return list(found.values())


def _users_place(messages: str, error: re.Match[str], files: set[str]) -> str | None:
    """The error's line, or the user's that instantiated it. g++ names that before it, and clang++ after."""
    if error[1] in files:
        return f"{error[1]}:{error[2]}"
    start = max(messages.rfind(heading, 0, error.start()) for heading in ("In instantiation", "In file incl"))
    places = _PLACE.findall(messages, start if start >= 0 else error.start())
    users = [(not column, f"{file}:{line}") for file, line, column in places if file in files]
    return min(users, key=lambda each: each[0])[1] if users else None  # an #include's place has no column


def _library_use(
    place: str, words: list[str], unknown: list[str], libraries: list[Library]
) -> Refusal | None:
    """A library's name on the line of an error, preferably the one that the error is about."""
    uses = []
    for index, word in enumerate(words):
        library = next((each for each in libraries if re.fullmatch(each.names, word)), None)
        end = index + 1
        while words[end : end + 1] == ["::"] and end + 1 < len(words):
            end += 2
        is_blamed = not set(unknown).isdisjoint(words[index:end])
        # Such a word as `at` or `cuda` is the library's only as a namespace.
        if library and (end > index + 1 or is_blamed or not word.islower()):
            name = "".join(words[index:end])
            uses.append((not is_blamed, index, Refusal(f"{name} from {library.title}", place, word)))
    return min(uses)[2] if uses else None


def _unknown_names(message: str) -> list[str]:
    return _QUOTED.findall(message.partition("; did you mean")[0]) if _UNKNOWN.search(message) else []


@cache
def _cuda_names() -> frozenset[str]:
    with open(os.path.join(os.path.dirname(__file__), "cuda_names.txt"), encoding="ascii") as file:
        return frozenset(name for line in file if not line.startswith("#") for name in line.split())


def _missing_cuda_name(message: str) -> str | None:
    known = _cuda_names()
    in_cuda_type = re.search(r"cooperative_groups|'(struct )?cuda[A-Z]|'cg'", message)
    for name in _unknown_names(message):
        if name in known or DRIVER_API.fullmatch(name) or (in_cuda_type and f".{name}" in known):
            return name
    return None
