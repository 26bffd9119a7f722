"""Translate one `asm` statement: copy its operands into registers, run its PTX, and copy the outputs back."""

import re
from typing import NamedTuple

from ..refusals import Refusal
from ..tokens import Token, erase, find, level, marker
from .instruction import Register, UnsupportedError
from .program import translate_program

_CONSTRAINTS = {"h": 16, "r": 32, "f": 32, "l": 64, "d": 64, "q": 128, "n": 64}
_RAW_STRING = re.compile(r'R"([^(]*)\((.*)\)\1"', re.DOTALL)
# An empty statement, and the host's hints in a spin loop, which a `__host__ __device__` function may have.
_NOT_PTX = ("", "pause", "yield")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


class _Operand(NamedTuple):
    constraint: str
    opening: int  # the index of the "(" before its expression


def translate_statement(tokens: list[Token], keyword: int) -> None:
    opening = find(tokens, keyword, "(")
    if opening is None:
        return
    closing = tokens[opening].partner
    try:
        text, operands = _parse(tokens, opening)
        if text.strip() in _NOT_PTX:
            _restrain_optimizer(tokens, keyword, closing, operands)
            return
        registers = [_register(number, each.constraint) for number, each in enumerate(operands)]
        body = translate_program(text, registers, label_prefix=f"vfemu_label_{keyword}_")
    except UnsupportedError as error:
        erase(tokens[keyword : closing + 1])
        tokens[keyword].text = Refusal(str(error), tokens[keyword].place).call
        return

    _keep_only_expressions(tokens, keyword, closing, operands)
    results = ""
    for (constraint, start), (name, bits) in zip(operands, registers, strict=True):
        end = tokens[start].partner
        if constraint[0] in "=+":
            value = f"$load_operand<$u{bits}>({name}_place)" if constraint[0] == "+" else f"$u{bits}($POISON)"
            before, after = f"auto& {name}_place = (", f"); $u{bits} {name} = {value};"
            results += f" $store_operand({name}_place, {name});"
        elif constraint == "n":
            before, after = f"const auto {name} = (", ");"
        else:
            before, after = f"$u{bits} {name} = $load_operand<$u{bits}>((", "));"
        tokens[start].text, tokens[end].text = _qualify(before), _qualify(after)
    tokens[keyword].text = "do {"
    code = _qualify(f"{{ {body} }}{results}")
    # A finding names the statement's first line.
    tokens[closing].text = f"{marker(tokens[keyword])}{code} }} while (0){marker(tokens[closing])}"


def _keep_only_expressions(tokens: list[Token], first: int, last: int, operands: list[_Operand]) -> None:
    """They stay where they are, since other steps of the translation may edit them."""
    kept = {at for each in operands for at in range(each.opening + 1, tokens[each.opening].partner)}
    for at in set(range(first, last + 1)) - kept:
        tokens[at].text = "\n" * tokens[at].word.count("\n")


def _restrain_optimizer(tokens: list[Token], keyword: int, closing: int, operands: list[_Operand]) -> None:
    _keep_only_expressions(tokens, keyword, closing, operands)
    for _, start in operands:
        tokens[start].text, tokens[tokens[start].partner].text = "(void)(", ");"
    tokens[keyword].text, tokens[closing].text = "do {", '__asm__ volatile("" ::: "memory"); } while (0)'


def _qualify(code: str) -> str:
    return code.replace("$", " ::vfemu::ptx::")


def _parse(tokens: list[Token], opening: int) -> tuple[str, list[_Operand]]:
    """The PTX, and the outputs followed by the inputs."""
    text, constraint, section, operands = "", "", 0, []
    for at in level(tokens, opening + 1):
        word = tokens[at].word
        if word in (":", "::"):
            section += len(word)
        elif section == 0:
            text += _string(word)
        elif section > 2 or word == ",":
            continue
        elif word == "(":
            operands.append(_Operand(constraint, at))
            constraint = ""
        else:
            constraint += _string(word)
    return text, operands


def _string(literal: str) -> str:
    if raw := _RAW_STRING.fullmatch(literal):
        return raw[2]
    if not literal.startswith('"'):
        raise UnsupportedError(f"`{literal}` in an asm statement")
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), literal[1:-1])


def _register(number: int, constraint: str) -> Register:
    bits = _CONSTRAINTS.get(constraint.lstrip("=+&"))
    if not bits:
        raise UnsupportedError(f"the constraint `{constraint}` of inline PTX")
    return Register(f"vfemu_operand{number}", bits)
