"""Moodle: `NAME_ID_assignsubmission_PLUGIN` as a folder or before each file, and the grading worksheet."""

import re

from ...errors import UsageError
from ..listing import Entry, folded
from ..sheet import Row, Sheet
from .platform import Part, Platform, Submission

# A group has the group's id, or none. The plugin is `file` for uploads.
_ENTRY = re.compile(
    r"(?P<label>.*?)(?:_(?P<id>\d+))?_assignsubmission_(?P<plugin>[a-z0-9]+)(?:_(?P<name>.*))?"
)
_PARTICIPANT = re.compile(r"\D+(\d+)")  # `Participant 12`, in the teacher's language
_GROUP_TITLES = ("group", "gruppe", "groupe", "grupo", "gruppo", "groep")


def _words(text: str) -> str:
    """Only the words, in lower case, since Moodle drops or replaces punctuation in the names of files."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"[&<>\"`|':\\/]", "", folded(text))))


def _part(entry: Entry, match: re.Match[str]) -> Part:
    label, number = match["label"], match["id"]
    # Moodle takes the id from between the first two underscores, and ignores a file that starts with . or ~
    returned = f"{label.replace('_', ' ').lstrip('.~ ')}_{number}_assignsubmission_file_feedback.txt"
    return Part(
        entry,
        label,
        number or label,
        kind="work" if match["plugin"] == "file" else "text",
        names=(match["name"],) if match["name"] and not entry.is_folder else (),
        feedback_name=returned if number else "",
        is_folder_of_uploads=entry.is_folder,
    )


class Moodle(Platform):
    name = "Moodle"
    export = "the assignment's grading worksheet, since only that has the ids that are in the download"
    id_titles = ("identifier", "email address", "id number", "username")
    name_titles = ("full name",)
    has_own_ids = True

    def parts(self, entries: list[Entry], download: str) -> list[Part]:
        return [_part(entry, match) for entry in entries if (match := _ENTRY.fullmatch(entry.name))]

    def is_header(self, titles: list[str]) -> bool:
        return "identifier" in titles and "grade" in titles

    def id_columns(self, sheet: Sheet) -> list[int]:
        """In another language than English, the identifier is known by being first."""
        first = sheet.columns("identifier") or [0]
        cells = [cell for row in sheet.rows if (cell := row.cell(first[0]))]
        if 2 * sum(bool(_PARTICIPANT.fullmatch(cell)) for cell in cells) <= len(cells):
            return []
        return [*first, *sheet.columns(*self.id_titles[1:])]

    def student_id(self, cell: str) -> str:
        return match[1] if (match := _PARTICIPANT.fullmatch(cell)) else ""

    def group_rows(self, sheet: Sheet, submission: Submission) -> list[Row]:
        if not (columns := sheet.columns(*_GROUP_TITLES)):
            return []
        rows = sheet.grouped(columns[0], _words).get(_words(submission.label or submission.name), [])
        if len({row.cell(columns[0]) for row in rows}) > 1:
            message = f"`{submission.name}` could belong to several of the groups in `{sheet.path}`"
            raise UsageError(message, "give the groups names that differ in more than punctuation")
        return rows

    def contradicts(self, sheet: Sheet, row: Row, submission: Submission) -> bool:
        """Groups and participants are numbered separately, so the names must have a word in common."""
        english = sheet.columns("identifier")
        columns = sheet.columns(*self.name_titles) if english else [1]
        spelt = (word for column in columns for word in row.cell(column).split())
        name = _words(" ".join(filter(sheet.is_certain, spelt))).split()
        if not (name or sheet.columns(*_GROUP_TITLES)):
            return False
        blind = _words(row.cell(english[0] if english else 0).rstrip("0123456789")).split()  # `Participant`
        return not {*name, *blind} & set(_words(submission.label or "").split())

    def assignments(self, sheet: Sheet) -> dict[int, str]:
        return {column: sheet.titles[column] for column in sheet.columns("grade")}

    def maximum(self, sheet: Sheet, column: int) -> str:
        return next((row.cell(at) for at in sheet.columns("maximum grade") for row in sheet.rows), "")

    def is_late(self, sheet: Sheet, row: Row) -> bool:
        return any(re.search(r"\blate\b", row.cell(column)) for column in sheet.columns("status"))
