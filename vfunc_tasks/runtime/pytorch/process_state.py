"""Notices when a kernel changes torch for its whole process, which must then serve no other kernel.

An operator can be registered only once, or its second definition replaces the first for both kernels. And a
setting such as TF32 would change the speed and the answers of the others.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from .. import provenance


def _changes_in(name: str) -> str:
    """The settings of one of torch's config modules that differ from its defaults."""
    return str(sys.modules[name].codegen_config()) if name in sys.modules else ""


_SETTINGS: tuple[Callable[[], object], ...] = (
    lambda: torch.backends.cuda.matmul.allow_tf32,
    lambda: torch.backends.cuda.matmul.allow_fp16_accumulation,
    lambda: torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction,
    lambda: torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction,
    lambda: torch.backends.cudnn.allow_tf32,
    lambda: torch.backends.cudnn.benchmark,
    lambda: torch.backends.cudnn.deterministic,
    lambda: torch.backends.cudnn.enabled,
    torch.backends.cuda.flash_sdp_enabled,
    torch.backends.cuda.mem_efficient_sdp_enabled,
    torch.backends.cuda.cudnn_sdp_enabled,
    torch.backends.cuda.math_sdp_enabled,
    torch.get_float32_matmul_precision,
    torch.get_default_dtype,
    torch.get_default_device,
    torch.are_deterministic_algorithms_enabled,
    torch.is_autocast_enabled,
    torch.is_grad_enabled,
    lambda: _changes_in("torch._inductor.config"),
)


def _value(setting: Callable[[], object]) -> object:
    """torch refuses to read a precision through its old interface once the new one has set it."""
    try:
        return setting()
    except (RuntimeError, AttributeError) as error:
        return str(error)


class ProcessState:
    def __init__(self, root: Callable[[], str]) -> None:
        """`root` gives the folder of the project whose code is running."""
        self._root, self.has_operators = root, False
        self._watch(torch.library.Library, "__init__")
        self._watch(type(torch.ops), "load_library")
        self.accept_settings()

    def _watch(self, owner: type, method: str) -> None:
        original = getattr(owner, method)

        @functools.wraps(original)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            self.has_operators |= not provenance.actor(sys._getframe(1), self._root()).toolchain
            return original(*arguments, **keywords)

        setattr(owner, method, watched)

    def accept_settings(self) -> None:
        self._settings = list(map(_value, _SETTINGS))

    @property
    def changed(self) -> bool:
        return self.has_operators or self._settings != list(map(_value, _SETTINGS))
