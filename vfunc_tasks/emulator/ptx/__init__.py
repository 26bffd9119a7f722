"""Inline PTX in device code. An `asm` statement becomes C++ that calls `include/vfemu/ptx/`.

`statement` reads the C++ around the PTX, `program` the PTX itself, and the other modules each translate one
family of instructions.
"""

import re
from collections.abc import Iterable

from ..tokens import Token

_ADDRESSES = re.compile(r"__(cvta_|is(Global|Local|Constant|\w*Shared)|nvvm_get_smem)")
_ASM = re.compile(r"\b(__)?asm(__)?\b")
_MATRICES = re.compile(r"(\b|\\[nt])(mma|(ld|st|mov)matrix)[.\"]")


def headers_for(sources: Iterable[str]) -> list[str]:
    """The emulator's headers that these texts need besides cuda_runtime.h."""
    texts = list(sources)
    if not any("asm" in text and _ASM.search(text) for text in texts):
        return ["vfemu/ptx/addresses.h"] if any(map(_ADDRESSES.search, texts)) else []
    return ["vfemu/ptx/instructions.h", *(["vfemu/ptx/mma.h"] if any(map(_MATRICES.search, texts)) else [])]


def translate_asm(tokens: list[Token], index: int) -> None:
    """Replace the statement with C++, or with a refusal, which blocks the program only if it is used."""
    from .statement import translate_statement  # most sources have no PTX

    translate_statement(tokens, index)
