"""Parses and validates the bytes of `vfunc.toml`. A mistake is reported with its line and column."""

import codecs
import re
import tomllib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..errors import ManifestError, suggest
from . import MAX_BYTES, TOO_LARGE, Place, Problem, spans
from .fields import LIST_OF_TABLES, ONE_TABLE
from .model import TABLES, Hidden, Manifest, Table, Target

Model = TypeVar("Model", bound=Table)

_PATH_KEYS = {"source", "include", "preinclude", "dir", "data", "outputs", "kernels", "path"}
_PATH_KEYS |= {"reference", "check", "inputs", "interpreter", "submit"}
_EXPECTED = {
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "dict_type": "a table",
    "model_type": "a table",
}
_MODELS: dict[str, type[Table]] = {"": Manifest, **TABLES}
_LOOKALIKES = re.compile("[\u2018\u2019\u201c\u201d\u00a0]")


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _is_path(place: Place) -> bool:
    depth = 1 if place[:1] in (("project",), ("grading",)) else min(2, len(place) - 1)
    return len(place) > 1 and place[depth] in _PATH_KEYS


class Document:
    """The text of a manifest, of a file of hidden cases, or of the winners."""

    def __init__(self, data: bytes, label: str, kind: str = "the manifest") -> None:
        """In errors, `label` is the file's path, and `kind` is what a sentence calls it."""
        self.label, self._kind = label, kind
        if len(data) > MAX_BYTES:
            raise ManifestError(TOO_LARGE.replace("the manifest", kind), file=label)
        self.text = _decode(data)

    @cached_property
    def _spans(self) -> spans.Spans:
        return spans.scan(self.text)

    def manifest(self) -> Manifest:
        return self._valid(Manifest, self._tables())

    def hidden(self) -> tuple[Hidden, list[str]]:
        """The hidden cases, and the keys that were ignored: the file may be a whole second manifest."""
        tables = self._tables()
        unused = sorted(tables.keys() & Manifest.model_fields.keys() - Hidden.model_fields.keys())
        for name in unused:
            del tables[name]
        targets = tables.get("targets")
        for name, target in targets.items() if isinstance(targets, dict) else ():
            others = Target.model_fields.keys() - {"test", "bench"}
            for key in sorted(target.keys() & others) if isinstance(target, dict) else ():
                del target[key]
                unused.append(f"targets.{name}.{key}")
        return self._valid(Hidden, tables), unused

    def validated(self, model: type[Model], inner: Mapping[str, type[Table]]) -> Model:
        """For a file that is no manifest. `inner` has the models of its tables, by their headings."""
        return self._valid(model, self._tables(), {"": model, **inner})

    def _valid(
        self, model: type[Model], tables: dict[str, Any], models: Mapping[str, type[Table]] = _MODELS
    ) -> Model:
        try:
            return model.model_validate(tables)
        except ValidationError as invalid:
            problems = [_problem(error, models, self._kind) for error in invalid.errors()]
        # Report the likely cause: a newer format comes first, and a missing key last, as it may be misspelt.
        problems.sort(key=lambda p: (p.place != ("format",), " needs `" in p.message, self._span(p)))
        raise self.error(problems[0]) from None

    def _tables(self) -> dict[str, Any]:
        if (at := self._spans.too_deep) is not None:
            message = f"{self._kind} is nested more than {spans.MAX_DEPTH} deep, the limit"
            raise self.error_at((at, at + 1), message)
        try:
            return tomllib.loads(self._with_forward_slashes())
        except ValueError as error:  # a TOMLDecodeError, or a number with too many digits
            raise self._syntax_error(str(error)) from None

    def _syntax_error(self, message: str) -> ManifestError:
        message, at = message.removesuffix(" (at end of document)"), len(self.text.rstrip())
        if found := re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", message, re.S):
            message, line, column = found[1], int(found[2]), int(found[3])
            at = sum(len(text) + 1 for text in self.text.split("\n")[: line - 1]) + column - 1
        help = "text needs quotes around it" if message == "Invalid value" else ""
        if odd := _LOOKALIKES.match(self.text, at):
            help = f"U+{ord(odd[0]):04X} only looks like a plain quote or space; type it again"
        return self.error_at((at, at + 1), f"not valid TOML: {message[0].lower()}{message[1:]}", help)

    def _with_forward_slashes(self) -> str:
        """Turn the backslashes in paths into slashes. TOML would read a tab in `"kernels\\tiled.cu"`."""
        pieces, done = [], 0
        for place, (start, end) in self._spans.values.items():
            literal = self.text[start:end]
            if "\\" in literal and literal[0] in "\"'" and _is_path(place):
                fixed = re.sub(r"\\+(?![\"\n]|u[0-9A-Fa-f]{4})", "/", literal)
                pieces += [self.text[done:start], fixed.ljust(end - start)]  # padded, to keep the columns
                done = end
        return "".join(pieces) + self.text[done:]

    def _span(self, problem: Problem) -> spans.Span:
        keys, values, _ = self._spans
        first, second = (keys, values) if problem.at_key else (values, keys)
        place = problem.place
        while place and place not in first and place not in second:
            place = place[:-1]
        return first.get(place) or second.get(place) or (0, 1)

    def error(self, problem: Problem) -> ManifestError:
        return self.error_at(self._span(problem), problem.message, problem.help)

    def error_at(self, span: spans.Span, message: str, help: str = "") -> ManifestError:
        start = self.text.rfind("\n", 0, span[0]) + 1
        line = self.text[start:].partition("\n")[0]
        number, column = self.text.count("\n", 0, start) + 1, span[0] - start + 1
        width = max(1, min(span[1] - span[0], len(line) - column + 1))
        return ManifestError(message, help, self.label, number, column, width, line)


def _unknown_key(place: Place, table: str, name: str, models: Mapping[str, type[Table]]) -> Problem:
    known = (models.get(table) or models[str(place[0])]).model_fields
    owners = [f"[{title}]" for title, model in models.items() if title and name in model.model_fields]
    help = suggest(name, known)
    # Targets have `kernels` and rubric items have `kernel`. Mixing them up is a typo, not a misplaced key.
    typo = help.startswith("did") and "grading" in "".join([table, *owners])
    if owners and not typo:
        help = f"it belongs under {' or '.join(owners)}"
    return Problem(place, f"unknown key `{name}`" + (f" in [{table}]" if table else ""), help, at_key=True)


def _problem(error: ErrorDetails, models: Mapping[str, type[Table]], file: str) -> Problem:
    """One of pydantic's errors, in the manifest's terms."""
    place: Place = tuple(part for part in error["loc"] if part not in ("[key]", ONE_TABLE, LIST_OF_TABLES))
    kind, name = error["type"], next(part for part in reversed(place) if isinstance(part, str))
    table = ".".join(part for part in place[:-1] if isinstance(part, str))
    if kind == "extra_forbidden":
        return _unknown_key(place, table, name, models)
    if kind == "missing":
        return Problem(place[:-1], f"{f'[{table}]' if table else file} needs `{name}`", at_key=True)
    if kind == "value_error":
        message, _, help = str(error["ctx"]["error"]).partition("; ")
        return Problem(place, message, help, at_key="[key]" in error["loc"])
    if place == ("format",) and kind == "less_than_equal":
        files = "manifests" if file == "the manifest" else file
        return Problem(place, f"this vfunc reads {files} up to format {error['ctx']['le']}", "upgrade vfunc")
    if kind == "list_type" and (heading := ".".join(map(str, place))) in models:
        return Problem(place, f"`{name}` must be a list of tables", f"head each with [[{heading}]]", True)
    if kind == "dict_type" and LIST_OF_TABLES in error["loc"]:
        return Problem(place, f"`{name}` must be a table, or a list of tables")
    if kind == "model_type" and len(place) == 2 and isinstance(place[1], str):
        return Problem(place, f"`{name}` must be a table", f"its keys go under [{place[0]}.NAME]", True)
    if kind in _EXPECTED:
        return Problem(place, f"`{name}` must be {_EXPECTED[kind]}")
    return Problem(place, re.sub("^(Input|String) should", f"`{name}` must", error["msg"]).replace("'", '"'))
