"""The tables of `vfunc.tuned.toml`, and its text."""

import re
from collections.abc import Mapping
from typing import Annotated, cast

import tomli_w
from pydantic import AfterValidator, Field

from ..errors import ManifestError
from ..model.winners import FILE, FORMAT, Winner
from . import Problem
from . import fields as f
from .load import Document
from .model import Table

_HEADER = "# Written by `vfunc tune`; commit it. To forget a winner, delete its table.\n"
_CONFLICT = re.compile(r"^(?:<{7}|={7}|>{7})(?= |$)", re.M)
_REPAIR = "mend it, restore it from git, or delete it and tune again"


class _Winner(Table):
    target: str
    kernel: str
    gpu: Annotated[str, Field(min_length=1), AfterValidator(lambda name: name.replace("\u00a0", " "))]
    case: dict[str, f.Plain]
    params: dict[str, f.Plain]
    time_us: float | None = Field(None, ge=0, allow_inf_nan=False)
    code: str | None = None


class _Tuned(Table):
    format: int = Field(ge=1, le=FORMAT)
    winners: list[_Winner] = Field([])


def same_place(one: Winner, other: Winner) -> bool:
    """Whether both are for one target, kernel, GPU model and case."""
    return all(one.get(key) == other.get(key) for key in ("target", "kernel", "gpu", "case"))


def parse(data: bytes, label: str) -> list[Winner]:
    """Raises a `ManifestError` at the first mistake."""
    document = Document(data, label, FILE)
    if conflict := _CONFLICT.search(document.text):
        help = "keep one table for each target, kernel, GPU and case, and delete git's markers"
        raise document.error_at(conflict.span(), f"{FILE} has an unresolved merge conflict", help)
    try:
        tables = document.validated(_Tuned, {"winners": _Winner}).winners
    except ManifestError as error:
        error.help = error.help or _REPAIR
        raise
    winners = [cast(Winner, table.model_dump(exclude_none=True)) for table in tables]
    by_kernel: dict[tuple[str, str, str], list[Winner]] = {}
    for index, winner in enumerate(winners):
        others = by_kernel.setdefault((winner["target"], winner["kernel"], winner["gpu"]), [])
        if any(same_place(winner, other) for other in others):
            message = f"`{winner['kernel']}` has two winners for this GPU and case"
            raise document.error(Problem(("winners", index), message, "delete one of the two tables", True))
        others.append(winner)
    return winners


def _assignments(table: Mapping[str, object]) -> list[str]:
    """tomli-w would give each inner table a heading, and spread one winner over three."""
    return [
        f"{key} = {{ {', '.join(_assignments(value))} }}".replace("{  }", "{}")
        if isinstance(value, dict)
        else tomli_w.dumps({key: value}).strip()
        for key, value in table.items()
    ]


def text(winners: list[Winner]) -> str:
    """Sorted, so that the winners of different kernels and GPUs merge without a conflict."""
    tables = (
        "\n".join(["\n[[winners]]", *_assignments(_Winner(**winner).model_dump(exclude_none=True)), ""])
        for winner in sorted(winners, key=lambda each: (each["target"], each["kernel"], each["gpu"]))
    )
    return f"{_HEADER}format = {FORMAT}\n{''.join(tables)}"
