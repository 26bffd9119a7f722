"""A list of groups and their members, for platforms whose downloads and gradebooks do not have one."""

import re
from collections.abc import Callable

from ..errors import UsageError
from .listing import folded
from .sheet import Sheet

# The first of these columns that a list has is the one that is used. Canvas's own come first, then
# Blackboard's, and then those of a teacher's own table.
_MEMBER_TITLES = ("canvas_user_id", "user name", "id", "username")
_GROUP_TITLES = ("group_name", "group", "title", "group code")


def _key(name: str) -> str:
    """Blackboard spells a space `_gc_` in a group's code, and may drop punctuation from a file's name."""
    return " ".join(re.findall(r"[^\W_]+", folded(name).replace("_gc_", " ")))


def _is_header(titles: list[str]) -> bool:
    return all(not set(titles).isdisjoint(each) for each in (_MEMBER_TITLES, _GROUP_TITLES))


class Groups:
    def __init__(self, path: str, as_id: Callable[[str], str]) -> None:
        """`as_id` normalizes a cell that holds a member's id."""
        self._sheet = sheet = Sheet(path, _is_header)
        if not _is_header([folded(title) for title in sheet.titles]):
            help = "use the platform's export of a group set, or a table with the columns `group` and `id`"
            raise UsageError(f"`{path}` does not list the members of groups", help)
        self._member, self._group = sheet.columns(*_MEMBER_TITLES)[0], sheet.columns(*_GROUP_TITLES)[0]
        self._as_id = as_id

    def members(self, name: str) -> list[str]:
        """The ids in the group that has this name or this member; none if there is no such group."""
        sheet = self._sheet
        rows = sheet.grouped(self._member, self._as_id).get(folded(name), [])
        rows = rows or sheet.grouped(self._group, _key).get(_key(name), [])
        groups = sorted({row.cell(self._group) for row in rows} - {""})
        if len(groups) > 1:
            message = f"{name} could stand for both `{groups[0]}` and `{groups[1]}` of `{sheet.path}`"
            raise UsageError(message, "list only this assignment's groups, under names that differ")
        in_group = sheet.grouped(self._group, str)[groups[0]] if groups else []
        return list(dict.fromkeys(filter(None, (self._as_id(row.cell(self._member)) for row in in_group))))
