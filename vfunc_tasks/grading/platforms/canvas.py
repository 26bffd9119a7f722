"""Canvas: `NAME[_LATE]_USER_UPLOAD_FILE` for each file, and the gradebook's CSV."""

import re
from collections import Counter
from collections.abc import Iterator

from ..listing import Entry
from ..sheet import Sheet
from .platform import Part, Platform

# An anonymous assignment has no name, and `anon_XXXXX` for the user. Older versions write `late`.
_AFTER_NAME = (
    r"(?P<late>LATE_|late_)?(?P<id>anon_[^\W_]{5}|\d+))_"
    r"(?:(?P<upload>\d{1,20})_(?P<name>.+)|(?:text|link)\.html)"
)
_FILE = re.compile(r"(?P<prefix>(?:(?=(?:LATE_)?anon_)|(?P<label>[^\s.]*?)_)" + _AFTER_NAME)
_NUMBERED_FILE = re.compile(r"(?P<prefix>(?P<label>(?P<series>[^\s.]+?)_\d\d?)_" + _AFTER_NAME)
# Canvas renames a file if the student has uploaded one of that name before.
_SUFFIX = re.compile(r"(.+?)-(?:\d+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})((?:\.\w+)*)")
_ASSIGNMENT = re.compile(r"(.*) \(\d+\)", re.DOTALL)


def _names(name: str) -> Iterator[str]:
    yield name
    while match := _SUFFIX.fullmatch(name):
        yield (name := match[1] + match[2])


def _matches(entries: list[Entry]) -> Iterator[tuple[Entry, re.Match[str]]]:
    """The first number is the user's id, unless it counts a series of groups, as in `team_1` and `team_2`."""
    files = [(entry, _NUMBERED_FILE.fullmatch(entry.name)) for entry in entries if not entry.is_folder]
    sizes = Counter(series for series, _ in {match.group("series", "label") for _, match in files if match})
    for entry, numbered in files:
        match = numbered if numbered and sizes[numbered["series"]] > 1 else _FILE.fullmatch(entry.name)
        # In a quiz's download, the first number is the question's.
        if match and "_question_" not in match["prefix"]:
            yield entry, match


def _part(entry: Entry, match: re.Match[str]) -> Part:
    part = Part(entry, match["label"] or "", match["id"], late=bool(match["late"]))
    if not match["upload"]:
        return part._replace(kind="text")
    # Canvas finds the submission by the first two numbers in the name of a file that is sent back.
    label = re.sub(r"_(?=\d+$)", "", part.label)
    feedback_name = f"{label}{match['prefix'].removeprefix(part.label)}_{match['upload']}_feedback.txt"
    names = tuple(_names(match["name"]))
    return part._replace(names=names, upload=int(match["upload"]), feedback_name=feedback_name)


class Canvas(Platform):
    name = "Canvas"
    export = "the CSV from Grades > Export, which has a column `ID`"
    id_titles = ("id", "sis user id", "sis login id")
    name_titles = ("student", "firstname", "lastname")
    has_own_ids = has_common_names = True

    def parts(self, entries: list[Entry], download: str) -> list[Part]:
        parts = [_part(entry, match) for entry, match in _matches(entries)]
        # `lab_1_1001_a.zip` and `lab_1_1002_b.zip` are two students whose zips a teacher named.
        all_alike = len({part.label for part in parts}) == 1 and bool(parts[0].label)
        shared_ids = len({part.id for part in parts}) < len(parts)
        # Canvas writes a user's name in lower case, and gives each user one name.
        has_capitals = any(part.label != part.label.lower() for part in parts)
        shared_names = len({part.id for part in parts}) < len({(part.id, part.label) for part in parts})
        is_teachers = (all_alike and shared_ids) or has_capitals or shared_names
        return [] if is_teachers and all(part.entry.holds_files for part in parts) else parts

    def is_header(self, titles: list[str]) -> bool:
        return "id" in titles and any(title in titles for title in ("student", "lastname", "sis login id"))

    def assignments(self, sheet: Sheet) -> dict[int, str]:
        matches = enumerate(map(_ASSIGNMENT.fullmatch, sheet.titles))
        return {at: match[1] for at, match in matches if match and not self.is_read_only(sheet, at)}

    def maximum(self, sheet: Sheet, column: int) -> str:
        """It is in the row `Points Possible`, which may follow a row about how grades are posted."""
        rows = (row for row in sheet.rows[:3] if row.cell(0).casefold() == "points possible")
        return next((row.cell(column) for row in rows), "")

    def is_read_only(self, sheet: Sheet, column: int) -> bool:
        return self.maximum(sheet, column).startswith("(")  # `(read only)`, in the teacher's language

    def is_excused(self, cell: str) -> bool:
        return cell.upper() == "EX"
