"""Reads the `KEY=VALUE` pairs by which the command line selects variants and cases."""

import re
from collections.abc import Mapping


def pairs(text: str) -> dict[str, str]:
    return {key: value.strip() for key, value in re.findall(r"(\w+)\s*=(.*?)(?=,\s*\w+\s*=|$)", text)}


def split_variant(selector: str) -> tuple[str, dict[str, str]]:
    """`tiled[TILE=32]` gives the kernel's name, and the values in the brackets."""
    base, _, rest = selector.partition("[")
    return base, pairs(rest.removesuffix("]"))


def holds(wanted: Mapping[str, str], values: Mapping[str, str | None]) -> bool:
    """Numbers are compared by value, so `2` matches `2.0`."""

    def meaning(text: str | None) -> object:
        return float(text) if text and re.fullmatch(r"-?\d{1,15}(\.\d*)?(e[-+]?\d+)?", text) else text

    return all(meaning(values.get(key)) == meaning(value) for key, value in wanted.items())
