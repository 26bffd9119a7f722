import os
import shutil
import signal
from pathlib import Path

import pytest
from support import REFERENCE, ROOT, SCALE, Workspace, has_gpu, scale_kernel

# A background job ignores Ctrl-C, and one under nohup a hang-up. The commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
# No test may reach the remote of whoever runs it.
os.environ["XDG_CONFIG_HOME"] = "/nonexistent"
# A helper would outlive its test. Those of tests/api/test_helper.py turn it on.
os.environ.setdefault("VFUNC_HELPER_SECONDS", "0")
for name in [name for name in os.environ if name.startswith("GFAAS_")]:
    del os.environ[name]


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not has_gpu():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture
def project(tmp_path):
    """An empty project with an empty cache."""
    return Workspace(tmp_path / "project", tmp_path / "cache")


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """For tests that are not about the cache, so that vfunc's own parts are built once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def lab(tmp_path, shared_cache):
    return Workspace(tmp_path / "project", shared_cache)


@pytest.fixture
def example(tmp_path, shared_cache):
    def copy(name: str | Path):
        shutil.copytree(
            ROOT / "examples" / name, tmp_path / "example", ignore=shutil.ignore_patterns("build")
        )
        return Workspace(tmp_path / "example", shared_cache)

    return copy


@pytest.fixture(scope="module", params=["cpu", pytest.param("local", marks=pytest.mark.gpu)])
def on(request):
    """A test that takes this runs under emulation, and again on the GPU where there is one."""
    return request.param


@pytest.fixture
def scale(lab):
    lab.write("vfunc.toml", SCALE)
    lab.write("reference.py", REFERENCE)
    lab.write("kernels/k.cu", scale_kernel())
    return lab
