import ctypes
import mmap
from types import SimpleNamespace

import pytest

from vfunc_tasks.runtime.arena import EmptyArena, HostArena
from vfunc_tasks.runtime.cpu import HostDevice
from vfunc_tasks.runtime.workspace import Workspace


class Watched(HostDevice):
    touches = 0

    def download(self, region, host):
        self.touches += 1
        super().download(region, host)

    def fill(self, region, byte):
        self.touches += 1
        super().fill(region, byte)


@pytest.mark.parametrize("watch", ["guards", "checksums", "nothing"])
def test_a_sanitizer_sees_no_access_of_ours_to_an_unwritten_output(watch):
    device, output = Watched(), {"name": "y", "role": "out", "bytes": 64}
    workspace = Workspace(device, SimpleNamespace(on_device={}), [output], watch)
    workspace.reset(0xFF, 0)
    workspace.output_checksums()
    workspace.violations()
    workspace.inspect()
    assert (device.touches == 0) == (watch == "nothing")


def test_the_inputs_that_a_kernel_has_never_seen_do_not_come_twice():
    arena = EmptyArena()
    arena.on_device[1] = 0, 0
    smallest = {"name": "x", "role": "in", "bytes": 4096, "input_offsets": [0, 0], "unordered": True}
    workspace = Workspace(HostDevice(), arena, [smallest], "guards")
    shifts = [workspace.random_rotations()["x"] for _ in range(1000)]
    assert all(len(set(shifts[start : start + 100])) == 100 for start in range(900))
    assert all(0 < shift < 4096 for shift in shifts)


@pytest.mark.parametrize("copies", [False, True])
def test_a_reset_loads_the_input_set_with_or_without_copies_on_the_device(monkeypatch, copies):
    memory = mmap.mmap(-1, 32)
    memory.write(b"a" * 16 + b"b" * 16)
    monkeypatch.setattr("vfunc_tasks.runtime.arena.arena", lambda size: memory)
    device, inputs = HostDevice(), [{"name": "x", "role": "in", "bytes": 16, "input_offsets": [0, 16]}]
    workspace = Workspace(device, HostArena(device, inputs, 32, copies), inputs, "guards")
    for input_set, byte in [(1, b"b"), (0, b"a")]:
        workspace.reset(0xFF, input_set)
        assert ctypes.string_at(*workspace.regions[0]) == byte * 16 and workspace.inspect() == ([], [])
