"""Kernels that a request gives as text, of which a program may send any number."""

import re

from ...errors import UsageError
from ...model.build_paths import generated_path, name_of_text
from .state import Memory, ProjectState

MOST_REMEMBERED = 1000  # names, unless one request has more
_KERNEL_IN_NAME = re.compile(r"/([^ \[:]+)")  # each entry of the memory is named after a `TARGET/KERNEL`


def admit(project: ProjectState, texts: dict[str, str]) -> None:
    """Check their names before the plan is made."""
    from ...manifest.fields import check_name

    keys: dict[str, str] = {}  # by kernel
    for key in texts:
        try:
            name = check_name(name_of_text(key))
        except ValueError as error:
            raise UsageError(str(error)) from None
        if keys.setdefault(name, key) != key:
            raise UsageError(f"`{keys[name]}` and `{key}` would both be the kernel `{name}`")
    if project.request.explain:
        return
    _forget_oldest(project.memory, list(keys))
    if project.request.command.searches:  # a search scans its kernel's files before anything is built
        for key, text in texts.items():
            project.place(generated_path(key, text), text.encode(errors="replace"))


def _forget_oldest(memory: Memory, names: list[str]) -> None:
    """Every request loads the whole memory, so it must not grow with each name that was ever given."""
    latest_first = list(dict.fromkeys([*names, *memory.get("texts", ())]))
    count = max(MOST_REMEMBERED, len(names))
    memory["texts"], forgotten = latest_first[:count], set(latest_first[count:])
    for entry in list(memory) if forgotten else ():
        if (kernel := _KERNEL_IN_NAME.search(entry)) and kernel[1] in forgotten:
            del memory[entry]
