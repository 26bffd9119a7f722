"""Buffers as numpy arrays: views of the arena, seeded contents, and conversions."""

import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..model.dtypes import DTYPES
from ..model.layout import Resolved
from .serve import arena

Array = Any  # a numpy array, or a torch tensor where `Tensors` is in use
T = TypeVar("T")

_POOL = ThreadPoolExecutor(min(16, os.cpu_count() or 1))


def numpy_type(name: str) -> np.dtype[Any]:
    if not hasattr(np, DTYPES[name].numpy):
        import ml_dtypes  # noqa: F401  (registers its types with numpy)
    return np.dtype(DTYPES[name].numpy)


def to_torch(array: NDArray[Any]) -> Any:
    import torch

    if array.dtype.kind == "c":
        return torch.tensor(array)
    # torch cannot read ml_dtypes' types, but it has its own of the same names.
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    bits = np.array(array, native).view(f"i{array.itemsize}")
    return torch.from_numpy(bits).view(getattr(torch, array.dtype.name))


class Arrays:
    """The operations that numpy and torch spell differently. `xp` has those that they spell alike.

    Types are named as in a signature. Large arrays are worked on in chunks, to keep temporaries small.
    """

    xp: Any = np
    chunk = 1 << 18

    @property
    def extra_arguments(self) -> dict[str, object]:
        """What the project's functions may take besides the case's values and buffers."""
        return {}

    def map_chunks(self, function: Callable[[slice], T], length: int) -> list[T]:
        return list(_POOL.map(function, self._chunks(length)))

    def _chunks(self, length: int) -> list[slice]:
        return [slice(start, min(length, start + self.chunk)) for start in range(0, length, self.chunk)]

    def host_arena(self, size: int) -> Array:
        """The bytes of the arena in shared memory."""
        return np.frombuffer(arena(size), np.uint8)

    def gpu_arena(self, size: int) -> tuple[Array, str] | None:
        """Its bytes, and the handle by which the runner opens it. None if there can be none."""
        return None

    def view(self, raw: Array, buffer: Resolved) -> Array:
        """The elements of a buffer. `raw` holds its bytes, including any gaps that its strides leave."""
        dtype = numpy_type(buffer["dtype"])
        strides = [stride * dtype.itemsize for stride in buffer["strides"]]
        return np.ndarray(buffer["shape"], dtype, raw, 0, strides if raw.size else None)

    def draw(self, buffer: Resolved, seed: int, input_set: int) -> Array:
        """A buffer's contents for one input set, from its distribution."""
        kind, *arguments = buffer["fill"]
        values = np.zeros(buffer["shape"], numpy_type(buffer["dtype"]))
        flat = values.reshape(-1)
        real = np.float32 if DTYPES[buffer["dtype"]].is_float and values.itemsize < 8 else np.float64

        def fill(chunk: slice) -> None:
            # Each chunk has its own seed, so the data does not depend on the number of threads.
            part = flat[chunk]
            rng = np.random.default_rng([seed, zlib.crc32(buffer["name"].encode()), chunk.start, input_set])
            first, second = arguments
            if kind == "integers":
                part[...] = rng.integers(first, second, part.size, np.uint64 if second > 2**63 else np.int64)
            elif kind == "normal":
                part[...] = first + second * rng.standard_normal(part.size, real)
            else:
                part[...] = first + (second - first) * rng.random(part.size, real)

        if kind != "zeros":
            self.map_chunks(fill, flat.size)
        return values

    def write_input(self, raw: Array, buffer: Resolved, given: Array | None, seed: int, number: int) -> Array:
        """Write `given`, or else draw input set `number`. Returns the values for the reference to use."""
        data = self.draw(buffer, seed, number) if given is None else given
        target = self.view(raw, buffer)
        if raw.size != target.nbytes:
            raw[:] = 0xFF
        target[...] = data
        # A copy outside the arena, where a kernel cannot change it.
        return data if given is None and raw.size == data.nbytes else target.copy()

    def fingerprint(self, raw: Array) -> int:
        """Changes if the values that `write_input` returned for `raw` do."""
        return 0

    def from_user(self, value: Any) -> Array:
        """Convert what a user's function returned: an array, a tensor, a list or a number."""
        if type(value).__module__.startswith("torch"):
            value = value.detach().cpu().resolve_conj().resolve_neg()
            narrow = value.is_floating_point() and value.element_size() < 4
            value = (value.float() if narrow else value).numpy()
        return np.asarray(value)

    def to_parts(self, values: Array) -> Array:
        """Real or complex numbers, with the real and the imaginary part along a new last axis."""
        return np.stack([values.real, values.imag], -1)

    def from_parts(self, parts: Array) -> Array:
        return np.array(parts, order="C").view(f"c{2 * parts.itemsize}")[..., 0]

    def is_real(self, values: Array) -> bool:
        return values.dtype.kind in "iufbV"

    def generator_arguments(self, seed: int, input_set: int) -> dict[str, object]:
        return self.extra_arguments | {"rng": np.random.default_rng([seed, input_set])}

    def copy(self, values: Array) -> Array:
        return np.array(values)

    def flat(self, values: Array) -> Array:
        return np.ascontiguousarray(values).reshape(-1)

    def cast(self, values: Array, dtype: str) -> Array:
        """May return `values` itself."""
        return values.astype(numpy_type(dtype), copy=False)

    def for_exact_comparison(self, got: Array, expected: Array) -> tuple[Array, Array]:
        return got, expected

    def places(self, mask: Array) -> Array:
        return np.flatnonzero(mask)

    def largest(self, values: Array, count: int) -> list[int]:
        """The places of the largest magnitudes, none of them NaN. Of equal ones, the first comes first."""
        left, found = values.copy(), []
        for _ in range(min(count, len(left))):  # far quicker than sorting
            found.append(int(left.argmax()))
            left[found[-1]] = -np.inf
        return found

    def to_numpy(self, values: Array) -> NDArray[Any]:
        return np.asarray(values)

    def finish(self) -> None:
        """Wait for all work, and give back the memory of its temporaries."""


HOST = Arrays()
