"""Rewrite `__shared__` declarations as references to memory that the runtime hands out."""

from .functions import ANNOTATIONS, Function
from .tokens import SourceError, Token, angle_depth, erase, find, level, quote

_NEED_STATIC = frozenset(("struct", "class", "union", "goto", "case", "default", "decltype"))


def declare_shared(
    tokens: list[Token], index: int, declared: set[tuple[int, str]], optimized: list[Function]
) -> None:
    """`__shared__ float a[8];` becomes `typedef float A[8]; static thread_local A& a = ...;`.

    The typedef leaves parsing the type to the compiler. An OS thread runs one block at a time and lives for
    one launch, so `thread_local` is shared by exactly the threads of a block, and lambdas do not copy it.
    `declared` holds the extern arrays of each scope, which may be declared more than once.

    In the `optimized` functions the reference is a local variable where that means the same. The compiler
    then keeps it in a register, and drops its checks of alignment.
    """
    start = index
    while start > 0 and tokens[start - 1].word not in (";", "{", "}", ":"):
        start -= 1
    end = find(tokens, index, ";")
    if end is None:
        raise SourceError(tokens[index], "expected ';' after this __shared__ declaration")
    is_local = any(f.body < index < f.end and _may_be_local(tokens, end, f.end) for f in optimized)
    is_dynamic = False
    for at in level(tokens, start, end):
        word = tokens[at].word
        if word == "=":
            raise SourceError(tokens[at], "a __shared__ variable cannot have an initializer")
        is_dynamic |= word == "extern"
        if word in ("extern", "static"):
            erase([tokens[at]])
        elif word in ("alignas", "__attribute__"):  # the runtime aligns everything generously
            erase(tokens[at : tokens[at + 1].partner + 1])
    tokens[index].text = "typedef"
    for at in _declared_names(tokens, index + 1, end):
        name, alias = tokens[at].word, f"vfemu_shared_{at}"
        tokens[at].text, shape = alias, f"::vfemu::shape_of<{alias}>()"
        if is_dynamic:
            key = (_scope(tokens, index), name)
            if key in declared:
                continue
            declared.add(key)
            memory = f"::vfemu::dynamic_shared({quote(name)}, {shape})"
        else:
            memory = f"::vfemu::static_shared({quote(name)}, sizeof({alias}), {shape})"
            tokens[end].text += f' static_assert(sizeof({alias}) <= 49152, "uses too much shared data");'
        if is_local:
            tokens[end].text += f" static thread_local void* const {alias}_at = {memory};"
            tokens[end].text += f" {alias}& {name} = *({alias}*)__builtin_assume_aligned({alias}_at, 1024);"
        else:
            tokens[end].text += f" static thread_local {alias}& {name} = *({alias}*){memory};"


def _may_be_local(tokens: list[Token], start: int, end: int) -> bool:
    """Whether a local variable would do for a static one: not if a lambda, say, or a jump comes after it."""
    for index in range(start, end):
        word, before = tokens[index].word, tokens[index - 1].word
        is_lambda = word == "[" and (before == "return" or not (before == "]" or before.isidentifier()))
        if is_lambda or word in _NEED_STATIC or (word == "static" and tokens[index + 1].word != "__shared__"):
            return False
    return True


def _declared_names(tokens: list[Token], start: int, end: int) -> list[int]:
    """Each declarator's name is its last identifier outside brackets and template arguments."""
    names, last, depth = [], None, 0
    for at in level(tokens, start, end + 1):
        word = tokens[at].word
        depth += angle_depth(word)
        if depth:
            continue
        if word in (",", ";") and last is not None:
            names.append(last)
        elif word == "(" and tokens[at + 1].word == "*" and tokens[at - 1].word not in ANNOTATIONS:
            last = tokens[at].partner - 1  # float (*rows)[16]
        elif word.isidentifier() and word not in ANNOTATIONS:
            last = at
    return names


def _scope(tokens: list[Token], index: int) -> int:
    while index >= 0 and tokens[index].word != "{":
        index = (tokens[index].partner if tokens[index].word == "}" else index) - 1
    return index
