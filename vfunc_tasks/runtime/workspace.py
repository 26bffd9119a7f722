"""A case's buffers on the device. Their addresses stay the same while the input sets change."""

import ctypes
import os
from collections import deque
from typing import Any, Literal

from ..model.layout import INPUT_ROLES, OUTPUT_ROLES, Resolved
from ..model.plan import Values
from .arena import Arena, EmptyArena
from .cpu import HostDevice
from .device import Device, Region, Write

GUARD_BYTES = 64 << 10
_SHIFTS_REMEMBERED = 200  # fewer than the smallest buffer that is rotated has
# Reading past an input gives NaN. Outputs have other guard bytes, so that copying past the end is noticed.
_INPUT_GUARD, _OUTPUT_GUARD = 0xFF, 0xA5
# How stray writes are noticed. `checksums` covers only the inputs: guard bands would hide a stray access from
# the emulator's sanitizer. `nothing` also leaves outputs unwritten, for a sanitizer or a profiler to see.
Watch = Literal["guards", "checksums", "nothing"]


class Workspace:
    def __init__(
        self, device: Device, arena: Arena | EmptyArena, parameters: list[Resolved], watch: Watch
    ) -> None:
        self._device, self._arena, self._parameters = device, arena, parameters
        self._guard, self._watching = GUARD_BYTES if watch == "guards" else 0, watch != "nothing"
        self._allocations: list[int] = []
        self._protected: dict[Region, tuple[int, str]] = {}  # a checksum, and the message if it changes
        self._outputs = [p for p in parameters if p["role"] in OUTPUT_ROLES]
        self._inputs = [p for p in parameters if p["role"] in INPUT_ROLES]
        self._regions = {
            p["name"]: self._allocate(p) for p in parameters if p["role"] in ("in", *OUTPUT_ROLES)
        }
        spares = list(arena.on_device.values())
        for region, total in zip(spares, device.checksums(spares) if spares else (), strict=True):
            self._protected[region] = total, "wrote far outside its buffers, over the harness's own"
        self._sums: dict[int, int] = {}  # the checksums of inputs, by offset in the arena
        self._held: dict[str, int] = {}  # the offset that each `in` buffer was last filled from
        self._recent_shifts: deque[int] = deque(maxlen=_SHIFTS_REMEMBERED)
        self.reset(0, 0)

    def _allocate(self, buffer: Resolved) -> Region:
        size, guard, name = buffer["bytes"], self._guard, buffer["name"]
        lead = buffer.get("misalignment", 0)
        self._allocations.append(self._device.alloc(max(1, lead + size + 2 * guard)))
        base = self._allocations[-1] + lead
        if self._watching:
            byte = _INPUT_GUARD if buffer["role"] == "in" else _OUTPUT_GUARD
            self._device.fill((base, size + 2 * guard), byte)
        if guard:
            bands = {(base, guard): "before the start", (base + guard + size, guard): "past the end"}
            for (band, where), total in zip(bands.items(), self._device.checksums(list(bands)), strict=True):
                self._protected[band] = total, f"wrote {where} of `{name}`"
        return base + guard, size

    @property
    def regions(self) -> list[Region]:
        return list(self._regions.values())

    def arguments(self, scalars: list[str], own_scalars: Values) -> list[Any]:
        """The arguments for one kernel. It gets scratch buffers of its own, for its `setup` to fill."""
        values: list[Any] = []
        encoded = map(bytes.fromhex, scalars)
        for parameter in self._parameters:
            if parameter["role"] == "scalar":
                data = next(encoded)
                if parameter["name"] in own_scalars:
                    from .arrays import numpy_type  # numpy is slow to import

                    data = numpy_type(parameter["dtype"]).type(own_scalars[parameter["name"]]).tobytes()
                values.append(ctypes.create_string_buffer(data, len(data)))
            elif parameter["role"] == "stream":
                values.append(ctypes.c_void_p(self._device.stream))
            else:
                region = self._regions.get(parameter["name"]) or self._allocate(parameter)
                values.append(ctypes.c_void_p(region[0]))
        return values

    def reset(self, poison: int, input_set: int) -> None:
        """Load an input set, fill the `out` buffers with the poison byte, and clear the `zeroed` ones."""
        offsets = ((buffer, buffer["input_offsets"][input_set]) for buffer in self._inputs)
        due = [(buffer, offset) for buffer, offset in offsets if self._held.get(buffer["name"]) != offset]
        writes: list[Write] = []  # they share one launch
        for buffer, offset in due:
            writes += self._arena.load(self._regions[buffer["name"]], offset)
        for output in self._outputs:
            if output["role"] == "zeroed" or (output["role"] == "out" and self._watching):
                writes.append((self._regions[output["name"]], poison if output["role"] == "out" else 0))
        self._device.write(writes)
        for buffer, offset in due:
            if buffer["role"] == "in" and self._watching:
                self._protect(buffer["name"], offset)

    def _protect(self, name: str, offset: int) -> None:
        region = self._regions[name]
        if offset not in self._sums:
            [self._sums[offset]] = self._device.checksums([region])
        self._held[name] = offset
        self._protected[region] = self._sums[offset], f"changed its input `{name}`"

    def random_rotations(self) -> dict[str, int]:
        """A shift in bytes for each input that stays valid in any order, as independent draws do."""
        free = (buffer for buffer in self._inputs if buffer["unordered"] and self._arena.on_device)
        return {buffer["name"]: self._new_shift(buffer["bytes"]) for buffer in free}

    def _new_shift(self, size: int) -> int:
        """A small buffer has few, and a kernel that saves its answers would know one that came again."""
        while (shift := 16 + 16 * (int.from_bytes(os.urandom(7)) % (size // 16 - 1))) in self._recent_shifts:
            pass
        self._recent_shifts.append(shift)
        return shift

    def rotate(self, rotations: dict[str, int]) -> None:
        """After a reset, rotate the inputs into ones that no kernel has seen. Their answer is unknown."""
        for buffer in (buffer for buffer in self._inputs if buffer["name"] in rotations):
            (address, size), shift = self._regions[buffer["name"]], rotations[buffer["name"]]
            source = self._arena.on_device[buffer["input_offsets"][0]][0]
            self._device.copy((address, size - shift), source + shift)
            self._device.copy((address + size - shift, shift), source)
            self._held.pop(buffer["name"], None)
            self._protected.pop((address, size), None)

    @property
    def _summed_outputs(self) -> list[Region]:
        """There are none under a tool: initcheck would report the read of an unwritten output."""
        return [self._regions[output["name"]] for output in self._outputs] if self._watching else []

    def output_checksums(self) -> list[int]:
        return self._device.checksums(self._summed_outputs)

    def violations(self) -> list[str]:
        """A message for each input or guard band that the kernel has changed."""
        return self._violations(self._device.checksums(list(self._protected)) if self._protected else [])

    def _violations(self, sums: list[int]) -> list[str]:
        pairs = zip(self._protected.values(), sums, strict=True)
        return [message for (before, message), now in pairs if now != before]

    def inspect(self) -> tuple[list[int], list[str]]:
        """The outputs' checksums and the violations, for the price of one wait for the device."""
        outputs = self._summed_outputs
        sums = self._device.checksums([*outputs, *self._protected])
        return sums[: len(outputs)], self._violations(sums[len(outputs) :])

    def fetch(self) -> None:
        for output in self._outputs:
            self._arena.store(self._regions[output["name"]], output["output_offset"])

    def close(self) -> None:
        """Outputs are cleared, since torch's allocator may be the next to get their memory."""
        if not isinstance(self._device, HostDevice):
            for output in self._outputs:
                self._device.fill(self._regions[output["name"]], 0)
            self._device.synchronize()
        for address in self._allocations:
            self._device.free(address)
