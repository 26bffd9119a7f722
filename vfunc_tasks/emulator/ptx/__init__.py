"""Inline PTX in device code."""

from ..refusals import Refusal
from ..tokens import Token, erase, find


def translate_asm(tokens: list[Token], index: int) -> None:
    """Replace inline PTX with a refusal, which blocks the program only if the code is used."""
    start = find(tokens, index, "(")
    if start is None or (tokens[start + 1].word == '""' and tokens[start + 2].word in (":", "::", ")")):
        return  # an empty statement only restrains the optimizer
    refusal = Refusal("inline PTX", tokens[index].place)
    erase(tokens[index : tokens[start].partner + 1])
    tokens[index].text = refusal.call
