"""The kinds of value that options take. Each function converts an argument, or says what it should be."""

import argparse
import math
import re
import shlex
from collections.abc import Callable
from typing import NoReturn

from ..errors import UsageError
from ..model.plan import Value
from ..model.request import Budget, random_seed

_DOCUMENTS = (".html", ".csv", ".md")
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_OWN_SBATCH_OPTIONS = (
    "array|chdir|error|export|gpus.*|gres|job-name|nodes|ntasks|output|partition|requeue|test-only|wait|wrap"
)


def flag_of(name: str) -> str:
    """The long option whose value argparse stores under this name."""
    return f"--{name.replace('_', '-')}"


def _refuse(text: str, wanted: str) -> NoReturn:
    raise argparse.ArgumentTypeError(f"`{text}` is not {wanted}")


def whole(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) < 1 << 63):
            _refuse(text, f"a whole number of at least {least}")
        return int(text)

    return number


def seed(text: str) -> int:
    return random_seed() if text == "random" else whole(0)(text)


def seconds(text: str) -> float:
    if not (re.fullmatch(r"\d{1,9}(\.\d*)?|\.\d+", text) and float(text)):
        _refuse(text, "a number of seconds above 0")
    return float(text)


def duration(text: str) -> int:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,5})([smhd]?)", text)):
        _refuse(text, "a time such as `90s`, `30m`, `12h` or `7d`")
    return int(found[1]) * _SECONDS_IN[found[2]]


def budget(text: str) -> Budget:
    try:
        return Budget.parse(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def port(text: str) -> int:
    return number if (number := whole(0)(text)) <= 65535 else _refuse(text, "a port")


def sbatch_option(text: str) -> str:
    if not (found := re.fullmatch(r"--([a-z][a-z-]*)(=.+)?", text)):
        _refuse(text, "a long option of sbatch; write, say, --sbatch=--qos=high")
    if re.fullmatch(_OWN_SBATCH_OPTIONS, found[1]):
        raise argparse.ArgumentTypeError(f"vfunc decides `--{found[1]}` itself")
    return text


def size(text: str) -> int:
    """Bytes. `KB` and `KiB` are both 1,024."""
    found = re.fullmatch(r"(\d{1,19}(?:\.\d+)?) ?(?:([KMGTP])i?)?B?", text, re.I)
    count = found and int(float(found[1]) * 1024 ** " KMGTP".index((found[2] or " ").upper()))
    return count or _refuse(text, "a size such as `512MiB`")


def percentage(text: str) -> float:
    if not re.fullmatch(r"(\d{1,6}(\.\d*)?|\.\d+) ?%", text):
        _refuse(text, "a percentage such as `3%`")
    return float(text[:-1]) / 100


def listings(text: str) -> list[str]:
    if not set(kinds := text.lower().split(",")) <= {"ptx", "sass"}:
        _refuse(text, "`ptx`, `sass` or `ptx,sass`")
    return kinds


def document(text: str) -> str:
    if not text.lower().endswith(_DOCUMENTS):
        _refuse(text, f"a file that ends in {', '.join(_DOCUMENTS)}")
    return text


def words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        _refuse(text, "a list of words with its quotes closed")


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.A)):
        _refuse(text, "NAME=VALUE")
    return name, value


def param(text: str) -> tuple[str, Value]:
    """The value is a number or a boolean if it looks like one. In quotes it is always text."""
    name, value = pair(text)
    if value.lower() in ("true", "false"):
        return name, value.lower() == "true"
    for kind in (int, float):
        try:
            if math.isfinite(number := kind(value)):
                return name, number
        except (ValueError, OverflowError):
            continue
    return name, value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
