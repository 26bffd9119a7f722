"""`vfunc init --course`: examples/course, set to install vfunc from where this copy came from."""

import contextlib
import json
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ...errors import VfuncError
from ...system.fetch import git

_CHECKOUT = Path(__file__).parents[3]
# A wheel has its own copy of the example, which hatch_build.py puts there.
_PLACES = (Path(__file__).with_name("course_files"), _CHECKOUT / "examples/course")
_LEFT_BY_A_RUN = {"build", "__pycache__", ".venv"}
_REQUIREMENTS, _PLACEHOLDER = "requirements.txt", "ADDRESS-OF-VFUNC"
# Not in the example, where it would hide the solutions from vfunc's own repository.
_IGNORED = b"# Students must not get these.\n/solutions/\n\n/build/\n/.venv/\n__pycache__/\n"


def repository() -> tuple[dict[str, bytes], list[str]]:
    """The files to write, and notes for the teacher."""
    if not (example := next(filter(Path.is_dir, _PLACES), None)):
        raise VfuncError("this copy of vfunc lacks the course's files", "install it again with pip")
    paths = (path.relative_to(example) for path in example.rglob("*") if path.is_file())
    files = {
        str(path): (example / path).read_bytes() for path in paths if _LEFT_BY_A_RUN.isdisjoint(path.parts)
    }
    if address := _own_address():
        files[_REQUIREMENTS] = files[_REQUIREMENTS].replace(_PLACEHOLDER.encode(), address.encode())
        source = f"{_REQUIREMENTS} installs vfunc from {address}, which students must be able to read"
    else:
        source = f"in {_REQUIREMENTS}, replace {_PLACEHOLDER}: students cannot install vfunc until you do"
    return files | {".gitignore": _IGNORED}, [
        source,
        "git ignores solutions/, so that students do not get it; keep a copy elsewhere",
        "next: `vfunc grade`, which shows what students see, then README.md",
    ]


def _own_address() -> str:
    """Where others can install this version from, in pip's form `URL@COMMIT`. Empty if that is unknown."""
    try:
        record = json.loads(metadata.distribution("vfunc-tasks").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return ""
    url, commit = record.get("url", ""), record.get("vcs_info", {}).get("commit_id", "")
    if "dir_info" in record:
        url, commit = _origin_of(unquote(urlsplit(url).path))
    elif not commit:
        return ""
    url = _without_login(url)
    return f"{url}@{commit}" if url and commit else url


def _origin_of(clone: str) -> tuple[str, str]:
    """A clone's origin, and the latest of its commits that the origin is known to have."""
    url = commit = ""
    if Path(clone, ".git").exists():  # or git would answer for a repository that merely contains the folder
        with contextlib.suppress(VfuncError):
            url = git(clone, "config", "remote.origin.url")
            commit = git(clone, "merge-base", "HEAD", "origin/HEAD")
    return url, commit


def _without_login(url: str) -> str:
    """A repository's web address, with no user or token. Empty for a folder, which students cannot reach."""
    path = r"(?P<path>[\w.~%+/-]+)"
    if web := re.fullmatch(rf"(?P<scheme>https?)://(?:[^/]*@)?(?P<host>[\w.:-]+)/{path}", url):
        return f"{web['scheme']}://{web['host']}/{web['path']}"
    ssh = re.fullmatch(rf"ssh://git@(?P<host>[\w.-]+)(?::\d+)?/{path}", url)
    ssh = ssh or re.fullmatch(rf"git@(?P<host>[\w.-]+):/?{path}", url)
    return f"https://{ssh['host']}/{ssh['path']}" if ssh else ""
