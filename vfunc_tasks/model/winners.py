"""Which variant of a tuned kernel is used. Every command, `load` and exported wheels choose by `choose`.

This file imports only the standard library, so that a wheel can hold a copy.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NotRequired, TypedDict, TypeVar

FILE, FORMAT = "vfunc.tuned.toml", 1

_Values = dict[str, bool | int | float | str]
_Variant = TypeVar("_Variant")


class Won(TypedDict):
    """Where a variant was the fastest."""

    gpu: str  # the model's name, as the driver gives it
    case: _Values


class Winner(Won):
    """One table of `vfunc.tuned.toml`."""

    target: str
    kernel: str
    params: _Values  # the swept defines and params, as the manifest writes them
    time_us: NotRequired[float]
    code: NotRequired[str]  # a digest of the sources and settings that were tuned


def _distance(one: Mapping[str, object], other: Mapping[str, object]) -> tuple[int, float]:
    """How many texts and booleans differ, such as a type; and then how far apart the sizes are, by ratio."""
    differing, ratios = 0, 0.0
    for mine, theirs in ((one[key], other[key]) for key in one if key in other):
        if isinstance(mine, int | float) and isinstance(theirs, int | float) and not isinstance(mine, bool):
            ratios += (math.asinh(mine) - math.asinh(theirs)) ** 2  # a logarithm that allows zero
        else:
            differing += mine != theirs
    return differing, ratios


def choose(
    winners: Iterable[tuple[Won, _Variant]],
    defaults: Iterable[_Variant],
    gpu: str | None,
    case: Mapping[str, object],
    holds: Callable[[_Variant], bool],
) -> _Variant | None:
    """The kernel's winner on this GPU model in the nearest case, or else the first of the `defaults`.

    Only a variant that `holds` is chosen: its `requires` must be true in this case. None if there is none.
    """
    here = [(won, variant) for won, variant in winners if won["gpu"] == gpu]
    here.sort(key=lambda pair: (_distance(case, pair[0]["case"]), pair[0]["case"] != case))
    for variants in ([variant for _, variant in here], defaults):
        for variant in variants:
            if holds(variant):
                return variant
    return None
