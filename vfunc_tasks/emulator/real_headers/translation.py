"""Translate the libraries' part of a preprocessed source. It is long, so little of it is tokenized."""

import os
import re

from ..functions import functions
from ..refusals import declaration_of_calls
from ..tokens import Token, find, quote, regions, render, tokenize
from ..translate import Purpose, translate

_SPACES = re.compile(r"__(?:host|device|constant)__")
_NEEDS_TOKENS = re.compile(r"__global__|__shared__|<<<|asm|printf|__assert_fail")
# These three are in `cccl.h`.
_FIRST_DECLARATION = "struct vfemu_libraries_start;"
_HAS_ARCH = "vfemu_has_arch ||"
_ARGUMENT = "::vfemu::library_argument"


def translate_libraries(text: str, not_users: tuple[str, ...], purpose: Purpose) -> str:
    """`not_users` are the emulator's own folders."""
    parts = [
        (heading, body, file, not from_user and not file.startswith(not_users))
        for heading, body, file, _, from_user in regions(text, not_users)
    ]
    files = {file for _, body, file, is_system in parts if is_system and _SPACES.search(body)}
    files |= {file for _, body, file, is_system in parts if is_system and "__global__" in body}
    hard = {file for _, body, file, _ in parts if file in files and _NEEDS_TOKENS.search(body)}
    pieces, in_device_only = [], False
    for heading, body, file, _ in parts:
        if file in files:
            body, in_device_only = _settle_archs(body, in_device_only)
            body = body if file in hard else _SPACES.sub(lambda found: " " * len(found[0]), body)
        pieces += [heading, body]
    tokens = tokenize("".join(pieces), not_users, only=hard)
    _check_arguments(tokens)
    translate(tokens, functions(tokens), purpose)
    return render(tokens).replace(_FIRST_DECLARATION, declaration_of_calls(tokens), 1)


def mark_system_files(text: str, not_users: tuple[str, ...]) -> str:
    """Start their paths with "/./", by which the runtime knows to look further for the user's line."""
    pieces = []
    for heading, body, file, _, from_user in regions(text, not_users):
        if not from_user and not file.startswith(not_users):
            marked = "/." + os.path.abspath(file)
            heading = heading.replace(quote(file), quote(marked))
        pieces += [heading, body]
    return "".join(pieces)


def _settle_archs(body: str, in_device_only: bool) -> tuple[str, bool]:
    """Drop the branches for other archs from `__device__` functions: they may call what nothing defines."""
    pieces = body.split(_HAS_ARCH)
    for index, piece in enumerate(pieces):
        if (at := max(piece.rfind("__device__"), piece.rfind("__host__"))) >= 0:
            in_device_only = "__host__" not in piece[max(at - 12, 0) : at + 8]
        if index < len(pieces) - 1:
            pieces[index] += "true ||" if in_device_only else _HAS_ARCH
    return "".join(pieces), in_device_only


def _check_arguments(tokens: list[Token]) -> None:
    """The libraries launch each kernel as `kernel<<<...>>>(arguments...)`."""
    for index, token in enumerate(tokens):
        if token.word == "<<<" and (close := find(tokens, index, ">>>")):
            pack = tokens[close + 2]
            if [each.word for each in tokens[close + 3 : close + 7]] == [".", ".", ".", ")"]:
                pack.text = f"{_ARGUMENT}({pack.text})"
