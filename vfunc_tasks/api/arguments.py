"""Checks the arguments of `Project`'s methods, and turns them into the parts of a request."""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Literal

from ..errors import UsageError
from ..model.expressions import as_text
from ..model.plan import Value
from ..model.request import RunOptions, Selection, random_seed

Selector = str | Iterable[str]
CaseSelector = str | Mapping[str, object] | Iterable[str | Mapping[str, object]]
Seed = int | Literal["random"]


def selectors(given: CaseSelector) -> list[str]:
    items = [given] if isinstance(given, str | Mapping) or not isinstance(given, Iterable) else given
    return [
        ",".join(f"{k}={as_text(v)}" for k, v in i.items()) if isinstance(i, Mapping) else str(i)
        for i in items
    ]


def whole(name: str, value: object, least: int) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"`{name}` must be a whole number of at least {least}, not {value!r}")
    return int(value)


def seed_of(given: Seed | None) -> int | None:
    return random_seed() if given == "random" else whole("seed", given, 0)


def selection(
    target: Selector,
    kernel: Selector,
    case: CaseSelector,
    sources: Mapping[str, str] | None,
    like: str | None,
    sample: int | None = None,
) -> Selection:
    if sources and not isinstance(sources, Mapping):
        raise UsageError(f"`sources` maps names to text, and is given {type(sources).__name__}")
    for name, text in (sources or {}).items():
        if not (isinstance(name, str) and isinstance(text, str)):
            raise UsageError(f"`sources` maps names to text, and {name!r} is given {type(text).__name__}")
    if like is not None and not (isinstance(like, str) and sources):
        raise UsageError("`like` is the name of one kernel, whose settings the `sources` take")
    chosen = selectors(target), selectors(kernel), selectors(case)
    return Selection(*chosen, whole("sample", sample, 1), dict(sources or {}) or None, like=like)


def _value(name: object, value: object) -> Value:
    """numpy's numbers are accepted too."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.A)):
        raise UsageError(f"{name!r} cannot be the name of a value in `params`")
    if isinstance(value, bool | str):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    raise UsageError(f"`{name}` in `params` must be one number, boolean or text, not {value!r}")


def run_options(
    params: Mapping[str, object] | None,
    seed: Seed = 0,
    timeout: float | None = None,
    timer: Literal["events"] | None = None,
    warm: bool = False,
) -> RunOptions:
    if timer not in (None, "events"):
        raise UsageError(f'`timer` must be "events" or None, not {timer!r}')
    if params is not None and not isinstance(params, Mapping):
        raise UsageError(f"`params` maps names to values, and is given {type(params).__name__}")
    if timeout is not None and not (isinstance(timeout, Real) and 0 < float(timeout) < math.inf):
        raise UsageError(f"`timeout` must be a number of seconds above 0, not {timeout!r}")
    values = {name: _value(name, value) for name, value in (params or {}).items()}
    return RunOptions(seed_of(seed) or 0, timeout and float(timeout), values, timer=timer, warm=warm)
