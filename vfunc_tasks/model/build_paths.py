"""The paths of files below build/. Names are escaped, so that none can lead out of that folder."""

import re

from .digests import digest_of

ADHOC = "files"  # the target of files that the command line names
PROBLEM = "problem"  # their target under `--problem`


def safe(name: str) -> str:
    """The name as one component of a path. A name that had to change gets a digest, to stay unique."""
    cleaned = re.sub(r"[^\w.+=,\[\] -]|^\.", "_", name)
    if cleaned == name and len(name.encode()) <= 200:
        return name
    return f"{cleaned[:48]}-{digest_of(name.encode(errors='replace'))[:12]}"


def generated_path(name: str, text: str) -> str:
    """Where the source of a kernel that was given as text is written."""
    file = name if name.endswith((".cu", ".py")) else f"{name}.cu"
    return f"build/.gen/{digest_of(text.encode(errors='replace'))[:16]}/{file}"


def name_of_text(given: str) -> str:
    """The kernel's name, for a key of `sources`."""
    return given[:-3] if given.endswith((".cu", ".py")) else given


def program_path(target: str, kernel: str) -> str:
    """A slash in a kernel's name makes a folder, but a slash in its bracketed values does not."""
    base, bracket, values = kernel.partition("[")
    *folders, last = base.split("/")
    return "/".join(["build", target, *map(safe, [*folders, last + bracket + values])])
