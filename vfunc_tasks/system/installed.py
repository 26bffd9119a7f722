"""Tells the files of Python, its packages and vfunc from those of a project."""

import os
import site
import sys

from ..model import environment


def _holds_packages(folder: str) -> bool:
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:  # the path may name anything
        return False


def _prefixes(*folders: str) -> tuple[str, ...]:
    spellings = os.path.abspath, os.path.realpath
    return tuple({f"{spell(folder)}/" for folder in folders if folder for spell in spellings})


_PACKAGES = _prefixes(*site.getsitepackages(), site.getusersitepackages(), *filter(_holds_packages, sys.path))
JIT_CACHES = _prefixes(*(os.environ.get(name, "") for name in environment.JIT_CACHES))
_STANDARD_SUFFIXES = "/lib-dynload", "{}{}.zip".format(*sys.version_info)
_PYTHON_AND_VFUNC = _prefixes(
    os.path.dirname(os.__file__),
    *(folder for folder in sys.path if folder.endswith(_STANDARD_SUFFIXES)),
    os.path.dirname(os.path.dirname(os.path.abspath(__file__))),
)
# Files here are not tracked: packages are keyed by version, and a JIT cache depends only on the sources.
INSTALLED = (*_PACKAGES, *JIT_CACHES, *_PYTHON_AND_VFUNC)


def is_installed(path: str, root: str) -> bool:
    """If the path is both in the project and in an `INSTALLED` folder, the inner of the two decides."""
    if not f"{path}/".startswith(INSTALLED):
        return False
    if not f"{path}/".startswith(f"{root}/"):
        return True
    return any(f"{path}/".startswith(folder) and len(folder) > len(root) + 1 for folder in INSTALLED)


def is_standard(path: str) -> bool:
    """Whether the file belongs to Python itself or to vfunc."""
    return path.startswith(_PYTHON_AND_VFUNC) and not path.startswith(_PACKAGES)
