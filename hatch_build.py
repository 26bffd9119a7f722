"""Packs examples/course for `vfunc init --course`, and chooses how the `vfunc` command is installed.

Usually that is the plain script bin/vfunc, because the launcher that older pips generate for an entry point
imports `re`, which doubles the time of a build with nothing to do. But pip copies Python's path unquoted into
a script's `#!` line, which cannot run a long path or one with a space. Such a Python gets an entry point.

pip builds with the Python that it installs for. Either kind of wheel is valid for any Python.
"""

import os
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

_LONGEST_SHEBANG = 127  # bytes, before Linux 5.1


def _fits_a_shebang() -> bool:
    line = b"#!" + os.fsencode(sys.executable)
    return len(line) <= _LONGEST_SHEBANG and len(line.split()) == 1


class EntryPoint(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["scripts"] = {} if _fits_a_shebang() else {"vfunc": "vfunc_tasks.cli:main"}


class ExtraFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if _fits_a_shebang():
            build_data["shared_scripts"]["bin/vfunc"] = "vfunc"
        if version != "editable":
            example = Path(self.root, "examples/course")
            for name in (path.relative_to(example) for path in example.rglob("*") if path.is_file()):
                if {"build", "__pycache__", ".venv"}.isdisjoint(name.parts):
                    packed = f"vfunc_tasks/importers/init/course_files/{name}"
                    build_data["force_include"][str(example / name)] = packed
