"""Emulates a torch extension with torch's real headers. Its tensors are on the CPU, and pass for CUDA's."""

import re

from .tokens import Token, with_macros

HEADER = re.compile(r"(torch|ATen|c10|THC)/.*")
_CUDA_HEADER = re.compile(r"(ATen|c10)/cuda/.*|THC/.*")
_COMPILER_MACROS = ("__CUDACC__", "__CUDA_ARCH__", "__NVCC__")
_OPPOSITES = {"is_cuda": "is_cpu", "kCUDA": "kCPU", "CUDA": "CPU", "AutogradCUDA": "AutogradCPU"}
_OPPOSITES |= {cpu: cuda for cuda, cpu in _OPPOSITES.items()}


def stand_in(header: str) -> str:
    """torch's header as plain C++ sees it. Those that need torch's CUDA library have a short replacement."""
    if _CUDA_HEADER.fullmatch(header):
        return "#include <vfemu/torch_cuda.h>\n"
    real = with_macros(dict.fromkeys(_COMPILER_MACROS), f"#include_next <{header}>\n")
    return f"#include <vfemu/torch_memory.h>\n{real}"


def exchange_devices(tokens: list[Token]) -> None:
    """Make the source take its CUDA path for a CPU tensor. A tensor that it creates is always on the CPU."""
    for index, token in enumerate(tokens):
        if token.word not in _OPPOSITES:
            continue
        start = index
        while tokens[start - 1].word == "::":
            start -= 2
        scope = tokens[index - 2].word if start < index else ""
        if token.word.startswith("is_"):
            is_torch_s, is_tested = tokens[index - 1].word in (".", "->"), True
        else:
            is_torch_s = token.word[0] == "k" or scope in ("DeviceType", "DispatchKey")
            is_compared = {tokens[start - 1].word, tokens[index + 1].word} & {"==", "!=", "case"}
            is_tested = scope == "DispatchKey" or bool(is_compared)
        if is_torch_s and (is_tested or "CUDA" in token.word):
            token.text = _OPPOSITES[token.word]
