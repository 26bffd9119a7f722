"""One PTX instruction, and the C++ that reads and writes its operands.

A register is an unsigned integer of its width. Each instruction reinterprets it as the type that it names.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

INTEGERS = tuple(f"{kind}{bits}" for kind in "usb" for bits in (8, 16, 32, 64))
HALVES = ("f16", "bf16", "f16x2", "bf16x2")
WIDTHS = {kind: int(kind[1:]) for kind in (*INTEGERS, "b128", "f16", "f32", "f64")}
WIDTHS |= {"pred": 1, "bf16": 16, "f16x2": 32, "bf16x2": 32, "tf32": 32, "e4m3x2": 16, "e5m2x2": 16}

_SPECIAL_REGISTERS = {
    **{
        f"%{name}.{axis}": f"::{variable}.{axis}"
        for name, variable in (
            ("tid", "threadIdx"),
            ("ntid", "blockDim"),
            ("ctaid", "blockIdx"),
            ("nctaid", "gridDim"),
        )
        for axis in "xyz"
    },
    "%laneid": "::vfemu::lane()",
    "%warpid": "(::vfemu::thread_rank() / 32)",
    "%nwarpid": "64",
    "%lanemask_eq": "(1u << ::vfemu::lane())",
    "%lanemask_lt": "((1u << ::vfemu::lane()) - 1)",
    "%lanemask_le": "((2u << ::vfemu::lane()) - 1)",
    "%lanemask_ge": "(~0u << ::vfemu::lane())",
    "%lanemask_gt": "(~1u << ::vfemu::lane())",
    "%smid": "$processor()",
    "%nsmid": "$processors()",
    "%dynamic_smem_size": "$dynamic_shared_bytes()",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), "$now()"),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi"), "($now() >> 32)"),
    "WARP_SZ": "32",
}
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0[bB][01]+|\d+)U?")
_FLOAT_BITS = re.compile(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}")
_DECIMAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|[^,])+")
_TERM = re.compile(r"[\w$%.]+|<<|>>|\S")
_OPERATORS = frozenset(("+", "-", "*", "/", "<<", ">>", "&", "|", "^", "~", "(", ")"))


class UnsupportedError(Exception):
    """The argument names what is not emulated."""


class Register(NamedTuple):
    name: str  # in C++
    bits: int


def cxx_type(kind: str) -> str:
    """Types that C++ lacks, such as f16x2, are kept as their bits."""
    return f"${kind}" if kind[0] == "s" or kind in ("f32", "f64") else f"$u{WIDTHS[kind]}"


def cxx_bool(value: object) -> str:
    return "true" if value else "false"


class Instruction:
    """A handler takes the modifiers that it understands. If any is left, the instruction is refused."""

    def __init__(self, opcode: str, operands: str, registers: Mapping[str, Register]) -> None:
        self._opcode, self._registers = opcode, registers
        self._operands = [each.strip() for each in _OPERAND.findall(operands.strip())]
        self.name, *self.modifiers = opcode.split(".")

    @property
    def unsupported(self) -> UnsupportedError:
        return UnsupportedError(f"inline PTX `{self._opcode}`")

    def take(self, *choices: str) -> str:
        """Remove and return the first modifier that is one of these. Empty if there is none."""
        found = next((each for each in self.modifiers if each in choices), "")
        if found:
            self.modifiers.remove(found)
        return found

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise self.unsupported

    def operands(self, fewest: int, most: int = 0) -> list[str]:
        if not fewest <= len(self._operands) <= max(fewest, most):
            raise self.unsupported
        return self._operands

    def elements(self, operand: str, count: int = 0) -> list[str]:
        """The members of `{a, b}`, or a lone operand. There must be `count`, if that is given."""
        found = [each.strip() for each in operand.strip("{}").split(",")]
        if count and len(found) != count:
            raise self.unsupported
        return found

    def width(self, operand: str) -> int:
        """Of a register; 0 for anything else."""
        return self._registers[operand].bits if operand in self._registers else 0

    def read(self, operand: str, kind: str) -> str:
        target = cxx_type(kind)
        if operand.startswith("!"):
            return f"!{self.read(operand[1:].strip(), 'pred')}"
        if operand in self._registers:
            return f"$as<{target}>({self._registers[operand].name})"
        if _FLOAT_BITS.fullmatch(operand):
            own = "32" if operand[1] in "fF" else "64"
            bits = f"$u{own}(0x{operand[2:]})"
            return f"{target}($as<$f{own}>({bits}))" if kind in ("f32", "f64") else f"{target}({bits})"
        if _DECIMAL.fullmatch(operand) and kind in ("f32", "f64"):
            return f"{target}({operand})"
        if kind in HALVES:
            raise self.unsupported
        return f"{target}({self.integer(operand)})"

    def integer(self, expression: str) -> str:
        """Integer arithmetic on literals and registers, as in an address."""
        terms = []
        for term in _TERM.findall(expression):
            if term in self._registers:
                terms.append(f"$s64({self._registers[term].name})")
            elif term in _SPECIAL_REGISTERS:
                terms.append(_SPECIAL_REGISTERS[term])
            elif literal := _INTEGER.fullmatch(term):
                terms.append(f"$s64({literal[1]}ull)")
            elif term in _OPERATORS:
                terms.append(term)
            else:
                raise UnsupportedError(f"`{term}` in inline PTX `{self._opcode}`")
        if not terms:
            raise self.unsupported
        return " ".join(terms)

    def write(self, operand: str, kind: str, value: str) -> str:
        """A signed value that is narrower than its register is extended with its sign."""
        if operand == "_":
            return f"(void)({value});"
        if operand not in self._registers:
            raise UnsupportedError(f"`{operand}` in inline PTX `{self._opcode}`")
        return f"{self._registers[operand].name} = $bits({cxx_type(kind)}({value}));"

    def write_pair(self, operand: str, kind: str, value: str, predicate: str) -> str:
        """For a destination `d` or `d|p`."""
        first, _, second = operand.partition("|")
        return self.write(first.strip(), kind, value) + self.write(second.strip() or "_", "pred", predicate)

    def bind(self, operands: list[str], *kinds: str) -> str:
        """Declare the values of these operands as `a`, `b`, `c` and `d`."""
        sources = zip("abcd", operands, kinds, strict=False)
        return "".join(f"const auto {name} = {self.read(operand, kind)}; " for name, operand, kind in sources)

    def compute(self, kind: str, expression: str, *kinds: str) -> str:
        """The usual form: the first operand gets an `expression` of the others, which have `kinds`."""
        result, *sources = self.operands(1 + len(kinds))
        return self.bind(sources, *kinds) + self.write(result, kind, expression)


Handler = Callable[[Instruction], str]
