"""SOL-ExecBench's random inputs. The name and the description of a float input choose its distribution."""

import math
import re
from typing import Any

import torch

_UNIFORM = {"A": (-1, -0.001), "A_log": (-5, -1), "A_cumsum": (-0.1, 0), "g": (-5, 0)}
_NORM = r"(norm|.*(_norm|layernorm)|.*norm\d*)"
_MATRIX = r"weight\d*|.*_(weights?|projs?|weight_matrix)\d*"
_POSITIVE = r"(rstd|std|variance|var)\d*|.*_(rstd|std|var)\d*|.*_variance"
_BINARY = r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked"
_E2M1 = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)  # halfway between the type's eight magnitudes


def _mask(name: str, normal: Any, about: str, dtype: Any) -> Any:
    square = normal.ndim >= 2 and normal.shape[-1] == normal.shape[-2]
    if square and (
        name in ("attention_mask", "causal_mask") or ("attention mask" in about and "causal" in about)
    ):
        return torch.full_like(normal, torch.finfo(dtype).min).triu(1)
    named = re.fullmatch(r"(x|text|aspect_ratio|drop|attention)_mask", name)
    return normal > 0 if named or (name.endswith("_mask") and re.search(_BINARY, about)) else None


def _floats(name: str, normal: Any, about: str, dtype: Any) -> Any:
    if found := re.fullmatch(rf"{_NORM}_(?P<kind>weight|bias)", name):
        return torch.full_like(normal, found["kind"] == "weight")
    if (mask := _mask(name, normal, about, dtype)) is not None:
        return mask
    if found := re.fullmatch(r"(cos|sin)(_cached)?|rope_(cos|sin)", name):
        return getattr(normal.clamp(-math.pi, math.pi), found[1] or found[3])()
    if re.fullmatch(_POSITIVE, name):
        return normal.abs() + 0.1
    if name in _UNIFORM:
        normal.uniform_(*_UNIFORM[name])
        return normal.cumsum(-1) if name == "A_cumsum" else normal
    if re.fullmatch(r"(attn|attention|routing)_weights", name) or ("softmax" in about and "output" in about):
        return normal.softmax(-1)
    return (
        normal / math.sqrt(normal.shape[-1]) if normal.ndim >= 2 and re.fullmatch(_MATRIX, name) else normal
    )


def dtype_of(described: dict[str, Any]) -> Any:
    """The site has two names for torch's one type of four bits."""
    return getattr(torch, "float4_e2m1fn_x2" if described["dtype"] == "float4_e2m1" else described["dtype"])


def drawn(name: str, shape: list[int], described: dict[str, Any], device: str) -> Any:
    dtype = dtype_of(described)
    if not dtype.is_floating_point:
        limit = 128 if dtype == torch.int8 else 1024
        return torch.randint(*((0, 2) if dtype == torch.bool else (-limit, limit)), shape, device=device).to(
            dtype
        )
    normal = torch.randn(shape, device=device)
    if described["dtype"].startswith("float4"):  # two values in a byte, so the last axis is halved
        codes = torch.bucketize(normal.abs(), torch.tensor(_E2M1, device=device)) + 8 * (normal < 0)
        return (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8).view(dtype)
    if dtype.itemsize == 1:
        return normal.clamp(-2, 2).to(dtype)
    return _floats(name, normal, (described.get("description") or "").lower(), dtype).to(dtype)
