from types import SimpleNamespace

import pytest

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
    assert (device.touches == 0) == (watch == "nothing")
