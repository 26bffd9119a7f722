"""Tells the files of Python, its packages and vfunc from those of a project.

Installed files are not tracked: packages are keyed by version, and a JIT cache depends only on the sources.
"""

import os
import re
import site
import sys
from collections.abc import Iterator

from ..cache.disk import names_in, read_text
from ..model import environment

_SITE_NAMES = "/site-packages", "/dist-packages"
_TOP_NAME = re.compile(r"^\w[^/,\n]*", re.M)  # in each line of a distribution's RECORD


def _distributions(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in names_in(folder) if name.endswith(".dist-info")]


def _prefixes(*folders: str) -> tuple[str, ...]:
    spellings = os.path.abspath, os.path.realpath
    return tuple({f"{spell(folder)}/" for folder in folders if folder for spell in spellings})


def _recorded(folder: str) -> Iterator[tuple[str, str]]:
    """What `pip install --target` has put there, each with the folder. Other files may be beside them."""
    records = (read_text(f"{each}/RECORD") for each in _distributions(folder))
    names = {name for record in records for name in _TOP_NAME.findall(record)}
    return ((f"{prefix}{name}/", prefix) for name in names for prefix in _prefixes(folder))


def _links_to_sources(prefix: str) -> Iterator[str]:
    """Such a link is an editable install. Nix and Spack also make links, but to installed packages."""
    for link in filter(os.path.islink, (prefix + name for name in names_in(prefix))):
        beside = os.path.dirname(os.path.realpath(link))
        if not _distributions(beside) and f"{link}/" not in _PYTHON_AND_VFUNC:
            yield f"{link}/"


_STANDARD_SUFFIXES = "/lib-dynload", "{}{}.zip".format(*sys.version_info)
_PYTHON_AND_VFUNC = _prefixes(
    os.path.dirname(os.__file__),
    *(folder for folder in sys.path if folder.endswith(_STANDARD_SUFFIXES)),
    os.path.dirname(os.path.dirname(os.path.abspath(__file__))),
)
_SITES = _prefixes(
    *site.getsitepackages(),
    site.getusersitepackages(),
    *(folder for folder in sys.path if folder.endswith(_SITE_NAMES) and _distributions(folder)),
)
JIT_CACHES = _prefixes(*(os.environ.get(name, "") for name in environment.JIT_CACHES))
# For each prefix of installed files, the folder into which they were installed.
_HOMES = {prefix: prefix for prefix in (*_SITES, *JIT_CACHES, *_PYTHON_AND_VFUNC)}
_HOMES |= (pair for folder in sys.path if f"{folder}/" not in _HOMES for pair in _recorded(folder))
_EDITABLE = tuple(link for prefix in _SITES for link in _links_to_sources(prefix))
INSTALLED = tuple(_HOMES)


def is_installed(path: str, root: str = "") -> bool:
    """If the path is both in the project and in a folder of installed files, the inner of the two decides.

    A JIT cache that has the project in it is a folder for anything, and so does not count.
    """
    path, root = f"{path}/", f"{root}/"
    if not path.startswith(INSTALLED) or path.startswith(_EDITABLE):
        return False
    homes = (home for prefix, home in _HOMES.items() if path.startswith(prefix))
    if path.startswith(root):
        return any(len(home) > len(root) for home in homes)
    return any(not (home in JIT_CACHES and root.startswith(home)) for home in homes)


def is_standard(path: str) -> bool:
    """Whether the file belongs to Python itself or to vfunc."""
    return path.startswith(_PYTHON_AND_VFUNC) and not path.startswith(_SITES)
