"""Loads, stores, atomics, fences, addresses, asynchronous copies and their barriers."""

from .instruction import HALVES, INTEGERS, WIDTHS, Handler, Instruction, cxx_bool, cxx_type

SHARED = ("shared", "shared::cta")
# With no clusters, a cluster is one block.
_SPACES = ("global", *SHARED, "shared::cluster")
_SCOPES = ("cta", "cluster", "gpu", "sys")
_ORDERS = ("relaxed", "acquire", "release", "acq_rel")
_HINTS = (
    *("nc", "weak", "ca", "cs", "lu", "wb", "wt", "cg", "cv", "L2::64B", "L2::128B", "L2::256B"),
    *(f"L{level}::evict_{how}" for level in "12" for how in ("normal", "unchanged", "first", "last")),
    "L1::no_allocate",
)
_UPDATES = {
    "add": "$u64(old) + $u64(a)",
    "and": "old & a",
    "or": "old | a",
    "xor": "old ^ a",
    "min": "a < old ? a : old",
    "max": "a > old ? a : old",
    "inc": "old >= a ? 0 : old + 1",
    "dec": "old == 0 || old > a ? a : old - 1",
    "cas": "old == a ? b : old",
}


def pointer(instruction: Instruction, operand: str, space: str) -> str:
    """The `char*` for an operand such as `[%1 + 16]`."""
    if not (operand.startswith("[") and operand.endswith("]")):
        raise instruction.unsupported
    address = instruction.integer(operand[1:-1])
    if space.startswith("shared"):
        return f"$from_shared({address})"
    return f"$require_global((char*)({address}))" if space else f"(char*)({address})"


def _drop_hints(instruction: Instruction, fewest: int, most: int = 0) -> list[str]:
    """Return the operands, without that of a cache policy."""
    while instruction.take(*_HINTS):
        pass
    extra = bool(instruction.take("L2::cache_hint"))
    operands = instruction.operands(fewest + extra, most + extra)
    return operands[: len(operands) - extra]


def _ordered(instruction: Instruction, code: str) -> str:
    """Take an access's order and scope, and surround it with the fences that they imply."""
    order, scope = instruction.take(*_ORDERS), instruction.take(*_SCOPES)
    before = f"::vfemu::fence({cxx_bool(scope != 'cta')}); " if order in ("release", "acq_rel") else ""
    return before + code + (" $acquire();" if order in ("acquire", "acq_rel") else "")


def _vector_length(instruction: Instruction) -> int:
    return int((instruction.take("v2", "v4", "v8") or "v1")[1:])


def _load_or_store(instruction: Instruction) -> str:
    loads = instruction.name != "st"
    # As `__ldcg` and `__ldcv`, a load that bypasses the L1 cache can poll.
    strong = {*_ORDERS, "volatile", *(("cg", "cv") if loads else ())}.intersection(instruction.modifiers)
    instruction.take("volatile")
    instruction.take("mmio")
    kind, count = instruction.need(*INTEGERS, "b128", "f32", "f64"), _vector_length(instruction)
    first, second = _drop_hints(instruction, 2)
    values, address = (first, second) if loads else (second, first)
    elements, vector = instruction.elements(values, count), f"$Vector<{cxx_type(kind)}, {count}>"
    start = pointer(instruction, address, instruction.take(*_SPACES))
    place = f"*({'volatile' if strong else ''} {vector}*){start}"
    if not loads:
        sources = ", ".join(instruction.read(each, kind) for each in elements)
        return _ordered(instruction, f"{place} = {vector}{{{sources}}};")
    writes = "".join(instruction.write(each, kind, f"loaded[{at}]") for at, each in enumerate(elements))
    spin = "::vfemu::spin(); " if strong else ""
    return _ordered(instruction, f"{spin}const {vector} loaded = {place}; {writes}")


def _atomic(instruction: Instruction) -> str:
    """A vector is atomic for each element."""
    operation, count = instruction.need(*_UPDATES, "exch"), _vector_length(instruction)
    kind = instruction.need(*INTEGERS, "f32", "f64", *HALVES)
    instruction.take("noftz")
    returns = instruction.name == "atom"
    operands = _drop_hints(instruction, 2 + returns + (operation == "cas"))
    results = instruction.elements(operands[0], count) if returns else ["_"] * count
    address, values, *swapped = operands[returns:]
    own, space = cxx_type(kind), instruction.take(*_SPACES)
    if operation == "exch":
        update = "::vfemu::replace(place, a)"
    elif kind in INTEGERS:
        update = f"::vfemu::update(place, [&]({own} old) {{ return {_UPDATES[operation]}; }})"
    elif operation == "add":
        total = f"$atomic_sum<$format::{kind}>(old, a, place)"
        update = f"::vfemu::update(place, [&]({own} old) {{ return {total}; }})"
    else:
        raise instruction.unsupported
    code = f"auto* place = ({own}*){pointer(instruction, address, space)}; "
    code += f"$require_aligned(place, {count * WIDTHS[kind] // 8}); "
    for result, value in zip(results, instruction.elements(values, count), strict=True):
        code += f"{{ {instruction.bind([value, *swapped], kind, kind)}"
        code += f"{instruction.write(result, kind, update)} ++place; }}"
    return _ordered(instruction, code)


def _fence(instruction: Instruction) -> str:
    instruction.operands(0)
    if instruction.take("proxy", "mbarrier_init"):  # these order accesses that are not distinct here
        instruction.modifiers.clear()
        return ""
    instruction.take("sc", *_ORDERS)
    return f"::vfemu::fence({cxx_bool(instruction.need(*_SCOPES, 'gl') != 'cta')});"


def _convert_address(instruction: Instruction) -> str:
    kind, to_space = instruction.need("u64"), instruction.take("to")
    if instruction.need(*_SPACES) == "global":
        return instruction.compute(kind, "a", kind)
    value = "::__cvta_generic_to_shared((void*)a)" if to_space else "::__cvta_shared_to_generic(a)"
    return instruction.compute(kind, value, kind)


def _test_address(instruction: Instruction) -> str:
    space = instruction.need(*_SPACES, "local", "const").partition("::")[0].replace("const", "constant")
    return instruction.compute("pred", f"$memory_of((void*)a) == $Memory::{space}", "u64")


def _hint(instruction: Instruction) -> str:
    """An instruction that only concerns the caches."""
    instruction.modifiers.clear()
    if instruction.name == "createpolicy":
        return instruction.write(instruction.operands(1, 4)[0], "u64", "0")
    return ""


def _copy(instruction: Instruction) -> str:
    instruction.need("async")
    if instruction.take("bulk"):
        return _bulk_copy(instruction)
    if instruction.take("commit_group"):
        return "$commit_copies();"
    if instruction.take("wait_all"):
        return "$commit_copies(); $wait_for_copies(0);"
    if instruction.take("wait_group"):
        return f"$wait_for_copies({instruction.read(instruction.operands(1)[0], 'u32')});"
    if instruction.take("mbarrier"):
        instruction.need("arrive")
        instruction.need("b64")
        barrier = pointer(instruction, instruction.operands(1)[0], instruction.take(*SHARED))
        return f"$arrive_after_copies({barrier}, {cxx_bool(not instruction.take('noinc'))});"
    target, source, size, *rest = _drop_hints(instruction, 3, 4)
    to = pointer(instruction, target, instruction.need(*SHARED))
    instruction.need("global")
    source = pointer(instruction, source, "")  # it may be anywhere if none of it is read
    size = source_size = instruction.read(size, "u32")
    if rest and instruction.width(rest[0].lstrip("!")) == 1:  # a predicate says to ignore the source
        source_size = f"{instruction.read(rest[0], 'pred')} ? 0 : {size}"
    elif rest:
        source_size = instruction.read(rest[0], "u32")
    return f"$copy_async({to}, {source}, {size}, {source_size});"


def _bulk_copy(instruction: Instruction) -> str:
    """Only from global to shared memory, with no tensor map, as `cuda::memcpy_async` uses it."""
    instruction.need("mbarrier::complete_tx::bytes")
    spaces = [instruction.need(*_SPACES) for _ in range(2)]
    if spaces[0] == "global" or spaces[1] != "global" or "tensor" in instruction.modifiers:
        raise instruction.unsupported
    target, source, size, barrier = _drop_hints(instruction, 4)
    ends = f"{pointer(instruction, target, 'shared')}, {pointer(instruction, source, 'global')}"
    barrier = pointer(instruction, barrier, "shared")
    return f"$start_bulk_copy({ends}, {instruction.read(size, 'u32')}, {barrier});"


def _memory_barrier(instruction: Instruction) -> str:
    instruction.need("b64")
    instruction.take(*_ORDERS)
    instruction.take("cta", "cluster")
    space = instruction.take(*SHARED, "shared::cluster")
    if instruction.take("pending_count"):
        return instruction.compute("u32", "$mbarrier_pending(a)", "u64")
    if instruction.take("inval"):
        return f"$mbarrier_invalidate({pointer(instruction, instruction.operands(1)[0], space)});"
    if instruction.take("test_wait", "try_wait"):
        result, address, state, *_ = instruction.operands(3, 4)  # the last is a limit on the time
        parity = instruction.read(state, "u32")
        if not instruction.take("parity"):
            parity = f"$mbarrier_parity({instruction.read(state, 'u64')})"
        test = f"$mbarrier_test({pointer(instruction, address, space)}, {parity})"
        return instruction.write(result, "pred", test)
    if arrival := instruction.take("arrive", "arrive_drop"):
        instruction.take("noComplete")
        result, address, *rest = instruction.operands(2, 3)
        barrier, count, code = (
            pointer(instruction, address, space),
            instruction.read([*rest, "1"][0], "u32"),
            "",
        )
        if instruction.take("expect_tx"):
            code, count = f"$mbarrier_expect({barrier}, {count}); ", "1"
        arrive = f"$mbarrier_arrive({barrier}, {count}, {cxx_bool(arrival == 'arrive_drop')})"
        return code + instruction.write(result, "u64", arrive)
    address, number = instruction.operands(2)
    call = {"init": "init({}, {})", "expect_tx": "expect({}, {})", "complete_tx": "expect({}, -{})"}
    arguments = pointer(instruction, address, space), instruction.read(number, "s32")
    return f"$mbarrier_{call[instruction.need(*call)].format(*arguments)};"


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("ld", "ldu", "st"), _load_or_store),
    **dict.fromkeys(("atom", "red"), _atomic),
    **dict.fromkeys(("fence", "membar"), _fence),
    **dict.fromkeys(("prefetch", "prefetchu", "applypriority", "discard", "createpolicy"), _hint),
    "cvta": _convert_address,
    "isspacep": _test_address,
    "cp": _copy,
    "mbarrier": _memory_barrier,
}
