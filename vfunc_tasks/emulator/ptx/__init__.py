"""Inline PTX in device code."""

import re
from collections.abc import Iterable

from ..refusals import Refusal
from ..tokens import Token, erase, find

_ADDRESSES = re.compile(r"__(cvta_|is(Global|Local|Constant|\w*Shared)|nvvm_get_smem)")


def headers_for(sources: Iterable[str]) -> list[str]:
    """The emulator's headers that these texts need besides cuda_runtime.h."""
    return ["vfemu/ptx/addresses.h"] if any(map(_ADDRESSES.search, sources)) else []


def translate_asm(tokens: list[Token], index: int) -> None:
    """Replace inline PTX with a refusal, which blocks the program only if the code is used."""
    start = find(tokens, index, "(")
    if start is None or (tokens[start + 1].word == '""' and tokens[start + 2].word in (":", "::", ")")):
        return  # an empty statement only restrains the optimizer
    refusal = Refusal("inline PTX", tokens[index].place)
    erase(tokens[index : tokens[start].partner + 1])
    tokens[index].text = refusal.call
