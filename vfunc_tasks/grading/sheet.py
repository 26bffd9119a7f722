"""A CSV file in which cells can be replaced while every other byte stays as it was."""

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..errors import UsageError
from .listing import cause, folded

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 16 << 20, 50_000, 5_000
_SEPARATORS = ",;\t"
_HEADER_WITHIN = 20  # rows, since a title or Excel's `sep=;` may come first
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SAVE_AS_CSV = "use the export as it was downloaded, or save it as CSV"


class Row(NamedTuple):
    line: int  # its first line, counting from 1
    last_line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"`{path}` cannot be read: {cause(error)}") from None
    if data.startswith(_WORKBOOKS):
        raise UsageError(f"`{path}` is a workbook or a zip, not CSV", _SAVE_AS_CSV)
    if len(data) > MAX_BYTES:
        raise UsageError(f"`{path}` is larger than {MAX_BYTES >> 20} MiB, the limit", "export fewer columns")
    return data


def _decoded(data: bytes) -> tuple[str, str]:
    """The text, with its BOM, and an encoding that gives the same bytes back, as Latin-1 does for any."""
    marked = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    for encoding in (marked.get(data[:2], "utf-8"), "cp1252"):
        with contextlib.suppress(UnicodeDecodeError):
            return data.decode(encoding), encoding
    return data.decode("latin-1"), "latin-1"


class Sheet:
    def __init__(self, path: str, is_header: Callable[[list[str]], bool]) -> None:
        """The header is the first row that `is_header` accepts in lower case, or else the first full one."""
        self.path = path
        text, self._encoding = _decoded(_read(path))
        if "\0" in text:
            raise UsageError(f"`{path}` is not text that vfunc can read", _SAVE_AS_CSV)
        self._bom = "\ufeff" if text.startswith("\ufeff") else ""
        self._lines = io.StringIO(text.removeprefix(self._bom), newline="").readlines()
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))  # a cell may hold a whole essay
        self.separator, header = self._find_header(is_header)
        self.titles = [cell.strip() for cell in header.cells]
        self.rows = self._rows_below(header)
        self._by_title: dict[str, list[int]] = {}
        for column, title in enumerate(self.titles):
            self._by_title.setdefault(folded(title), []).append(column)
        self._groups: dict[tuple[int, Callable[[str], str]], dict[str, list[Row]]] = {}

    def _parse(self, separator: str, start: int = 0, strict: bool = False) -> Iterator[Row]:
        reader = csv.reader(itertools.islice(self._lines, start, None), delimiter=separator, strict=strict)
        line = start + 1
        try:
            for cells in reader:
                yield Row(line, start + reader.line_num, cells)
                line = start + reader.line_num + 1
        except csv.Error:
            raise UsageError(f"{self.path}:{line}: a quotation mark is out of place", _SAVE_AS_CSV) from None

    def _find_header(self, is_header: Callable[[list[str]], bool]) -> tuple[str, Row]:
        def rank(candidate: tuple[str, Row]) -> tuple[bool, int, int]:
            titles = [folded(cell.strip()) for cell in candidate[1].cells]
            known, width = len(titles) > 1 and is_header(titles), sum(map(bool, titles))
            return (True, -candidate[1].line, width) if known else (False, width, -candidate[1].line)

        rows = [(s, row) for s in _SEPARATORS for row in itertools.islice(self._parse(s), _HEADER_WITHIN)]
        if any(len(row.cells) > MAX_COLUMNS for _, row in rows):
            raise UsageError(f"`{self.path}` has over {MAX_COLUMNS:,} columns, the limit")
        if not (rows := [(separator, row) for separator, row in rows if len(row.cells) > 1]):
            raise UsageError(
                f"`{self.path}` has no cells that commas, semicolons or tabs separate", _SAVE_AS_CSV
            )
        return max(rows, key=rank)

    def _rows_below(self, header: Row) -> list[Row]:
        rows = list(
            itertools.islice(self._parse(self.separator, header.last_line, strict=True), MAX_ROWS + 1)
        )
        if len(rows) > MAX_ROWS:
            raise UsageError(f"`{self.path}` has over {MAX_ROWS:,} rows, the limit")
        for row in rows:
            if any(cell.strip() for cell in row.cells[len(self.titles) :]):
                message = f"{self.path}:{row.line}: this row has more cells than the header"
                raise UsageError(message, "put quotation marks around a cell that contains the separator")
        return [row for row in rows if any(cell.strip() for cell in row.cells)]

    def is_certain(self, word: str) -> bool:
        """A code page is only guessed, and a spreadsheet saves a letter that the page lacks as `?`."""
        return not {"?", "\ufffd"} & set(word) and (word.isascii() or self._encoding.startswith("utf"))

    def columns(self, *titles: str) -> list[int]:
        """The columns that have these titles, which are given in lower case."""
        return [column for title in titles for column in self._by_title.get(title, ())]

    def grouped(self, column: int, key: Callable[[str], str]) -> dict[str, list[Row]]:
        """The rows by the key of their cell in this column. Those with an empty key are left out."""
        if (column, key) not in self._groups:
            groups = self._groups[column, key] = {}
            for row in self.rows:
                groups.setdefault(key(row.cell(column)), []).append(row)
            groups.pop("", None)
        return self._groups[column, key]

    def with_cells(self, column: int, cells: list[tuple[Row, str]]) -> bytes:
        """The file with these cells of one column replaced. Their text has no quotation marks."""
        lines = self._lines.copy()
        for row, text in cells:
            record = "".join(lines[row.line - 1 : row.last_line])
            blanks = [""] * (row.last_line - row.line)
            lines[row.line - 1 : row.last_line] = [self._replace(record, column, text), *blanks]
        return (self._bom + "".join(lines)).encode(self._encoding)

    def _replace(self, record: str, column: int, text: str) -> str:
        """The csv module does not say where a cell lies or how it was quoted, so the row is split again."""
        body, separator = record.rstrip("\r\n"), self.separator
        cells = re.findall(rf'("(?:[^"]|"")*+"|[^{separator}]*){separator}', body + separator)
        cells += [""] * (column + 1 - len(cells))
        cells[column] = f'"{text}"' if cells[column].startswith('"') or separator in text else text
        return separator.join(cells) + record[len(body) :]
