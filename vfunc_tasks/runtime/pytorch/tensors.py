"""Buffers as torch tensors, for a tensor harness and for one whose `reference_on` is the GPU."""

import hashlib
import math
from collections.abc import Callable
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...model.dtypes import DTYPES
from ...model.layout import Resolved
from ..arrays import Array, Arrays, T, numpy_type, to_torch
from ..python_kernel import bytes_on_gpu
from ..serve import arena

_SIGN = -(1 << 63)
_NORMAL_BITS = 16  # the inverse of the normal distribution is interpolated between 2**16 + 1 points
_NORMAL_LIMIT = 6.0  # in standard deviations
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NAMES = {dtype.numpy: name for name, dtype in DTYPES.items()}


def _torch_type(name: str) -> Any:
    return getattr(torch, DTYPES[name].numpy)


def _signed(number: int) -> int:
    """The int64 that has the same low 64 bits."""
    return (number - _SIGN) % (1 << 64) + _SIGN


def _top_bits(words: Array, count: int) -> Array:
    return (words >> (64 - count)).bitwise_and_((1 << count) - 1)


def _key(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8])


def _integers(words: Array, low: int, high: int) -> Array:
    """Values of u64 come as the int64 with the same bits."""
    span = high - low
    if span < 1 << 63:
        words = words.bitwise_and_(~_SIGN).remainder_(span)
    elif span < 1 << 64:  # flipping the sign bit makes a signed comparison order them as unsigned
        words = torch.where((words ^ _SIGN) >= span + _SIGN, words - _signed(span), words)
    return words.add_(_signed(low))


class Tensors(Arrays):
    """Computes on `device`. The arena may be there too, or in the host's memory."""

    xp = torch

    def __init__(self, device: str) -> None:
        self.device = device
        self.chunk = 1 << 18 if device == "cpu" else 1 << 24
        torch.backends.cudnn.allow_tf32 = False  # or an f32 convolution would be a poor reference

    @property
    def extra_arguments(self) -> dict[str, object]:
        return {"device": self.device}

    def map_chunks(self, function: Callable[[slice], T], length: int) -> list[T]:
        return list(map(function, self._chunks(length)))

    def host_arena(self, size: int) -> Array:
        return torch.frombuffer(arena(size), dtype=torch.uint8)

    def gpu_arena(self, size: int) -> tuple[Array, str] | None:
        """None if the GPU cannot share memory."""
        from ..gpu import SharedBlock

        torch.zeros(1, device=self.device)  # this makes torch's context the current one
        block = SharedBlock(size)
        return (bytes_on_gpu(block.address, size, owner=block), block.handle) if block.handle else None

    def view(self, raw: Array, buffer: Resolved) -> Array:
        if not len(raw):
            return torch.empty(buffer["shape"], dtype=_torch_type(buffer["dtype"]), device=raw.device)
        return raw.view(_torch_type(buffer["dtype"])).as_strided(buffer["shape"], buffer["strides"])

    def _words(self, key: int, chunk: slice) -> Array:
        """SplitMix64's outputs. torch's own generator gives other numbers on a GPU of another size."""
        words = torch.arange(chunk.start + 1, chunk.stop + 1, device=self.device)
        words.mul_(_signed(0x9E3779B97F4A7C15)).add_(_signed(key))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            words.bitwise_xor_(_top_bits(words, 64 - shift)).mul_(_signed(factor))
        return words.bitwise_xor_(_top_bits(words, 64 - 31))

    @cached_property
    def _quantiles(self) -> Array:
        cells, inverse = 1 << _NORMAL_BITS, NormalDist().inv_cdf
        points = [-_NORMAL_LIMIT, *(inverse(cell / cells) for cell in range(1, cells)), _NORMAL_LIMIT]
        return torch.tensor(points, dtype=torch.float32, device=self.device)

    def _reals(self, words: Array, kind: str, wide: bool) -> Array:
        """Standard normal or uniform values. Only + and * are used, which round alike on every device."""
        real, bits = (torch.float64, 53) if wide else (torch.float32, 24)
        if kind == "uniform":
            return _top_bits(words, bits).to(real).mul_(2.0**-bits)
        cell, bits = _top_bits(words, _NORMAL_BITS), min(bits, 64 - _NORMAL_BITS)
        share = words.bitwise_and_((1 << bits) - 1).to(real).mul_(2.0**-bits)
        below, above = self._quantiles[cell].to(real), self._quantiles[1:][cell].to(real)
        return above.sub_(below).mul_(share).add_(below)

    def _draw_into(self, flat: Array, buffer: Resolved, seed: int, input_set: int) -> None:
        (kind, *arguments), dtype = buffer["fill"], DTYPES[buffer["dtype"]]
        if kind == "zeros":
            flat.view(torch.uint8).zero_()
            return
        (first, second), key = arguments, _key(seed, buffer["name"], input_set)
        for chunk in self._chunks(len(flat)):
            if kind == "integers":
                values = _integers(self._words(key, chunk), first, second)
            else:
                values = self._reals(self._words(key, chunk), kind, dtype.size == 8 or not dtype.is_float)
                values.mul_(second if kind == "normal" else second - first).add_(first)
            flat[chunk].copy_(values.to(flat.dtype))

    def draw(self, buffer: Resolved, seed: int, input_set: int) -> Array:
        """A value is drawn for each address, so elements that share one get the same."""
        raw = torch.empty(buffer["bytes"], dtype=torch.uint8, device=self.device)
        if len(raw):
            self._draw_into(raw.view(_torch_type(buffer["dtype"])), buffer, seed, input_set)
        return self.view(raw, buffer)

    def write_input(self, raw: Array, buffer: Resolved, given: Array | None, seed: int, number: int) -> Array:
        """Returns a view of the arena, since a GPU has no room for copies. `fingerprint` guards it."""
        target, size = self.view(raw, buffer), DTYPES[buffer["dtype"]].size
        if not len(raw):
            return target
        if given is None and target.is_contiguous() and len(raw) == size * math.prod(buffer["shape"]):
            self._draw_into(target.view(-1), buffer, seed, number)
            return target
        data = self.draw(buffer, seed, number) if given is None else given.to(target.dtype)
        # torch refuses to write along an axis whose stride is 0.
        once = tuple(slice(None) if stride else slice(-1, None) for stride in buffer["strides"])
        raw.fill_(0xFF)
        target.view(_BITS[size])[once].copy_(data.view(_BITS[size])[once])
        return target

    def fingerprint(self, raw: Array) -> int:
        whole = len(raw) // 8 * 8
        return int(raw[whole:].sum()) + (int(raw[:whole].view(torch.int64).sum()) if whole else 0)

    def from_user(self, value: Any) -> Array:
        if isinstance(value, torch.Tensor):
            return value.detach()
        if hasattr(value, "__cuda_array_interface__"):
            return torch.as_tensor(value, device=self.device)
        array = np.asarray(value)
        return to_torch(array) if array.dtype.name in _NAMES else array

    def to_parts(self, values: Array) -> Array:
        if not isinstance(values, torch.Tensor):
            return values
        return torch.view_as_real((values if values.is_complex() else values.cdouble()).resolve_conj())

    def from_parts(self, parts: Array) -> Array:
        return torch.view_as_complex(self.copy(parts))

    def is_real(self, values: Array) -> bool:
        dense = isinstance(values, torch.Tensor) and values.layout == torch.strided
        return dense and not (values.is_complex() or values.is_meta or values.is_nested)

    def generator_arguments(self, seed: int, input_set: int) -> dict[str, object]:
        torch.manual_seed(_key(seed, input_set))
        return super().generator_arguments(seed, input_set)

    def copy(self, values: Array) -> Array:
        return values.to(self.device, copy=True, memory_format=torch.contiguous_format)

    def flat(self, values: Array) -> Array:
        flat = values.to(self.device).contiguous().view(-1)
        return flat.as_strided(flat.shape, [1])  # a single element may have any stride

    def cast(self, values: Array, dtype: str) -> Array:
        return values.to(_torch_type(dtype))

    def for_exact_comparison(self, got: Array, expected: Array) -> tuple[Array, Array]:
        """torch promotes an integer and an f32 to f32, and unsigned types not at all."""
        wide = torch.float64 if expected.is_floating_point() else torch.int64
        return (got, expected) if got.dtype == expected.dtype else (got.to(wide), expected.to(wide))

    def places(self, mask: Array) -> Array:
        return mask.nonzero().view(-1)

    def largest(self, values: Array, count: int) -> list[int]:
        return list(torch.argsort(-values, stable=True)[:count].tolist())

    def to_numpy(self, values: Array) -> NDArray[Any]:
        dtype = numpy_type(_NAMES[str(values.dtype).removeprefix("torch.")])
        return np.array(values.view(_BITS[values.element_size()]).cpu().numpy()).view(dtype)

    def finish(self) -> None:
        if self.device != "cpu":
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
