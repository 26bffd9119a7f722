"""Integer, bit and floating-point instructions, comparisons and moves. See `numbers.h` and `integers.h`."""

from .instruction import HALVES, INTEGERS, WIDTHS, Handler, Instruction, cxx_bool, cxx_type

_FLOATS = ("f32", "f64", *HALVES)
ROUNDINGS = {"rn": "rn", "rz": "rz", "rm": "rd", "rp": "ru"}  # PTX's names, and those of `vfemu::Round`

# The types of the result and the sources, where T is the instruction's own, and the result's expression.
_INTEGER_FORMS = {
    "div": ("T T T", "$divide(a, b)"),
    "rem": ("T T T", "$modulo(a, b)"),
    "abs": ("T T", "a < 0 ? -$u64(a) : $u64(a)"),
    "neg": ("T T", "-$u64(a)"),
    "min": ("T T T", "a < b ? a : b"),
    "max": ("T T T", "a > b ? a : b"),
    "sad": ("T T T T", "$u64(c) + (a < b ? $u64(b) - $u64(a) : $u64(a) - $u64(b))"),
    "and": ("T T T", "a & b"),
    "or": ("T T T", "a | b"),
    "xor": ("T T T", "a ^ b"),
    "not": ("T T", "~$u64(a)"),
    "cnot": ("T T", "!a"),
    "shl": ("T T u32", "b < 64 ? $u64(a) << b : 0"),
    "shr": ("T T u32", "$s128(a) >> (b < 64 ? b : 64)"),
    "popc": ("u32 T", "__builtin_popcountll(a)"),
    "clz": ("u32 T", "a ? __builtin_clzll(a) - (64 - 8 * sizeof a) : 8 * sizeof a"),
    "brev": ("T T", "::__brevll(a) >> (64 - 8 * sizeof a)"),
    "bfe": ("T T u32 u32", "$extract_field(a, b, c)"),
    "bfi": ("T T T u32 u32", "$insert_field(a, b, c, d)"),
    "fns": ("u32 u32 u32 s32", "$find_nth_set(a, b, c)"),
    "lop3": ("T T T T u32", "$look_up(a, b, c, d)"),
    "prmt": ("T T T T", "$permute(a, b, c)"),
}
# The number of sources, and the result's expression. Approximate instructions are computed precisely.
_FLOAT_FORMS = {
    "add": (2, "a + b"),
    "sub": (2, "a - b"),
    "mul": (2, "a * b"),
    "div": (2, "a / b"),
    "fma": (3, "::std::fma(a, b, c)"),
    "mad": (3, "::std::fma(a, b, c)"),
    "abs": (1, "::std::fabs(a)"),
    "neg": (1, "-a"),
    "min": (2, "::vfemu::smaller(a, b)"),
    "max": (2, "::vfemu::larger(a, b)"),
    "copysign": (2, "::std::copysign(b, a)"),
    "rcp": (1, "1 / a"),
    "sqrt": (1, "::std::sqrt(a)"),
    "rsqrt": (1, "1 / ::std::sqrt(double(a))"),
    "sin": (1, "::std::sin(a)"),
    "cos": (1, "::std::cos(a)"),
    "lg2": (1, "::std::log2(a)"),
    "ex2": (1, "::std::exp2(a)"),
    "tanh": (1, "::std::tanh(a)"),
}
_ORDERS = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS = {
    **{name: f"a {sign} b" for name, sign in _ORDERS.items()},
    **{f"{name}u": f"a {sign} b || a != a || b != b" for name, sign in _ORDERS.items()},
    **{"lo": "a < b", "ls": "a <= b", "hi": "a > b", "hs": "a >= b"},
    **{"ne": "a < b || a > b", "neu": "a != b", "num": "a == a && b == b", "nan": "a != a || b != b"},
}
# What `set` gives for true. It has every type of result, or a source's type could be taken for that.
_TRUE = {"u16": -1, "s16": -1, "u32": -1, "s32": -1, "f32": 1, "f16": 0x3C00, "bf16": 0x3F80}
_CLASSES = {
    "finite": "::std::isfinite(a)",
    "infinite": "::std::isinf(a)",
    "number": "a == a",
    "notanumber": "a != a",
    "normal": "::std::isnormal(a) || a == 0",
    "subnormal": "::std::isfinite(a) && !::std::isnormal(a) && a != 0",
}
_VIDEO = {
    "vadd": "a + b",
    "vsub": "a - b",
    "vabsdiff": "a < b ? b - a : a - b",
    "vmin": "a < b ? a : b",
    "vmax": "a > b ? a : b",
}


def float_options(instruction: Instruction, rounding: str) -> str:
    """Take the modifiers that say how a result is rounded and clamped, as a `vfemu::ptx::Options`."""
    flags = ", ".join(cxx_bool(instruction.take(name)) for name in ("ftz", "sat", "relu", "satfinite"))
    return f"$Options{{::vfemu::Round::{rounding}, {flags}}}"


def _arithmetic(instruction: Instruction) -> str:
    name = instruction.name
    if name in _FLOAT_FORMS and (kind := instruction.take(*_FLOATS)):
        return _float(instruction, kind)
    if name in ("and", "or", "xor", "not") and instruction.take("pred"):
        if name == "not":
            return instruction.compute("pred", "!a", "pred")
        return instruction.compute("pred", _INTEGER_FORMS[name][1], "pred", "pred")
    kind = instruction.need(*INTEGERS)
    if name in ("add", "addc", "sub", "subc"):
        return _sum(instruction, kind, "a", "b", [kind, kind])
    if name in ("mul", "mul24", "mad", "mad24", "madc"):
        return _product(instruction, kind)
    if name not in _INTEGER_FORMS:
        raise instruction.unsupported
    kinds, expression = _INTEGER_FORMS[name]
    result, *sources = kinds.replace("T", kind).split()
    return instruction.compute(result, expression, *sources)


def _float(instruction: Instruction, kind: str) -> str:
    count, expression = _FLOAT_FORMS[instruction.name]
    instruction.take("approx", "full")
    if instruction.name in ("min", "max") and instruction.take("NaN"):
        expression = f"a != a || b != b ? a + b : {expression}"
    options = float_options(instruction, ROUNDINGS[instruction.take(*ROUNDINGS) or "rn"])
    names = "abc"[:count]
    operation = f"[]({', '.join(f'auto {name}' for name in names)}) {{ return {expression}; }}"
    call = f"$calculate<$format::{kind}>({options}, {operation}, {', '.join(names)})"
    return instruction.compute(kind, call, *[kind] * count)


def _sum(instruction: Instruction, kind: str, left: str, right: str, sources: list[str]) -> str:
    subtracts = instruction.name.startswith("sub")
    if kind == "s32" and instruction.take("sat"):
        total = f"$clamp<$s32>($s128({left}) {'-' if subtracts else '+'} {right})"
    else:
        flags = ", ".join(map(cxx_bool, (subtracts, instruction.name.endswith("c"), instruction.take("cc"))))
        total = f"$add<$u{WIDTHS[kind]}, {flags}>({left}, {right})"
    return instruction.compute(kind, total, *sources)


def _product(instruction: Instruction, kind: str) -> str:
    bits, part = WIDTHS[kind], instruction.need("lo", "hi", "wide")
    product, shift = "$u128(a) * $u128(b)", bits
    if instruction.name.endswith("24"):
        product, shift = "$u128($extract_field(a, 0, 24)) * $u128($extract_field(b, 0, 24))", 16
    result = f"{kind[0]}{2 * bits}" if part == "wide" else kind
    if result not in INTEGERS:
        raise instruction.unsupported
    value = f"{cxx_type(result)}({product} >> {shift if part == 'hi' else 0})"
    if instruction.name.startswith("mul"):
        return instruction.compute(result, value, kind, kind)
    return _sum(instruction, result, value, "c", [kind, kind, result])


def _find_highest(instruction: Instruction) -> str:
    expression = f"$find_highest(a, {cxx_bool(instruction.take('shiftamt'))})"
    return instruction.compute("u32", expression, instruction.need(*INTEGERS))


def _bit_count(instruction: Instruction, name: str) -> str:
    return (
        f"({name} < 32 ? {name} : 32)" if instruction.need("clamp", "wrap") == "clamp" else f"({name} & 31)"
    )


def _funnel_shift(instruction: Instruction) -> str:
    kind, count = instruction.need("b32"), _bit_count(instruction, "c")
    shift = f"<< {count} >> 32" if instruction.need("l", "r") == "l" else f">> {count}"
    return instruction.compute(kind, f"($u64(b) << 32 | a) {shift}", kind, kind, kind)


def _bit_mask(instruction: Instruction) -> str:
    kind, limit = instruction.need("b32"), 31 if instruction.need("clamp", "wrap") == "wrap" else ~0
    start, length = (f"(({name} & {limit}) < 32 ? {name} & {limit} : 32)" for name in "ab")
    return instruction.compute(kind, f"(($u64(1) << {length}) - 1) << {start}", kind, kind)


def _extend(instruction: Instruction) -> str:
    kind = instruction.need("u32", "s32")
    return instruction.compute(kind, f"$extract_field(a, 0, {_bit_count(instruction, 'b')})", kind, "u32")


def _dot_product(instruction: Instruction) -> str:
    left, right = instruction.need("u32", "s32"), instruction.need("u32", "s32")
    count = int(instruction.name[2])
    shift = 16 if count == 2 and instruction.need("lo", "hi") == "hi" else 0
    return instruction.compute("u32", f"$dot<{count}>(a, b >> {shift}) + c", left, right, "u32")


def _video(instruction: Instruction) -> str:
    """Only the forms that use every byte or half of each operand in its own place."""
    result, left, right = (instruction.need("u32", "s32") for _ in range(3))
    operation = f"[]($s64 a, $s64 b) {{ return {_VIDEO[instruction.name[:-1]]}; }}"
    mode = instruction.take("sat", "add") or "wrap"
    call = f"$each_part<{cxx_type(result)}, {instruction.name[-1]}>($Parts::{mode}, {operation}, a, b, c)"
    return instruction.compute("u32", call, left, right, "u32")


def _compare(instruction: Instruction) -> str:
    test, combine = _COMPARISONS[instruction.need(*_COMPARISONS)], instruction.take("and", "or", "xor")
    result = instruction.need(*_TRUE) if instruction.name == "set" else "pred"
    kind = instruction.need(*INTEGERS, "f32", "f64", "f16", "bf16")
    target, *sources = instruction.operands(4 if combine else 3)
    values = "a, b"
    if kind in _FLOATS:
        flushes = cxx_bool(instruction.take("ftz"))
        values = ", ".join(f"$value_of<$format::{kind}>({name}, {flushes})" for name in "ab")
    code = instruction.bind(sources, kind, kind, "pred")
    code += f"const bool holds = [](auto a, auto b) {{ return {test}; }}({values}); "
    rest = {"and": " & c", "or": " | c", "xor": " ^ c", "": ""}[combine]
    if result == "pred":
        return code + instruction.write_pair(target, "pred", f"holds{rest}", f"(!holds){rest}")
    return code + instruction.write(target, result, f"(holds{rest}) ? {_TRUE[result]} : 0")


def _select(instruction: Instruction) -> str:
    kind = instruction.need(*INTEGERS, "f32", "f64")
    if instruction.name == "selp":
        return instruction.compute(kind, "c ? a : b", kind, kind, "pred")
    return instruction.compute(kind, "c >= 0 ? a : b", kind, kind, instruction.need("s32", "f32"))


def _classify(instruction: Instruction) -> str:
    return instruction.compute("pred", _CLASSES[instruction.need(*_CLASSES)], instruction.need("f32", "f64"))


def _move(instruction: Instruction) -> str:
    """`mov` also packs a vector into a register, and unpacks one."""
    kind = instruction.need(*INTEGERS, "b128", "f32", "f64", "pred")
    targets, sources = map(instruction.elements, instruction.operands(2))
    bits = WIDTHS[kind] // max(len(targets), len(sources))
    if len(targets) == len(sources) == 1:
        return instruction.write(targets[0], kind, instruction.read(sources[0], kind))
    if min(len(targets), len(sources)) > 1 or f"b{bits}" not in INTEGERS:
        raise instruction.unsupported
    if len(sources) > 1:
        parts = [f"$u{WIDTHS[kind]}({instruction.read(each, f'b{bits}')})" for each in sources]
        packed = " | ".join(f"{part} << {bits * at}" for at, part in enumerate(parts))
        return instruction.write(targets[0], f"b{WIDTHS[kind]}", packed)
    writes = (instruction.write(each, f"b{bits}", f"a >> {bits * at}") for at, each in enumerate(targets))
    return instruction.bind(sources, f"b{WIDTHS[kind]}") + "".join(writes)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys((*_INTEGER_FORMS, *_FLOAT_FORMS, "addc", "subc", "madc", "mul24", "mad24"), _arithmetic),
    **{f"{name}{count}": _video for name in _VIDEO for count in (2, 4)},
    "bfind": _find_highest,
    "shf": _funnel_shift,
    "bmsk": _bit_mask,
    "szext": _extend,
    "dp2a": _dot_product,
    "dp4a": _dot_product,
    "set": _compare,
    "setp": _compare,
    "selp": _select,
    "slct": _select,
    "testp": _classify,
    "mov": _move,
}
