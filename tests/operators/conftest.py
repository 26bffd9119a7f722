import functools
import shutil
from pathlib import Path

import pytest
from support import Workspace

from vfunc_tasks import Project


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def in_this_process(shared_cache):
    """`Project` runs in the tests' own process, so that needs the cache's variables."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VFUNC_CACHE_DIR", str(shared_cache))
        patch.setenv("XDG_DATA_HOME", f"{shared_cache}-data")
        yield


@pytest.fixture(scope="module")
def sample(tmp_path_factory, shared_cache):
    """A copy of the project beside this file. Tests do not change it."""
    root = tmp_path_factory.mktemp("sample") / "project"
    shutil.copytree(Path(__file__).with_name("project"), root, ignore=shutil.ignore_patterns("build"))
    return Workspace(root, shared_cache)


@pytest.fixture(scope="module")
def load(sample, in_this_process):
    with Project(sample.root) as project:
        yield functools.cache(project.load)
