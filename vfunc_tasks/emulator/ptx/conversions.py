"""`cvt`. See `numbers.h`."""

from .arithmetic import ROUNDINGS, float_options
from .instruction import INTEGERS, WIDTHS, Handler, Instruction, cxx_type

_SCALARS = ("f16", "bf16", "tf32", "f32", "f64")
_PAIRS = ("f16x2", "bf16x2", "e4m3x2", "e5m2x2")


def _convert(instruction: Instruction) -> str:
    result, source = (instruction.need(*INTEGERS, *_SCALARS, *_PAIRS) for _ in range(2))
    if result in INTEGERS and source in INTEGERS:
        value = f"$clamp<{cxx_type(result)}>(a)" if instruction.take("sat") else "a"
        return instruction.compute(result, value, source)
    to_whole = instruction.take(*(f"{name}i" for name in ROUNDINGS))
    rounding = instruction.take("rna") or ROUNDINGS[to_whole[:2] or instruction.take(*ROUNDINGS) or "rn"]
    options = float_options(instruction, rounding)
    if result in _PAIRS and not to_whole:
        return _convert_pair(instruction, result, source, options)
    if result in _PAIRS or source in _PAIRS:
        raise instruction.unsupported
    if result in INTEGERS:
        value = f"$to_integer<{cxx_type(result)}, $format::{source}>({options}, a)"
    elif source in INTEGERS:
        value = f"$from_integer<$format::{result}>({options}, a)"
    elif to_whole:
        value = f"$to_whole<$format::{result}, $format::{source}>({options}, a)"
    else:
        value = f"$convert<$format::{result}, $format::{source}>({options}, a)"
    return instruction.compute(result, value, source)


def _convert_pair(instruction: Instruction, result: str, source: str, options: str) -> str:
    """Of two sources, the first becomes the upper half."""
    if source in _PAIRS:
        upper, lower, sources = f"a >> {WIDTHS[source] // 2}", "a", [source]
    elif source == "f32":
        upper, lower, sources = "a", "b", [source, source]
    else:
        raise instruction.unsupported
    convert = f"$convert<$format::{result.removesuffix('x2')}, $format::{source.removesuffix('x2')}>"
    value = f"$u32({convert}({options}, {upper})) << {WIDTHS[result] // 2} | {convert}({options}, {lower})"
    return instruction.compute(result, value, *sources)


HANDLERS: dict[str, Handler] = {"cvt": _convert}
