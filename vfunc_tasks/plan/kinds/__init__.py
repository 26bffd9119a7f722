"""The kinds of kernel. Each has a module whose `plan` makes an artifact and adds its build steps.

To add a kind: write such a module, list it in `_KINDS`, and give its artifact a record in `model/plan.py`.
The engine stages an artifact by its `kind`.
"""

from ...model.plan import Artifact
from . import extension, linked, module, python
from .build import Build

# The first that matches plans the kernel. A kernel that none matches is linked.
_KINDS = ((python.matches, python.plan), (extension.matches, extension.plan), (module.matches, module.plan))


def plan_artifact(build: Build) -> Artifact:
    plan = next((plan for matches, plan in _KINDS if matches(build)), linked.plan)
    return plan(build)
