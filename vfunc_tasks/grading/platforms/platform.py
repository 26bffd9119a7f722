"""What a platform's module says about its downloads and its gradebooks."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..listing import Entry, Reader
from ..sheet import Row, Sheet


class Part(NamedTuple):
    """What the name of one entry of a download says. Parts with one label and id are one submission."""

    entry: Entry
    label: str  # the text beside the id, such as the student's name
    id: str
    kind: Literal["work", "text", "receipt"] = "work"  # `text` was typed into the platform
    names: tuple[str, ...] = ()  # the file's own name, and then those that it may have had when uploaded
    attempt: str = ""  # only a student's greatest counts
    upload: int = 0  # of two files with one name, the greater counts
    late: bool = False
    feedback_name: str = ""  # the name under which the platform takes back a file about this part
    notes: tuple[str, ...] = ()
    is_folder_of_uploads: bool = False  # the platform made it, around files that were uploaded one by one


class Submission(NamedTuple):
    name: str
    id: str
    holders: dict[str, Entry]  # its folders and zips, as `listing` takes them
    loose: dict[str, Reader]  # its other files, by the student's names for them
    label: str | None = None  # None unless a platform named it
    late: bool = False
    feedback_name: str = ""
    notes: Sequence[str] = ()
    has_upload: bool = True  # False if there is at most typed text or a link
    is_folder_of_uploads: bool = False  # as for a part


class Platform:
    """The defaults describe folders that a teacher named, and a spreadsheet of the teacher's own."""

    name = ""
    export = "a table with a column `id` or `username`"  # what --gradebook needs, for messages
    # The columns that identify a student. The first has the id that the download uses.
    id_titles: tuple[str, ...] = (
        "id",
        "username",
        "student id",
        "student_id",
        "id number",
        "email",
        "email address",
    )
    name_titles: tuple[str, ...] = ("name",)
    has_own_ids = False  # whether the download's ids mean nothing in another platform's export
    has_common_names = False  # whether a teacher may give zips such names by chance

    def parts(self, entries: list[Entry], download: str) -> list[Part]:
        """The entries that are named in this platform's way. `download` is the name of what holds them."""
        return []

    def is_header(self, titles: list[str]) -> bool:
        """Whether this is the header of an export. The titles are in lower case."""
        return any(title in titles for title in self.id_titles)

    def id_columns(self, sheet: Sheet) -> list[int]:
        return sheet.columns(*self.id_titles)

    def student_id(self, cell: str) -> str:
        """The id in a cell of the first id column. It is empty if the row is not a student's."""
        return cell

    def group_rows(self, sheet: Sheet, submission: Submission) -> list[Row]:
        """The rows of the members, if this is a group's submission."""
        return []

    def contradicts(self, sheet: Sheet, row: Row, submission: Submission) -> bool:
        """Whether the row is someone else's, although it has the submission's id."""
        return False

    def assignments(self, sheet: Sheet) -> dict[int, str]:
        """The columns that take scores, each with its title less what the platform adds to it."""
        return {column: sheet.titles[column] for column in sheet.columns("score", "grade", "points")}

    def maximum(self, sheet: Sheet, column: int) -> str:
        """The points that the column is out of, as the export spells them."""
        return ""

    def is_read_only(self, sheet: Sheet, column: int) -> bool:
        return False

    def is_excused(self, cell: str) -> bool:
        return False

    def is_late(self, sheet: Sheet, row: Row) -> bool:
        return False
