"""Turn preprocessed CUDA into C++ that calls the runtime. Every token stays on its own line."""

from itertools import takewhile
from typing import Literal

from . import instruments
from .functions import Function
from .kernel_pointers import keep_kernel_type, note_kernel_types
from .ptx import translate_asm
from .refusals import Refusal
from .shared_memory import declare_shared
from .tokens import SourceError, Token, angle_depth, erase, find, level, one_line, quote
from .variables import declare_variables
from .volatiles import interleave_volatiles

# What a build is for, besides running. One for debugging is sanitized too.
Purpose = Literal["run", "sanitize", "count", "debug"]

_SPELLINGS = {
    "__host__": "",
    "__device__": "",
    "__constant__": "",
    "__managed__": "",
    "__grid_constant__": "",
    # The runtime identifies a kernel by its address, so there must be exactly one copy of it.
    "__global__": "__attribute__((noinline, noipa))",
}
_REPLACEMENTS = {"printf": "vfemu_printf", "__assert_fail": "vfemu_assert_fail", "clock": "vfemu_clock"}
_INSTRUMENTED = {"memcpy": "__tsan_memcpy", "memset": "__tsan_memset"}
_LAUNCH_ATTRIBUTES = ("__launch_bounds__", "__maxnreg__")
_NOT_CALLEES = frozenset(("if", "else", "for", "while", "do", "switch", "return", "constexpr"))


def untranslatable(tokens: list[Token], defined: list[Function]) -> list[Refusal]:
    """What must be cut out before `translate`, because the host compiler would accept it or misread it."""
    found = []
    for function in defined:
        for index in range(function.start, function.end) if function.on_device else ():
            token = tokens[index]
            if token.word == "__cluster_dims__":
                found.append(Refusal("thread block clusters", token.place, token=index))
            elif token.word == "cudaDeviceSynchronize" and not function.on_host:
                found.append(Refusal(f"{token.word} in device code", token.place, token=index))
    return found


def translate(tokens: list[Token], found: list[Function], purpose: Purpose) -> None:
    """Edit `tokens` in place. `found` are the functions among them."""
    uses_volatile = any(token.word == "volatile" for token in tokens)
    _instrument(tokens, found, purpose)
    for function in found:
        if function.on_device:
            _device_code(tokens, function, instrumented=purpose != "run")
            if uses_volatile and "constexpr" not in function.words:
                interleave_volatiles(tokens, function)
        if function.is_kernel:
            _kernel(tokens, function, purpose)
    declare_variables(tokens, found, padded=purpose in ("sanitize", "debug"))
    declared: set[tuple[int, str]] = set()
    for index, token in enumerate(tokens):
        word = token.word
        if word in _SPELLINGS:
            token.text = token.text.replace(word, _SPELLINGS[word])
        elif word == "__noinline__" and tokens[index - 1].word not in ("(", ","):
            token.text = "__attribute__((noinline))"
        elif word in _LAUNCH_ATTRIBUTES and tokens[index + 1].word == "(":
            erase(tokens[index : tokens[index + 1].partner + 1])
        elif word == "__cluster_dims__":  # on a prototype, whose definition may not repeat it
            raise Refusal("thread block clusters", token.place).error
        elif word == "__shared__":
            declare_shared(tokens, index, declared, found if purpose == "run" else [])
        elif word == "<<<" and tokens[index - 1].word != "operator":
            _launch(tokens, index)
        elif word in ("cudaLaunchKernel", "cudaLaunchCooperativeKernel") and tokens[index + 1].word == "(":
            keep_kernel_type(tokens, index + 2)
    note_kernel_types(tokens, found)
    if any(token.word == "__managed__" for token in tokens):
        tokens[-1].text = "static const bool vfemu_managed = ::vfemu::note_managed_variables();\n"


def _instrument(tokens: list[Token], found: list[Function], purpose: Purpose) -> None:
    if purpose == "count":
        instruments.spare_host_code(tokens, found)
    for function in found:
        if purpose == "count" and function.on_device:
            instruments.mark_for_counting(tokens, function)
        elif purpose in ("sanitize", "debug") and not function.on_device:
            instruments.mark_dropped_results(tokens, function)


def _kernel(tokens: list[Token], kernel: Function, purpose: Purpose) -> None:
    """Make the body a closure over the parameters, which the runtime copies and calls once per thread.

    The function itself becomes the launcher, so overloads, deduction and default arguments still work.
    """
    bound = "1024"
    for index in level(tokens, kernel.start, kernel.body):
        if tokens[index].word == "__launch_bounds__" and tokens[index + 1].word == "(":
            bound = f"::vfemu::first_of({one_line(tokens[index + 2 : tokens[index + 1].partner])})"
    names, prefix, start = _pointers(tokens, kernel), "", ""
    if purpose == "debug":  # a debugger would step to the kernel's first line at each use of a capture
        prefix, start = "vfemu_", "".join(f"auto {name} = vfemu_{name}; " for name in names)
        start += "if (::vfemu::is_debugged_thread()) ::vfemu_thread_starts();"
    captures = "".join(
        f", {prefix}{name} = ::vfemu::seen_from_device({name}, {quote(name)})" for name in names
    )
    # The compiler instruments the copy of a struct that is passed to a function only once that is inlined.
    head = f"[={captures}]() mutable {'__attribute__((flatten))' if purpose == 'count' else ''} -> void"
    tokens[kernel.body].text = f"{{ ::vfemu::launch(__func__, {bound}, {head} {{{start}"
    tokens[kernel.end].text = "::vfemu::reached_end(); }); }"
    if purpose in ("run", "count") and tokens[kernel.end - 1].word == "}":
        _let_threads_end(tokens, tokens[kernel.end - 1].partner, kernel.end)


def _let_threads_end(tokens: list[Token], start: int, end: int) -> None:
    """In a kernel's last block, `if (i < n) { ... }` is the same code as `if (i >= n) return; ...`."""
    for index in range(start, end):
        if [token.word for token in tokens[index : index + 3]] == ["__syncthreads", "(", ")"]:
            tokens[index + 1].text = "(::vfemu::in_last_block()"


def _pointers(tokens: list[Token], kernel: Function) -> list[str]:
    """The names of the parameters that are written as pointers or arrays."""
    names, depth, starred, in_default = [], 0, False, False
    for index in level(tokens, kernel.parameters + 1):
        word, after = tokens[index].word, tokens[index + 1].word
        depth += angle_depth(word)
        if depth:
            continue
        if word in (",", "."):
            starred = in_default = False
        elif word == "*":
            starred = True
        elif word == "=":
            in_default = True
        elif word.isidentifier() and word not in ("const", "volatile", "__restrict") and not in_default:
            is_array = after == "[" and tokens[index - 1].word not in ("(", ",", "const", "::")
            if is_array or (starred and after in (",", ")", "=")):
                names.append(word)
    return names


def _device_code(tokens: list[Token], function: Function, instrumented: bool) -> None:
    replacements = _REPLACEMENTS | (_INSTRUMENTED if instrumented else {})
    for index in range(function.body, function.end):
        token, before = tokens[index], tokens[index - 1]
        if token.word in ("asm", "__asm__", "__asm"):
            translate_asm(tokens, index)
        elif token.word in replacements and _is_call(tokens, index) and before.word not in (".", "->"):
            scope = tokens[index - 2].word if before.word == "::" else ""
            if scope == "std":
                erase(
                    list(
                        takewhile(
                            lambda each: each.word in ("::", "std", "cuda"),
                            tokens[index - 2 : index - 6 : -1],
                        )
                    )
                )
            if scope in ("std", *_NOT_CALLEES) or not scope.isidentifier():
                token.text = replacements[token.word]


def _is_call(tokens: list[Token], index: int) -> bool:
    """False for a user's own `clock`, which is a common name."""
    return tokens[index].word != "clock" or [token.word for token in tokens[index + 1 : index + 3]] == [
        "(",
        ")",
    ]


def _launch(tokens: list[Token], chevrons: int) -> None:
    """`kernel<<<config>>>(args)` becomes `(Configuration(config), kernel(args))`."""
    close = find(tokens, chevrons, ">>>", ";")
    if close is None or tokens[close].word != ">>>":
        raise SourceError(tokens[chevrons], "expected '>>>' to close this launch configuration")
    if tokens[close + 1].word != "(":
        raise SourceError(tokens[close], "expected the kernel's arguments after '>>>'")
    callee = tokens[_callee_start(tokens, chevrons) : chevrons]
    if not callee:
        raise SourceError(tokens[chevrons], "expected a kernel before '<<<'")
    tokens[close].text = f"), {one_line(callee)}"
    erase(callee)
    tokens[chevrons].text = "(::vfemu::Configuration("
    tokens[tokens[close + 1].partner].text += ")"


def _callee_start(tokens: list[Token], end: int) -> int:
    """Walk back over a postfix expression such as `ns::table<T>[i].kernel<4>`."""

    def is_name(index: int) -> bool:
        return tokens[index].word.isidentifier() and tokens[index].word not in _NOT_CALLEES

    start = end
    while start > 0:
        last = tokens[start - 1]
        if last.word in (")", "]"):
            start = last.partner
            if not (is_name(start - 1) or tokens[start - 1].word in ("]", ">", ">>>")):
                break
        elif angle_depth(last.word) < 0:
            depth = 0
            while start > 0:
                start -= 1
                depth += angle_depth(tokens[start].word)
                if tokens[start].word in (")", "]", "}"):
                    start = tokens[start].partner
                if depth == 0:
                    break
        elif is_name(start - 1):
            start -= 2 if tokens[start - 2].word == "template" else 1
            if tokens[start - 1].word not in ("::", ".", "->"):
                break
            start -= 1
            if tokens[start].word == "::" and not (is_name(start - 1) or tokens[start - 1].word == ">"):
                break
        else:
            break
    return start
