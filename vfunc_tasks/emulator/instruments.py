"""Add the calls through which the runtime sanitizes, counts or debugs a source. See `instruments.h`."""

import re

from .functions import Function
from .tokens import Token, find, level, quote

_RUNTIME_CALL = re.compile(r"cuda[A-Z]\w+")
_UNROLL = re.compile(r"#pragma unroll[ (]*(\w*)")
_COMPARISONS = frozenset(("<", "<=", ">", ">=", "!="))
_UNCOUNTED = '__attribute__((no_sanitize("thread"), no_sanitize_coverage)) '


def mark_dropped_results(tokens: list[Token], function: Function) -> None:
    """Report each statement of a host function that calls the CUDA runtime and drops the result."""
    header_end = 0  # of the latest `for (...)`, whose semicolons end no statement
    for index in range(function.body + 1, function.end):
        token, after = tokens[index], tokens[index + 1]
        if token.word == "for":
            header_end = after.partner
        is_call = index > header_end and after.word == "(" and _RUNTIME_CALL.fullmatch(token.word)
        if is_call and _starts_statement(tokens, index) and tokens[after.partner + 1].word == ";":
            tokens[after.partner].text += f", ::vfemu::Dropped{{{quote(token.word)}}}"


def _starts_statement(tokens: list[Token], index: int) -> bool:
    before = tokens[index - 1]
    if before.word == ")":  # or else it ends a cast
        return tokens[before.partner - 1].word in ("if", "for", "while")
    return before.word in (";", "{", "}", "else")


def mark_for_counting(tokens: list[Token], function: Function) -> None:
    """Report the branches of a device function, and the objects whose members it accesses."""
    for index in range(function.body + 1, function.end):
        word, after = tokens[index].word, tokens[index + 1]
        if word in ("if", "while", "for", "switch") and after.word == "(":
            _mark_branch(tokens, index)
        elif word == "case" or (word == "default" and after.word == ":"):
            _mark_case(tokens, index)
        elif after.word == "[" and word.isidentifier():
            _mark_object(tokens, index)


def _mark_branch(tokens: list[Token], keyword: int) -> None:
    word, opening = tokens[keyword].word, keyword + 1
    stops = [opening, *(at for at in level(tokens, opening + 1) if tokens[at].word == ";")]
    stops.append(tokens[opening].partner)
    if word == "for" and len(stops) != 4:  # a range
        return
    start, end = stops[1:3] if word == "for" else stops[-2:]
    condition = [tokens[at].word for at in level(tokens, start + 1, end)]
    if "=" in condition or "{" in condition or condition in (["0"], ["false"]):  # it may be a declaration
        return
    if word == "switch":  # the case that it reaches says which path that was
        tokens[start].text += "(void)::vfemu::branch(::vfemu::Branch::cases, false), "
        return
    kind = "::vfemu::Branch::choice" if word == "if" else "::vfemu::Branch::loop"
    pragma = _UNROLL.search(tokens[keyword].gap)
    if word == "for" and not (pragma and pragma[1] == "1") and (bounds := _bounds(tokens, *stops[:3])):
        fixed = " && ".join(f"__builtin_constant_p(({bound}))" for bound in bounds)
        kind = f"({fixed} ? ::vfemu::Branch::{'unrolled' if pragma else 'fixed'}_loop : {kind})"
    tokens[start].text += f"::vfemu::branch({kind}, static_cast<bool>(({'' if condition else 'true'}"
    tokens[end].text = f"))){tokens[end].text}"


def _bounds(tokens: list[Token], opening: int, first_end: int, second_end: int) -> list[str]:
    """The text of A and B in `for (int i = A; i < B; ...)`. Empty for a loop of another form."""
    equals = find(tokens, opening + 1, "=", ";")
    if equals is None or equals == first_end or tokens[first_end + 2].word not in _COMPARISONS:
        return []
    spans = [tokens[equals + 1 : find(tokens, equals, ",", ";")], tokens[first_end + 3 : second_end]]
    if not all(spans) or spans[1][0].word in _COMPARISONS or any(t.word == "{" for s in spans for t in s):
        return []
    return ["".join((" " if token.gap else "") + token.word for token in span) for span in spans]


def _mark_case(tokens: list[Token], label: int) -> None:
    colon = find(tokens, label, ":", "?")
    if colon and tokens[colon].word == ":" and tokens[colon + 1].word not in ("case", "default"):
        tokens[colon].text += f" ::vfemu::at_case({colon});"


def _mark_object(tokens: list[Token], name: int) -> None:
    """`points[i].x` and `tile[i][j].x`, but nothing whose start is harder to find."""
    end = tokens[name + 1].partner
    while tokens[end + 1].word == "[":
        end = tokens[end + 1].partner
    if tokens[end + 1].word == "." and tokens[name - 1].word not in (".", "->", "::"):
        tokens[name].text = f" ::vfemu::whole({tokens[name].text}"
        tokens[end].text += ")"


def spare_host_code(tokens: list[Token], found: list[Function]) -> None:
    """Leave the counter's hooks out of a program's own functions, which may compute a large reference."""
    if not any(tokens[function.parameters - 1].word == "main" for function in found):
        return  # under NVRTC, a function with no `__device__` is device code
    for function in found:
        first, is_plain = tokens[function.start], {":", "template", "constexpr"}.isdisjoint(function.words)
        if not function.on_device and is_plain and first.word.isidentifier() and first.word != "extern":
            first.text = _UNCOUNTED + first.text
