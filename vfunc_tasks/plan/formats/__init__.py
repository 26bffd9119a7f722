"""Public problems, as they are. Each format has a module whose `read` describes one of its problems.

Nothing here runs a problem's code. `runtime/problems/` has the other half of each format, which does.
"""

import posixpath

from ...errors import UsageError, suggest
from ...manifest import Place, Problem
from ...manifest.model import Harness, Target
from ..context import Context, Tree
from ..harnesses import refuse_program_keys
from ..problems import reported_at
from ..settings import join
from ..sources import FoundKernel
from . import gpu_mode, kernelbench, leetgpu, sol
from .imported import Imported, ProblemHarness

_BY_FILE = {"challenge.py": leetgpu.read, "task.yml": gpu_mode.read, "definition.json": sol.read}


def read(path: str, tree: Tree) -> Imported:
    """`path` is a problem's folder or its main file. Raises ValueError, which names what is missing."""
    if tree.is_folder(path):
        files = (posixpath.normpath(f"{path}/{name}") for name in _BY_FILE)
        if not (main := next(filter(tree.is_file, files), None)):
            sites = "challenge.py (LeetGPU), task.yml (GPU MODE) or definition.json (SOL-ExecBench)"
            raise ValueError(f"`{path}` has no {sites}; for KernelBench, name the problem's .py file")
        path = main
    if not tree.is_file(path):
        raise ValueError(f"there is no file or folder `{path}`")
    if reader := _BY_FILE.get(posixpath.basename(path)):
        return reader(path, tree)
    if not path.endswith(".py"):
        raise ValueError(f"`{path}` is no problem's folder, {', '.join(_BY_FILE)} or KernelBench .py file")
    return kernelbench.read(path, tree)


def adopt(
    target: Target, place: Place, context: Context, tree: Tree
) -> tuple[Target, ProblemHarness, Harness]:
    """The target with its problem's cases, unless it has its own, and the harness that the problem is."""
    if target.harness is not None:
        raise Problem((*place, "harness"), "a target has either `problem` or `harness`", at_key=True)
    refuse_program_keys(target, place)
    with reported_at((*place, "problem")):
        problem = read(join(target.dir, str(target.problem)), tree)
    known, params, named = problem.spec["settable"], context.overrides.params or {}, context.overrides.named
    baseline = "reference" if problem.spec["score"] == "speed-up" else None
    if unknown := next((name for name in params if name not in known), None):
        if named and named.problem:
            raise UsageError(f"the problem has no size `{unknown}`", _instead_of(unknown, problem))
        # The value may be meant for another target.
        problem = problem._replace(spec=problem.spec | {"skip": f"the problem has no size `{unknown}`"})
    for key, cases in (("test", target.test), ("bench", target.bench)):
        for index, case in enumerate(cases):
            if name := next((name for name in case if name not in (*known, "name")), None):
                message = f"the problem has no size `{name}`"
                raise Problem((*place, key, index, name), message, _instead_of(name, problem))
    if params or target.bench:  # the site has no score for other cases than its own
        problem = problem._replace(spec=problem.spec | {"score": ""})
    update = {
        "timeout": target.timeout or problem.timeout,
        "baseline": target.baseline or baseline,
        "test": [problem.usual | case for case in target.test]
        or (problem.bench if params and problem.fixed_tests else problem.test),
        "bench": [problem.usual | case for case in target.bench] or problem.bench,
    }
    return target.model_copy(update=update), ProblemHarness(problem, tree), problem.table


def _instead_of(name: str, problem: Imported) -> str:
    if not any(name in case for case in (*problem.test, *problem.bench)):
        return suggest(name, sorted(problem.spec["settable"]))
    return f"to choose among its own cases, use `--case {name}=VALUE`"


def solution(found: FoundKernel, tree: Tree) -> FoundKernel:
    with reported_at(found.place):
        return sol.unpacked(found, tree) if found.files[0].endswith(".json") else found
