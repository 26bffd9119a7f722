"""Cut what is not emulated out of a source, so that it blocks only a program that can reach it.

The code that is cut becomes a call of a function that nothing defines, whose name spells the reason. The
linker drops unused code, and reports the name if the call is left: see `toolchain/emulated_link.py`.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from .declarations import Declaration, declarations, declared_names, may_run_at_start
from .functions import Function, functions
from .tokens import NeedsGpuError, Token, find

PREFIX = "vfemu_needs_gpu_"
_NUMBER_TYPE = re.compile(r"auto|bool|char|short|int|long|unsigned|float|double|u?int\d+_t|size_t")
# Nothing converts to these types unasked.
_DISTINCT_TYPE = re.compile(r"__nv_fp[468](x[24])?_e\dm\d|(cu[a-z]+|nccl)(Status_t|Result(_t)?)|CUresult")


class Refusal(NamedTuple):
    construct: str
    place: str
    word: str = ""  # the token at that place which is to blame, if it is known
    token: int | None = None  # or that token's index

    @property
    def error(self) -> NeedsGpuError:
        return NeedsGpuError(self.construct, self.place)

    @property
    def call(self) -> str:
        return f"::{PREFIX}{str(self.error).encode(errors='replace').hex()}()"

    def marker(self, name: str) -> str:
        """An unused call. It tells the link that it has not seen all of the source, so nvcc must link too."""
        return f"__attribute__((used)) static void vfemu_{name}() {{ {self.call}; }}"


def declaration_of_calls(tokens: list[Token]) -> str:
    """Declares the functions that stand for refusals; empty if there are none."""
    texts = (token.text for token in tokens if PREFIX in token.text)
    names = sorted({name for text in texts for name in re.findall(PREFIX + r"[0-9a-f]+", text)})
    # Hidden, so that a link fails even if it allows undefined symbols, as a torch extension's does.
    start = 'extern "C" [[noreturn, gnu::visibility("hidden")]] void'
    return "".join(f"{start} {name}(); " for name in names)


def cut(tokens: list[Token], refusals: Iterable[Refusal]) -> None:
    """Edit the tokens' text. They must be rendered and split again before they are translated."""
    cutter = _Cutter(tokens)
    for refusal in refusals:
        if refusal.token is not None:
            cutter.cut_at(refusal.token, refusal)
            continue
        file, _, line = refusal.place.rpartition(":")
        there = [at for at, token in enumerate(tokens) if token.line == int(line) and token.file == file]
        named = [at for at in there if tokens[at].word == refusal.word]
        for index in named or [at for at in there if cutter.function_around(at)] or there:
            cutter.cut_at(index, refusal)


class _Cutter:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens, self._functions = tokens, functions(tokens)
        self._declarations = declarations(tokens)
        self._gone: set[int] = set()
        self._removed_names: set[str] = set()

    def function_around(self, index: int) -> Function | None:
        return next((each for each in self._functions if each.body <= index <= each.end), None)

    def cut_at(self, first: int, refusal: Refusal) -> None:
        """Cut a branch or a function's body, or else a whole declaration and all that names it."""
        tokens, pending = self._tokens, [first]
        for index in pending:
            if index in self._gone:
                continue
            if span := self._code_around(index):
                self._replace(*self._after_last_exit(*span, index), f"{{ {refusal.call}; }}")
                continue
            declaration = next((each for each in self._declarations if each.start <= index <= each.end), None)
            if not declaration or self._is_always_used(declaration, index):
                raise refusal.error
            names = declared_names(tokens, declaration) - self._removed_names
            is_hidden = self._defines_removed_member(declaration) or self._is_overload(declaration, index)
            self._replace(*declaration, refusal.marker(f"cut_{declaration.start}"))
            if not is_hidden:
                self._removed_names |= names
                pending += [at for name in sorted(names) for at in self._uses(name)]

    def _uses(self, name: str) -> list[int]:
        """Where other code names a removed declaration."""
        tokens, found, has_namesake = self._tokens, list[list[int]](), False
        for each in self._declarations:
            span = range(each.start, each.end + 1) if each.start not in self._gone else ()
            if uses := [
                at for at in span if tokens[at].word == name and tokens[at - 1].word not in (".", "->")
            ]:
                found.append(uses)
                has_namesake = has_namesake or name in declared_names(tokens, each)
        # A local `int k` is not the kernel `k`. With no namesake to take its place, a real use is an error.
        return [at for uses in found if has_namesake or not self._declares_number(uses[0]) for at in uses]

    def _declares_number(self, index: int) -> bool:
        while self._tokens[index - 1].word in ("*", "&", "const"):
            index -= 1
        return bool(_NUMBER_TYPE.fullmatch(self._tokens[index - 1].word))

    def _defines_removed_member(self, declaration: Declaration) -> bool:
        words = [token.word for token in self._tokens[declaration.start : declaration.end]]
        at = words.index("(") if "(" in words else 0
        return at > 2 and words[at - 2] == "::" and words[at - 3] in self._removed_names

    def _is_overload(self, declaration: Declaration, index: int) -> bool:
        """Whether it is one of several of its name, and is chosen only for a type that is not emulated."""
        tokens, names = self._tokens, declared_names(self._tokens, declaration)
        head = [token.word for token in tokens[declaration.start : index]]
        stop = next(at for at in range(index, declaration.end + 1) if tokens[at].word in ("{", "}", ";"))
        has_default = any(token.word == "=" for token in tokens[declaration.start : stop])
        if not _DISTINCT_TYPE.fullmatch(tokens[index].word) or has_default or "{" in head:
            return False
        others = (each for each in self._declarations if each != declaration and each.start not in self._gone)
        return not names.isdisjoint(head) and any(names & declared_names(tokens, each) for each in others)

    def _code_around(self, index: int) -> tuple[int, int] | None:
        """The first and last token of the innermost branch or loop body, which may never run.

        Outside any, they are those of the function's body.
        """
        tokens, function = self._tokens, self.function_around(index)
        if not function or self._is_needed_to_compile(function):
            return None
        at = index
        while at > function.body:
            if self._starts_body(at) and (end := self._end_of_body(at)) >= index:
                return at, end
            is_closed = tokens[at - 1].word in (")", "]", "}")
            at = tokens[at - 1].partner if is_closed else at - 1
        return function.body, function.end

    def _after_last_exit(self, start: int, end: int, index: int) -> tuple[int, int]:
        """Narrows a block to what follows its last guard before the token, such as `if (done) return;`."""
        tokens, span, at, may_leave = self._tokens, (start, end), start + 1, False
        if tokens[start].word != "{" or any(token.word in ("goto", "case") for token in tokens[start:end]):
            return span
        while (last := tokens[at].partner if tokens[at].word in ("(", "[", "{") else at) < index:
            may_leave |= any(token.word in ("return", "break", "continue") for token in tokens[at : last + 1])
            word, following, at = tokens[last].word, tokens[last + 1].word, last + 1
            is_end = word == ";" or (word == "}" and following.isidentifier())
            if may_leave and is_end and following not in ("else", "while", "catch"):
                span, may_leave = (at, end - 1), False
        return span

    def _starts_body(self, index: int) -> bool:
        before = self._tokens[index - 1]
        if before.word == ")":
            return self._tokens[before.partner - 1].word in ("if", "constexpr", "for", "while")
        return before.word == "else"

    def _end_of_body(self, start: int) -> int:
        """0 for a body that is neither in braces nor one plain statement."""
        tokens = self._tokens
        if tokens[start].word == "{":
            return tokens[start].partner
        is_plain = tokens[start].word not in ("if", "for", "while", "do", "switch", "try")
        return (is_plain and find(tokens, start, ";")) or 0

    @staticmethod
    def _is_needed_to_compile(function: Function) -> bool:
        """Whether its body decides a type or a constant."""
        deduced = "auto" in function.words and "->" not in function.words
        return deduced or not function.words.isdisjoint(("constexpr", "consteval"))

    def _is_always_used(self, declaration: Declaration, index: int) -> bool:
        """Or may be used without being named, as an operator is, unless its parameters are to blame."""
        words = {token.word for token in self._tokens[declaration.start : declaration.end]}
        if not declared_names(self._tokens, declaration) and "operator" in words:
            before = [token.word for token in self._tokens[declaration.start : index]]
            return "operator" not in before or "{" in before or "->" in before
        is_entry = "visibility" in words or "main" in declared_names(self._tokens, declaration)
        runs = "constructor" in words or may_run_at_start(self._tokens, declaration, self._removed_names)
        return is_entry or runs

    def _replace(self, start: int, end: int, text: str) -> None:
        for token in self._tokens[start : end + 1]:
            token.text = "\n" * token.word.count("\n")
        self._tokens[start].text = text
        self._gone.update(range(start, end + 1))
