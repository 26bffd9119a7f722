"""The instructions of tensor cores that one warp executes together. See `mma.h`."""

import re

from .instruction import Handler, Instruction, cxx_bool
from .memory import SHARED, pointer

# The bits of an element of A or B, and the types that C and D may then have.
_INPUTS = {
    **{"f16": (16, ("f16", "f32")), "bf16": (16, ("f32",)), "tf32": (32, ("f32",)), "f64": (64, ("f64",))},
    **{"e4m3": (8, ("f16", "f32")), "e5m2": (8, ("f16", "f32"))},
    **{kind: (int(kind[1:]), ("s32",)) for kind in ("s8", "u8", "s4", "u4", "b1")},
}
_SHAPE = re.compile(r"m(8|16)n8k(\d+)")


def _multiply(instruction: Instruction) -> str:
    instruction.need("sync")
    instruction.need("aligned")
    shape = next(filter(None, map(_SHAPE.fullmatch, instruction.modifiers)), None)
    layouts = [instruction.need("row", "col") for _ in range(2)]
    d, a, b, c = (instruction.need(*_INPUTS, "f32", "s32") for _ in range(4))
    if not shape or layouts != ["row", "col"] or a not in _INPUTS or b not in _INPUTS:
        raise instruction.unsupported
    instruction.take(shape[0])
    rows, depth, (bits, sums) = int(shape[1]), int(shape[2]), _INPUTS[a]
    word, word_bits = ("u64", 64) if a == "f64" else ("u32", 32)
    # This leaves out m8n8k4 of f16, in which each quarter of a warp has a product of its own.
    if depth * bits < 4 * word_bits or _INPUTS[b] != (bits, sums) or c not in sums or d not in sums:
        raise instruction.unsupported
    mode = "saturate" if d == "s32" and instruction.take("satfinite") else "plain"
    if a == "b1":
        instruction.need("popc")
        mode = "differ" if instruction.need("and", "xor") == "xor" else "plain"

    sum_bits = {"f16": 16, "f64": 64}
    sizes = [rows * 8 * sum_bits.get(d, 32), rows * depth * bits, 8 * depth * bits]
    sizes.append(rows * 8 * sum_bits.get(c, 32))
    results, *sources = (
        instruction.elements(operand, size // 32 // word_bits)
        for operand, size in zip(instruction.operands(4), sizes, strict=True)
    )
    code = f"${word} d[{len(results)}]; "
    for name, operands, kind in zip("abc", sources, (a, b, c), strict=True):
        as_kind = kind if kind in ("f32", "f64") else word  # which matters to a literal such as 0.0
        values = ", ".join(f"$bits({instruction.read(each, as_kind)})" for each in operands)
        code += f"const ${word} {name}[] = {{{values}}}; "
    elements = ", ".join(f"$element::{kind}" for kind in (d, a, b, c))
    code += f"$mma<{rows}, {depth}, {elements}>(d, a, b, c, $Sum::{mode}); "
    return code + "".join(instruction.write(each, word, f"d[{at}]") for at, each in enumerate(results))


def _take_square(instruction: Instruction) -> None:
    for modifier in ("sync", "aligned", "m8n8", "b16"):
        instruction.need(modifier)


def _load_or_store(instruction: Instruction) -> str:
    _take_square(instruction)
    loads, count = instruction.name == "ldmatrix", int(instruction.need("x1", "x2", "x4")[1])
    first, second = instruction.operands(2)
    values, address = (first, second) if loads else (second, first)
    registers = instruction.elements(values, count)
    space = instruction.take(*SHARED)
    row = pointer(instruction, address, space)
    # The other lanes' addresses are not used, and need not be valid.
    row = f"::vfemu::lane() < {8 * count} ? {row if space else f'$require_shared({row})'} : nullptr"
    transposes = cxx_bool(instruction.take("trans"))
    call = f"$move_matrices<{count}, {transposes}, {cxx_bool(not loads)}>(words, {row});"
    if not loads:
        return f"$u32 words[] = {{{', '.join(instruction.read(each, 'b32') for each in registers)}}}; {call}"
    writes = "".join(instruction.write(each, "b32", f"words[{at}]") for at, each in enumerate(registers))
    return f"$u32 words[{count}]; {call} {writes}"


def _transpose(instruction: Instruction) -> str:
    _take_square(instruction)
    instruction.need("trans")
    return instruction.compute("b32", "$transpose_matrix(a)", "b32")


HANDLERS: dict[str, Handler] = {
    "mma": _multiply,
    "ldmatrix": _load_or_store,
    "stmatrix": _load_or_store,
    "movmatrix": _transpose,
}
