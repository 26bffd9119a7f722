"""KernelBench copies no weights: `Model` and `ModelNew` are each constructed after the same seed."""

import ast
from collections.abc import Callable
from typing import Any

import torch

from ..messages import Refusal
from .adapter import Adapter, with_values

_SEED = 42


class Problem(Adapter):
    def _globals(self) -> dict[str, Any]:
        if not hasattr(self, "_module"):
            self._module = self._user.execute(self._spec["files"][0], self._resized)
        return self._module

    def _resized(self, module: ast.Module) -> None:
        module.body = with_values(module.body, self._params)

    def _inputs(self, draw: int) -> Any:
        """They are drawn on the device, since some are gigabytes."""
        make = self._globals()["get_inputs"]
        with torch.device(self._device):
            return list(make())

    def _constructed(self, kind: Any, title: str) -> Callable[..., Any]:
        """A function, so that the harness treats neither the weights nor the state as arguments."""
        make = self._globals()["get_init_inputs"]
        with self._user.running(title), self._watching_allocations():
            torch.manual_seed(_SEED + self._seed)
            arguments = make()
            torch.manual_seed(_SEED + self._seed)
            model = kind(*arguments).to(self._device)

        def forward(*inputs: Any) -> Any:
            return model(*inputs)

        forward.__wrapped__ = model.forward  # type: ignore[attr-defined]  # it names the arguments
        return forward

    def reference(self) -> Callable[..., Any]:
        return self._constructed(self._globals()["Model"], f"{self._spec['files'][0]}:Model")

    def entry(self, title: str) -> Callable[..., Any]:
        """On the site, a solution runs in the problem's namespace, and may rely on its imports and sizes."""
        known = {name: value for name, value in self._globals().items() if not name.startswith("__")}
        self._user.module(title.rpartition(":")[0], known)
        if not isinstance(kind := self._user.load(title), type):
            raise Refusal(f"{title} must be a class, like the problem's `Model`")
        return self._constructed(kind, title)
