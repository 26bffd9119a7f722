"""Plans a workspace's manifest in this process."""

import os
from contextlib import closing
from unittest import mock

from vfunc_tasks.engine.project import plan_cache
from vfunc_tasks.engine.project.state import ProjectState
from vfunc_tasks.model.commands import BUILD
from vfunc_tasks.model.request import Request
from vfunc_tasks.system.scratch import Scratch


def plan_of(workspace, manifest, context):
    workspace.write("vfunc.toml", manifest)
    with mock.patch.dict(os.environ, VFUNC_CACHE_DIR=str(workspace.cache)), closing(Scratch()) as scratch:
        return plan_cache.load(ProjectState(Request(BUILD, str(workspace.root)), scratch, print), context)
