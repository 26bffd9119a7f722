"""Kernels that are cast to `void*`. Only a kernel's type says what an array of arguments holds."""

from .functions import Function
from .tokens import Token, erase

_NODE_PARAMETERS = frozenset(("cudaKernelNodeParams", "cudaKernelNodeParamsV2", "cudaGraphNodeParams"))
_VOID_POINTERS = (["void", "*"], ["const", "void", "*"], ["void", "const", "*"])


def keep_kernel_type(tokens: list[Token], index: int) -> None:
    """Drop the customary cast of the kernel that starts at `index`, in a call such as `cudaLaunchKernel`."""
    erase(tokens[index : index + _cast_length(tokens, index)])


def note_kernel_types(tokens: list[Token], found: list[Function]) -> None:
    """In a source that makes a graph's kernel nodes, let each cast tell the runtime if it is of a kernel."""
    if not any(token.word in _NODE_PARAMETERS for token in tokens):
        return
    skipped = {
        index
        for each in found
        if each.on_device or "constexpr" in each.words
        for index in range(each.body, each.end)
    }
    for index, token in enumerate(tokens):
        if index in skipped or not token.text or not (end := index + _cast_length(tokens, index)) > index:
            continue
        before, operand = tokens[index - 1].word, tokens[end].word
        if token.word == "reinterpret_cast":
            tokens[end].text += "(void*)::vfemu::Untyped("
            tokens[tokens[end].partner].text += ")"
        # Elsewhere these words are a list of parameters, as in `void (*callback)(void*) noexcept`.
        elif (before == "return" or not before.isidentifier()) and _starts_operand(before, operand):
            tokens[end - 1].text += "(void*)(::vfemu::Untyped)"


def _starts_operand(before: str, word: str) -> bool:
    if before in (")", "]", ">") and word in ("const", "noexcept", "mutable", "throw", "__attribute__", "&"):
        return False
    return word in ("&", "(", "::") or word.isidentifier()


def _cast_length(tokens: list[Token], index: int) -> int:
    """The number of tokens in the cast to `void*` that starts here; 0 if there is none."""
    opening = {"(": ["("], "reinterpret_cast": ["reinterpret_cast", "<"]}.get(tokens[index].word)
    for pointer in _VOID_POINTERS if opening else ():
        words = [*(opening or ()), *pointer, ")" if opening == ["("] else ">"]
        if [token.word for token in tokens[index : index + len(words)]] == words:
            return len(words)
    return 0
