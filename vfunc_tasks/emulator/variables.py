"""Register `__device__` and `__constant__` variables with the runtime, since only kernels may use them."""

import re
from typing import NamedTuple

from .functions import ANNOTATIONS, Function
from .tokens import Token, angle_depth, erase, find, level, quote

_SPACES = frozenset(("__device__", "__constant__", "__managed__"))
# These have no single definition with storage of its own, so they stay plain C++.
_LEFT_ALONE = frozenset(
    ("extern", "template", "inline", "constexpr", "typedef", "operator", "{", "__shared__")
)
# Types that start as zeros, and so need no room in the object file.
_NUMBER = re.compile(r"bool|char|short|int|long|unsigned|float|double|u?int\d+_t|size_t|(float|u?int)[234]")


class Declarator(NamedTuple):
    name: int
    end: int  # the index of the "=", "," or ";" after it


def declare_variables(tokens: list[Token], found: list[Function], padded: bool) -> None:
    """With `padded`, each variable gets unused bytes on both sides, so that the sanitizer sees an overrun."""
    in_function = {index for function in found for index in range(function.start, function.end)}
    end = -1
    for index, token in enumerate(tokens):
        if token.word not in _SPACES or index <= end or index in in_function:
            continue
        start = index
        while start > 0 and tokens[start - 1].word not in (";", "{", "}"):
            start -= 1
        end = find(tokens, start, ";") or index
        declarators = _declarators(tokens, start, end)
        if declarators and index < declarators[0].name:  # or else it marks a lambda in the initializer
            _declare(tokens, start, end, declarators, padded)


def _declarators(tokens: list[Token], start: int, end: int) -> list[Declarator]:
    """The variables that a declaration names. Empty for a function, or if it is too complex to parse here."""
    found, name, depth, in_value = [], start, 0, False
    for at in level(tokens, start, end + 1):
        word = tokens[at].word
        if in_value:
            if word == "<" and find(tokens, at, ",", ";") != end:
                return []
            in_value = word != ","
        elif word in _LEFT_ALONE or (word == "(" and tokens[at - 1].word not in ANNOTATIONS):
            return []
        elif depth := depth + angle_depth(word):
            continue
        elif word in ("=", ",", ";"):
            # With no type here, it follows a class's body, and what comes before that may make it constant.
            has_type = any(token.word not in _SPACES for token in tokens[start:name])
            if tokens[name - 1].word in ("::", "&") or not has_type:
                return []
            found.append(Declarator(name, at))
            in_value = word == "="
        elif word.isidentifier() and word not in ANNOTATIONS:
            name = at
    return found


def _declare(tokens: list[Token], start: int, end: int, declarators: list[Declarator], padded: bool) -> None:
    head = {tokens[at].word: tokens[at] for at in level(tokens, start, declarators[0].name)}
    words = [tokens[at].word for at in level(tokens, start, end)]
    is_const = "const" in words and ("*" not in words or tokens[declarators[0].name - 1].word == "const")
    if is_const:
        # The host may read these. An array of them is made writable, or the compiler would not check it.
        if not padded or "*" in words or any(tokens[each.name + 1].word != "[" for each in declarators):
            return
        erase([head["const"]])
    host_may_use = str(is_const or "__managed__" in head).lower()
    is_constant = str("__constant__" in head).lower()
    if padded:
        is_zero = "=" not in words and any(map(_NUMBER.fullmatch, head)) and "<" not in head
        place = f'section(".{"bss" if is_zero else "data"}.vfemu"), aligned(256)'
        pad = f"static char vfemu_pad_{{}}[::vfemu::VARIABLE_PADDING] __attribute__((used, {place})); "
        for each in declarators:
            tokens[each.end].text = f" __attribute__(({place})) {tokens[each.end].text}"
        linkage = "static " if is_const and "static" not in head else ""
        tokens[start].text = pad.format(start) + linkage + tokens[start].text
        tokens[end].text += pad.format(end)
    for each in declarators:
        name = tokens[each.name].word
        facts = f"{quote(name)}, __builtin_addressof({name}), sizeof {name}, "
        facts += f"::vfemu::shape_of<decltype({name})>(), {host_may_use}, {is_constant}"
        tokens[end].text += f" static const bool vfemu_{each.name} = ::vfemu::note_variable({facts});"
