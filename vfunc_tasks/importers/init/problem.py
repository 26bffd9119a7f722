"""Writes the target for a folder that holds a public problem."""

import os
import re
import shlex
from pathlib import Path

from ...errors import VfuncError
from .survey import valid_in_manifest
from .toml_writer import Table, UniqueNames

# By the file that marks a problem: what a solution's text has.
_SOLUTIONS = {
    "challenge.py": r"\bsolve\s*\(",
    "task.yml": r"def custom_kernel\b|\bcustom_kernel\s*=",
    "definition.json": r'"entry_point"|\brun\s*\(',
}
_MARKS = {"challenge.py": "get_solve_signature", "task.yml": "@SUBMISSION@", "definition.json": '"axes"'}
_MODEL, _MODEL_NEW = r"def get_init_inputs\b", r"class ModelNew\b"
_NOT_SOLUTIONS = ("reference.py", "eval.py", "template.py", "starter.jax.py", *_SOLUTIONS)
_MOST_BYTES = 4 << 20


def _holding(root: Path, patterns: tuple[str, ...], mark: str) -> list[str]:
    paths = sorted(path for pattern in patterns for path in root.glob(pattern) if path.is_file())
    readable = (path for path in paths if os.access(path, os.R_OK) and path.stat().st_size < _MOST_BYTES)
    names = (
        str(path.relative_to(root)) for path in readable if re.search(mark, path.read_text(errors="replace"))
    )
    return list(filter(valid_in_manifest, names))


def target_for(folder: str) -> Table | None:
    """None if the folder is no problem's."""
    root = Path(folder)
    problem, main = ".", next((name for name, mark in _MARKS.items() if _holding(root, (name,), mark)), None)
    if not main:
        models = set(_holding(root, ("*.py",), _MODEL)) - set(_holding(root, ("*.py",), _MODEL_NEW))
        if len(models) > 1 and not any(root.glob("*.cu")):
            help = f"name one, as in `vfunc test SOLUTION.py --problem {shlex.quote(min(models))}`"
            raise VfuncError(f"{folder} holds {len(models)} problems of KernelBench", help)
        if len(models) != 1:
            return None
        [problem] = models
    patterns = ("*.py", "*.cu", "*.json", "starter/*.py", "starter/*.cu")
    found = _holding(root, patterns, _SOLUTIONS[main] if main else _MODEL_NEW)
    found = [path for path in found if os.path.basename(path) not in _NOT_SOLUTIONS]
    # A solution's JSON file holds the sources that lie beside it.
    if not (kernels := [path for path in found if path.endswith(".json")] or found):
        raise VfuncError(
            f"{folder} holds a problem, but no solution", "write one there, as its site would take it"
        )
    name = UniqueNames().take("targets", root.name if main else Path(problem).stem)
    return Table("targets", name, {"problem": problem, "kernels": kernels})
