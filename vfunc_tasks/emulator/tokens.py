"""Split preprocessed C++ into tokens that can be edited in place without moving any line."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

# A pattern that starts with its own text is found much faster than one that starts with `^`.
_MARKER = re.compile(r'# (?<![^\n]# )(\d+) "((?:[^"\\\n]++|\\.)*)"([ \d]*)$', re.MULTILINE)
_TOKEN = re.compile(
    r"""(?P<gap>(?:\s+|(?<![^\n])\#[^\n]*)*)
        (?P<text>(?:u8|[uUL])?R"(?P<fence>[^\s()\\]*)\(.*?\)(?P=fence)"
          | (?:u8|[uUL])?(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
          | \.?\d(?:[eEpP][+-]|'\w|[\w.])*
          | [\w$]+
          | <<[ ]*< | >>[ ]*> | :: | -> | \+\+ | -- | && | \|\| | (?:<<|>>|[-+*/%&|^<>=!])=
          | \S | \Z)""",
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Token:
    """`word` is the token as in the source. `text` may be edited, and `gap + text` is what is written."""

    __slots__ = ("file", "gap", "line", "partner", "text", "word")

    def __init__(self, gap: str, text: str, file: str, line: int) -> None:
        self.gap = gap
        self.text = text
        self.word = text.replace(" ", "") if text[:1] in "<>" else text
        self.file = file
        self.line = line
        self.partner = -1  # the index of the matching bracket

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


class SourceError(Exception):
    """A mistake in the source that stops translation, worded like a compiler's message."""

    def __init__(self, token: Token, message: str) -> None:
        super().__init__(f"{token.place}: error: {message}")


class NeedsGpuError(Exception):
    """Valid CUDA that is not emulated."""

    def __init__(self, construct: str, place: str) -> None:
        super().__init__(f"needs a GPU: {construct} ({place})")


def read(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


@lru_cache(maxsize=1)
def regions(text: str, own_headers: tuple[str, ...]) -> list[tuple[str, str, str, int, bool]]:
    """Each line marker, the text under it, its file and first line, and whether a user wrote it."""
    system, parts = set(), []
    heading, start, file, line = "", 0, "<built-in>", 1
    for found in _MARKER.finditer(text):
        parts.append((heading, text[start : found.start()], file, line, file not in system))
        heading, start, line = found[0] + "\n", found.end() + 1, int(found[1])
        file = re.sub(r"\\(.)", r"\1", found[2]) if "\\" in found[2] else found[2]
        # The system flag counts only on entering a file: it also marks a system macro used in user code.
        if found[3].startswith(" 1 3") or file.startswith(own_headers):
            system.add(file)
    return [*parts, (heading, text[start:], file, line, file not in system)]


def tokenize(text: str, own_headers: tuple[str, ...], only: Collection[str] | None = None) -> list[Token]:
    """Tokenize user code, or `only` some files. The rest is carried in the gaps. The last token is empty."""
    tokens = []
    carried: list[str] = []
    for heading, body, file, line, from_user in regions(text, own_headers):
        carried.append(heading)
        if not (from_user if only is None else file in only):
            carried.append(body)
            continue
        for found in _TOKEN.finditer(body):
            carried.append(found["gap"])
            line += found["gap"].count("\n")
            if found["text"]:
                tokens.append(Token("".join(carried), found["text"], file, line))
                line += found["text"].count("\n")
                carried.clear()
    tokens.append(Token("".join(carried), "", "", 0))
    _pair_brackets(tokens)
    return tokens


def _pair_brackets(tokens: list[Token]) -> None:
    opened: list[int] = []
    for index, token in enumerate(tokens):
        if token.word in _CLOSERS:
            opened.append(index)
        elif token.word in (")", "]", "}"):
            if opened and _CLOSERS[tokens[opened[-1]].word] == token.word:
                token.partner = opened.pop()
                tokens[token.partner].partner = index
            elif not opened or tokens[opened[-1]].word == "{":
                raise SourceError(token, f"this '{token.word}' closes nothing")
            else:
                break
    if opened:
        raise SourceError(tokens[opened[-1]], f"this '{tokens[opened[-1]].word}' is never closed")


def level(tokens: list[Token], start: int, stop: int | None = None) -> Iterator[int]:
    """Yield the indices from `start` until the enclosing bracket closes, skipping nested brackets."""
    index = start
    while index < (len(tokens) if stop is None else stop) and not 0 <= tokens[index].partner < index:
        yield index
        index = max(index, tokens[index].partner) + 1


def find(tokens: list[Token], start: int, *words: str) -> int | None:
    """The first of `words` at the bracket level of `start`."""
    return next((index for index in level(tokens, start) if tokens[index].word in words), None)


def angle_depth(word: str) -> int:
    """How many template argument lists a token opens (or closes, if negative)."""
    return {"<": 1, ">": -1, ">>>": -3}.get(word, 0)


def render(tokens: list[Token]) -> str:
    """Join the tokens. After one that grew, a line marker and padding put the next back in its column."""
    parts, column, displaced = [], 0, False
    for token in tokens:
        _, newline, indent = token.gap.rpartition("\n")
        column = (0 if newline else column) + len(indent)
        if displaced and not newline and token.file:
            parts.append(marker(token) + " " * column)
        else:
            parts.append(token.gap)
        parts.append(token.text.ljust(len(token.word)))
        column += len(token.word)
        displaced = len(token.text) > len(token.word)
    return "".join(parts)


def marker(token: Token) -> str:
    return f"\n# {token.line} {quote(token.file)}\n"


def one_line(tokens: list[Token]) -> str:
    """The tokens' text without line breaks or markers, to be repeated somewhere else."""
    return "".join((" " if token.gap else "") + token.text for token in tokens).strip()


def erase(tokens: list[Token]) -> None:
    for token in tokens:
        token.text = ""


def with_macros(macros: Mapping[str, str | None], text: str) -> str:
    """Source text during which these macros have other values. None undefines one."""
    before = "".join(
        f'#pragma push_macro("{name}")\n#undef {name}\n' + (f"#define {name} {value}\n" if value else "")
        for name, value in macros.items()
    )
    return before + text + "".join(f'#pragma pop_macro("{name}")\n' for name in macros)


def quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
