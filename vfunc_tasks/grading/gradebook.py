"""Matches submissions to the rows of a platform's export, and fills in one column of it."""

import math
import re
from collections.abc import Callable, Iterable

from ..errors import UsageError, suggest
from ..model.results import Grade
from . import scoring
from .groups import Groups
from .listing import folded
from .platforms import PLAIN, PLATFORMS
from .platforms.platform import Platform, Submission
from .sheet import Row, Sheet

_NUMBER = re.compile(r"-?\d+(?:([.,])\d+)?")
_TWO_DECIMALS = re.compile(r"\d+([.,])\d\d")  # as the platforms write scores
_ROUNDED_ID = re.compile(r"\d(?:[.,]\d+)?E\+\d+", re.IGNORECASE)
_PLACEHOLDERS = ("", "-", "needs grading", "in progress")
_FORMULA = re.compile(r"\s*(?:[=@]\S|[+-][A-Za-z]+[(|])")


def _id(cell: str) -> str:
    """An id without what spreadsheets add to one, as in `="007"`, `'007` and `7.0`."""
    match = re.fullmatch(r"""="(.*)"|'(.*)|(\d+)\.0""", cell)
    return folded(match[match.lastindex or 0] if match else cell)


def _number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def _is_mark(cell: str) -> bool:
    """Whether the cell holds something that a teacher would miss, which may be text such as `B+`."""
    return _number(cell) != 0 and folded(cell) not in _PLACEHOLDERS


class Gradebook:
    def __init__(
        self,
        path: str,
        column: str | None,
        source: Platform,
        submissions: list[Submission],
        points: float,
        warn: Callable[[str], None],
        groups: str | None = None,
    ) -> None:
        """`source` is where the submissions come from, and `points` is what the rubric is worth.
        `groups` is the path of a list of groups and their members.

        Everything that can be refused is refused here, so `filled` does not fail.
        """
        platforms = (source,) if source.has_own_ids else (*PLATFORMS, PLAIN)
        self._sheet = sheet = Sheet(path, lambda titles: any(each.is_header(titles) for each in platforms))
        titles = [folded(title) for title in sheet.titles]
        self._platform = next((each for each in platforms if each.is_header(titles)), source)
        self._source, self._warn = source, warn
        self._id_columns = self._find_id_columns()
        first, *others = self._id_columns
        self._index = {first: sheet.grouped(first, self._own_id)}
        self._index |= {column: sheet.grouped(column, _id) for column in others}
        self._column = self._choose(column)
        self._shortened: list[str] = []
        self._groups, self._members_without_rows = Groups(groups, _id) if groups else None, list[str]()
        self._rows = {each.name: self._match(each) for each in submissions}
        self._without_upload = {each.name for each in submissions if not each.has_upload}
        self._require_one_submission_for_each_row(submissions)
        self._warn_of_export(points)
        if self._groups:
            self._list(f"in `{groups}`, but with no row in the gradebook", self._members_without_rows)
            alone = (each.name for each in submissions if not self._members(each))
            self._list(f"in no group of `{groups}`", alone)

    def _find_id_columns(self) -> list[int]:
        sheet, platform = self._sheet, self._platform
        columns = platform.id_columns(sheet)
        # Without the column that has the download's ids, another id column must not stand in for it.
        lacks_own = platform is self._source and sheet.columns(*platform.id_titles[1:]) == columns
        if not columns or (lacks_own and platform.has_own_ids):
            raise UsageError(
                f"`{sheet.path}` has no column with the submissions' ids", f"use {platform.export}"
            )
        if len(sheet.columns(folded(title := sheet.titles[columns[0]]))) > 1:
            raise UsageError(f"`{sheet.path}` has two columns `{title}`", "rename the one without the ids")
        for row in sheet.rows:
            if _ROUNDED_ID.fullmatch(cell := row.cell(columns[0])):
                message = f"{sheet.path}:{row.line}: a spreadsheet has rounded this id to {cell}"
                raise UsageError(message, "use the export as it was downloaded")
        return columns

    def _own_id(self, cell: str) -> str:
        return _id(self._platform.student_id(cell))

    def _choose(self, name: str | None) -> int:
        sheet, assignments = self._sheet, self._platform.assignments(self._sheet)
        found = list(assignments)
        if name is not None:
            wanted = folded(name.strip())
            found = sheet.columns(wanted) or [at for at in found if folded(assignments[at]) == wanted]
        if not found:
            others = (title for at, title in enumerate(sheet.titles) if title and at not in self._id_columns)
            help = suggest(name or "", assignments.values() or others)
            if name is None:
                raise UsageError(f"name the column of `{sheet.path}` to fill with --column", help)
            raise UsageError(f"`{sheet.path}` has no column `{name}`", help)
        if len(found) > 1:
            choices = ", ".join(f"`{sheet.titles[at]}`" for at in found)
            raise UsageError(
                f"`{sheet.path}` has several columns that could be meant", f"give --column one of {choices}"
            )
        identifying = [*self._id_columns, *sheet.columns(*self._platform.name_titles)]
        if found[0] in identifying or self._platform.is_read_only(sheet, found[0]):
            message = f"the column `{sheet.titles[found[0]]}` of `{sheet.path}` does not take scores"
            raise UsageError(message, suggest("", assignments.values()))
        return found[0]

    def _members(self, submission: Submission) -> list[str]:
        return self._groups.members(submission.id) if self._groups else []

    def _match(self, submission: Submission) -> list[Row]:
        if rows := self._platform.group_rows(self._sheet, submission):
            return rows
        if not (members := self._members(submission)):
            return self._own_row(submission)
        found = {member: self._own_row(submission._replace(id=member)) for member in members}
        self._members_without_rows += [member for member in members if not found[member]]
        return [row for each in found.values() for row in each]

    def _own_row(self, submission: Submission) -> list[Row]:
        """A platform's id is looked for in that platform's column, and any other name in all id columns."""
        sheet, platform = self._sheet, self._platform
        own = platform is self._source and submission.label is not None
        columns, wanted = self._id_columns[: 1 if own else None], folded(submission.id)
        found = {row.line: row for at in columns for row in self._index[at].get(wanted, ())}
        if not found and wanted.isdecimal() and (short := wanted.lstrip("0")) != wanted:
            # A column in which some id still has its zeros did not lose them, and `7` is not `007` there.
            stripped = (at for at in columns if short in self._index[at] and not self._has_zeros(at))
            found = {row.line: row for at in stripped for row in self._index[at][short]}
            self._shortened += [submission.id] if found else []
        if len(found) > 1:
            lines = " and ".join(map(str, sorted(found)[:5]))
            message = f"the id {submission.id} of `{submission.name}` is on lines {lines} of `{sheet.path}`"
            raise UsageError(message, "keep one row for each student")
        for row in found.values():
            if own and platform.contradicts(sheet, row, submission):
                message = (
                    f"{sheet.path}:{row.line}: this row has the id of `{submission.name}`, but another name"
                )
                raise UsageError(message, "download the submissions and the export from the same assignment")
        return list(found.values())

    def _has_zeros(self, column: int) -> bool:
        return any(each.startswith("0") for each in self._index[column])

    def _require_one_submission_for_each_row(self, submissions: list[Submission]) -> None:
        path, owners = self._sheet.path, dict[int, str]()
        for name, rows in self._rows.items():
            for row in rows:
                if (other := owners.setdefault(row.line, name)) != name:
                    message = f"{path}:{row.line}: both `{other}` and `{name}` belong in this row"
                    raise UsageError(message, "remove the one that does not count from the submissions")
        if not owners:
            message = f"no submission has a row in `{path}`; the first one's id is {submissions[0].id}"
            if submissions[0].id.startswith("anon_"):
                raise UsageError(message, "an anonymous assignment has no ids until its grades are posted")
            help = f"use {self._platform.export}, from the same course; for groups, add --groups"
            raise UsageError(message, help)

    def _warn_of_export(self, points: float) -> None:
        sheet, title = self._sheet, self._sheet.titles[self._column]
        maximum = _number(self._platform.maximum(sheet, self._column))
        # A GitHub assignment that has no tests of its own is out of 0.
        if maximum and not math.isclose(maximum, points, abs_tol=0.005):
            self._warn(
                f"`{title}` is out of {maximum:g}, but the rubric is out of {points:g}; scores are not scaled"
            )
        self._list(
            "matched to an id that has lost its leading zeros, which the platform may refuse", self._shortened
        )
        lines = (str(row.line) for row in sheet.rows if any(map(_FORMULA.match, row.cells)))
        self._list(
            f"a spreadsheet may run a cell of `{sheet.path}` and its copy as a formula, on line", lines
        )

    def _list(self, heading: str, names: Iterable[str]) -> None:
        if listed := ", ".join(names):
            self._warn(f"{heading}: {listed}")

    def is_late(self, submission: Submission) -> bool:
        rows = self._rows[submission.name]
        return submission.late or any(self._platform.is_late(self._sheet, row) for row in rows)

    def _who(self, row: Row) -> str:
        name = " ".join(filter(None, map(row.cell, self._sheet.columns(*self._platform.name_titles))))
        return row.cell(self._id_columns[0]) + (f" ({name})" if name else "")

    def _decimal_mark(self) -> str:
        """That of the column, or else of other scores. Where commas are decimal marks, CSV has semicolons."""
        sheet = self._sheet
        own = [self._platform.maximum(sheet, self._column), *(row.cell(self._column) for row in sheet.rows)]
        marks = [match[1] for cell in own if (match := _NUMBER.fullmatch(cell)) and match[1]]
        others = (m[1] for row in sheet.rows for cell in row.cells if (m := _TWO_DECIMALS.fullmatch(cell)))
        return marks[0] if marks else next(others, "," if sheet.separator == ";" else ".")

    def filled(self, grades: dict[str, Grade]) -> bytes:
        """The export with each complete score in it. Warnings list the rest."""
        mark, column = self._decimal_mark(), self._column
        cells, unfinished, unread, excused, replaced = [], [], [], [], []
        for name, rows in self._rows.items():
            if rows and not scoring.is_complete(grades[name]):
                unfinished.append(name)
                continue
            if rows and name in self._without_upload and not grades[name]["score"]:
                unread.append(name)
                continue
            for row in rows:
                score, before = grades[name]["score"], row.cell(column)
                if self._platform.is_excused(before):
                    excused.append(self._who(row))
                elif _number(before) != score:
                    cells.append((row, f"{score:.10g}".replace(".", mark)))
                    replaced += [f"{self._who(row)} had {before}"] if _is_mark(before) else []
        matched = {row.line for rows in self._rows.values() for row in rows}
        students = (row for row in self._sheet.rows if self._own_id(row.cell(self._id_columns[0])))
        absent = (self._who(row) for row in students if row.line not in matched)
        self._list("no submission, so left as they were in the gradebook", absent)
        self._list("not fully graded, so left as they were in the gradebook", unfinished)
        self._list("no file to grade, so left as they were in the gradebook", unread)
        self._list("excused, so left as they were in the gradebook", excused)
        self._list("no row in the gradebook", (name for name, rows in self._rows.items() if not rows))
        self._list("scores that are replaced in the gradebook", replaced)
        return self._sheet.with_cells(column, cells)
