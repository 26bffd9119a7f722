"""Instructions by which threads exchange values, wait for each other, or end."""

from .instruction import Handler, Instruction, cxx_bool

_VOTES = {"all": "__all_sync", "any": "__any_sync", "uni": "__uni_sync", "ballot": "__ballot_sync"}
_SIMPLE = {"trap": "::__trap();", "brkpt": "::__trap();", "exit": "$exit_thread();"}


def _shuffle(instruction: Instruction) -> str:
    instruction.need("sync")
    kind, mode = instruction.need("b32"), instruction.need("up", "down", "bfly", "idx")
    result, *sources = instruction.operands(5)
    code = instruction.bind(sources, kind, kind, kind, kind)
    code += f"const $Source source = $shuffle_source($Shuffle::{mode}, b, c); "
    return code + instruction.write_pair(
        result, kind, "::vfemu::shuffle(d, a, source.lane, {})", "source.valid"
    )


def _vote(instruction: Instruction) -> str:
    instruction.need("sync")
    call = f"::{_VOTES[instruction.need(*_VOTES)]}(b, a)"
    return instruction.compute(instruction.need("pred", "b32"), call, "pred", "b32")


def _match(instruction: Instruction) -> str:
    instruction.need("sync")
    kind = instruction.need("b32", "b64")
    if instruction.need("any", "all") == "any":
        return instruction.compute("b32", "::__match_any_sync(b, a)", kind, "b32")
    result, *sources = instruction.operands(3)
    writes = instruction.write_pair(result, "b32", "::__match_all_sync(b, a, &all)", "all")
    return f"{instruction.bind(sources, kind, 'b32')}int all; {writes}"


def _reduce(instruction: Instruction) -> str:
    instruction.need("sync")
    kind = instruction.need("u32", "s32", "b32")
    operation = instruction.need("add", "min", "max", "and", "or", "xor")
    return instruction.compute(kind, f"::__reduce_{operation}_sync(b, a)", kind, "b32")


def _active_mask(instruction: Instruction) -> str:
    return instruction.compute(instruction.need("b32"), "::__activemask()")


def _elect(instruction: Instruction) -> str:
    instruction.need("sync")
    result, *sources = instruction.operands(2)
    code = f"{instruction.bind(sources, 'b32')}const unsigned leader = __builtin_ctz(::__ballot_sync(a, 1)); "
    return code + instruction.write_pair(result, "b32", "leader", "leader == ::vfemu::lane()")


def _barrier(instruction: Instruction) -> str:
    instruction.take("cta")
    instruction.take("aligned")
    action = instruction.need("sync", "arrive", "red")
    if instruction.take("warp"):
        return f"::__syncwarp({instruction.read(instruction.operands(1)[0], 'b32')});"
    if action != "red":
        number, count, *_ = (instruction.read(each, "u32") for each in [*instruction.operands(1, 2), "0"])
        return f"$barrier({number}, {count}, {cxx_bool(action == 'sync')}, false);"
    result, *rest, predicate = instruction.operands(3, 4)
    number, count, *_ = (instruction.read(each, "u32") for each in [*rest, "0"])
    values = {"popc": "tally.yes", "or": "tally.yes", "and": "tally.yes == tally.threads"}
    code = f"const auto tally = $barrier({number}, {count}, true, {instruction.read(predicate, 'pred')}); "
    return code + instruction.write(
        result, instruction.need("u32", "pred"), values[instruction.need(*values)]
    )


def _sleep(instruction: Instruction) -> str:
    instruction.need("u32")
    return "::vfemu::spin();"


def _without_effect(instruction: Instruction) -> str:
    """Registers are not counted, and each launch ends before the next starts."""
    instruction.modifiers.clear()
    return ""


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_SIMPLE, lambda instruction: _SIMPLE[instruction.name]),
    **dict.fromkeys(("bar", "barrier"), _barrier),
    **dict.fromkeys(("setmaxnreg", "griddepcontrol", "pmevent"), _without_effect),
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
    "activemask": _active_mask,
    "elect": _elect,
    "nanosleep": _sleep,
}
