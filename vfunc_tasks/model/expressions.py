"""Evaluates manifest expressions, which arrive as plain trees: `["op", operand, ...]`.

There is no attribute access and no loop, and every value is bounded, so evaluating one is safe and quick.
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

Tree = list[Any]

MAX_BITS = 128
MAX_TEXT = 4096


class ExpressionError(ValueError):
    pass


class UnknownName(ExpressionError):
    def __init__(self, name: str) -> None:
        super().__init__(f"unknown name `{name}`")
        self.name = name


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*values: Any) -> Any:
        for value in values:
            if isinstance(value, str | list):  # torch's symbolic sizes count as numbers
                raise ExpressionError(f"{value!r} is not a number")
        return function(*values)

    return checked


def _power(base: float, exponent: float) -> Any:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > MAX_BITS:
        raise ExpressionError(f"{base} ** {exponent} is larger than 2 ** {MAX_BITS}, the limit")
    return base**exponent


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: choose(values[0] if len(values) == 1 else values)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil_div": _numeric(lambda a, b: -(-a // b)),
    "round_up": _numeric(lambda a, b: -(-a // b) * b),
    "next_pow2": _numeric(lambda a: 1 << max(0, math.ceil(a) - 1).bit_length()),
    "min": _extreme(min),
    "max": _extreme(max),
    "abs": abs,
    "int": int,
    "float": float,
    "round": _numeric(lambda a: round(a)),
    "ceil": math.ceil,
    "floor": math.floor,
    "sqrt": math.sqrt,
    "log2": math.log2,
}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": _numeric(operator.add),
    "-": _numeric(operator.sub),
    "*": _numeric(operator.mul),
    "/": _numeric(operator.truediv),
    "//": _numeric(operator.floordiv),
    "%": _numeric(operator.mod),
    "**": _numeric(_power),
    "neg": _numeric(operator.neg),
    "not": operator.not_,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
    "in": lambda a, b: a in b,
    "notin": lambda a, b: a not in b,
    "list": lambda *values: list(values),
    "item": operator.getitem,
    "join": lambda *values: "".join(map(as_text, values)),
    **FUNCTIONS,
}


def as_text(value: object) -> str:
    """The value as C++ and command lines spell it, with booleans in lower case."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def evaluate(tree: Tree, values: Mapping[str, Any]) -> Any:
    op, *operands = tree
    if op == "const":
        return operands[0]
    if op == "name":
        if operands[0] not in values:
            raise UnknownName(operands[0])
        return values[operands[0]]
    if op in ("and", "or"):
        left = evaluate(operands[0], values)
        return evaluate(operands[1], values) if bool(left) == (op == "and") else left
    if op == "if":
        return evaluate(operands[1 if evaluate(operands[0], values) else 2], values)
    arguments = [evaluate(operand, values) for operand in operands]
    try:
        result = _OPERATORS[op](*arguments)
    except ExpressionError:
        raise
    except ZeroDivisionError:
        raise ExpressionError("division by zero") from None
    except (TypeError, ValueError, OverflowError, LookupError):
        raise ExpressionError(f"`{op}` cannot take {', '.join(map(repr, arguments)) or 'nothing'}") from None
    if isinstance(result, complex) or (isinstance(result, int | float) and not abs(result) <= 2**MAX_BITS):
        raise ExpressionError(f"a value is not a real number up to 2 ** {MAX_BITS}, the limit")
    if isinstance(result, str) and len(result) > MAX_TEXT:
        raise ExpressionError(f"a text is longer than {MAX_TEXT} characters, the limit")
    return result


def names_in(tree: Tree) -> set[str]:
    if tree[0] == "name":
        return {tree[1]}
    return set() if tree[0] == "const" else set().union(*map(names_in, tree[1:]))


def count(value: object, least: int = 0) -> int:
    """The value as a size. Raises unless it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= least or value % 1:
        hint = "; to divide, use `//` or `ceil_div`" if isinstance(value, float) and value % 1 else ""
        hint = "; a case's value is computed only inside `{{ }}`" if isinstance(value, str) else hint
        raise ExpressionError(f"{value!r} is not a whole number of at least {least}{hint}")
    return int(value)
