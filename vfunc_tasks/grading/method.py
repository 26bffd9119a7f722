"""Marks for method: whether a kernel keeps an item's rules, and stays within its limits on counters."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..measure.features import libraries
from ..model import trace
from ..model.plan import Feature, Rules
from ..model.results import CounterKind, Method, Result
from ..results import counters

_TITLES: dict[Feature, str] = {
    "shared": "shared memory",
    "constant": "constant memory",
    "atomics": "atomic operations",
    "shuffles": "warp shuffles",
    "tensor_cores": "tensor cores",
    "inline_ptx": "inline PTX",
    "thrust": "Thrust",
    "cub": "CUB",
    "cutlass": "CUTLASS",
    "cublas": "cuBLAS",
    "cudnn": "cuDNN",
    "cufft": "cuFFT",
    "curand": "cuRAND",
    "cusolver": "cuSOLVER",
    "cusparse": "cuSPARSE",
}
_COSTS: dict[CounterKind, str] = {
    "global_load": "your reads of global memory touch {} times as many 32-byte sectors as they need",
    "global_store": "your writes to global memory touch {} times as many 32-byte sectors as they need",
    "shared_load": "bank conflicts make your reads of shared memory take {} times as many passes",
    "shared_store": "bank conflicts make your writes to shared memory take {} times as many passes",
    "branch": "your warps take {} paths at a branch, on average",
}
_NO_KERNEL = "your code launches no kernel: the work must be done on the GPU, in a `__global__` function"
_MOST_LINES = 2


class Ruling(NamedTuple):
    broken: list[str]  # a reason for each rule that is broken
    unknown: str = ""  # why a rule could not be judged


def judge(rules: Rules, methods: list[Method], is_whole: bool, has_hidden: bool) -> Ruling:
    """`methods` are of one kernel's runs. Unless `is_whole`, it may launch more than they show."""
    built = Method()
    for method in methods:
        built |= method
    launched = trace.largest(method.get("launched", {}) for method in methods)
    called = {*built.get("libraries", ()), *libraries(launched)}
    features = built.get("features", {})
    broken = list(_forbidden(rules["forbids"], launched, features, called))
    is_idle = not launched and (is_whole or (built.get("compiled") == [] and not called))
    if rules["min_threads"] and is_idle:
        return Ruling([_NO_KERNEL, *broken])
    # The threads of a prebuilt library's kernel are not the student's choice, and the emulator's are fewer.
    own = built.get("compiled", [name for name in launched if not libraries([name])])
    has_prebuilt = bool(called and launched.keys() - set(own))
    most = max(launched.values(), default=0)
    if is_whole and most < rules["min_threads"] and not has_prebuilt:
        # The size of a launch would give away that of a hidden case.
        has = "too few threads" if has_hidden else f"{most:,} {'thread' if most == 1 else 'threads'}"
        broken.append(f"your largest launch has {has}, and these points need {rules['min_threads']:,}")
    if "features" in built:
        used = called.union(*(features.get(name, ()) for name in (launched if is_whole else features)))
        broken += [_unused(feature, features) for feature in rules["uses"] if feature not in used]
    elif rules["uses"] or rules["forbids"]:
        why = "the course's own kernels contain your code" if "libraries" in built else "that needs nvcc"
        return Ruling(broken, f"vfunc could not tell what your kernels use, since {why}")
    if not is_whole and (rules["min_threads"] > 1 or rules["uses"] or rules["forbids"]):
        return Ruling(broken, "vfunc could not see your launches: on a GPU, that needs NVIDIA's CUPTI")
    return Ruling(broken)


def _forbidden(
    forbids: list[Feature], launched: Iterable[str], features: dict[str, list[Feature]], called: set[Feature]
) -> Iterator[str]:
    for feature in forbids:
        names = [name for name in launched if feature in features.get(name, ())]
        if feature in called or names:
            who = "your code" if feature in called else f"the kernel `{names[0]}`"
            yield f"{who} uses {_TITLES[feature]}, and these points are for doing without"


def _unused(feature: Feature, features: dict[str, list[Feature]]) -> str:
    reason = f"these points are for using {_TITLES[feature]}, and no kernel that you launch does"
    if idle := [name for name, own in features.items() if feature in own]:
        return f"{reason}: `{idle[0]}` would, but these cases do not launch it"
    return f"{reason} (the compiler removes code that has no effect)"


def over_limits(limits: dict[str, float], result: Result, is_hidden: bool) -> list[str]:
    """A reason for each kind of counter whose total is above its limit. A hidden case's has no figures."""
    costly = [line for profile in result.get("profiles", ()) for line in profile.get("costly_lines", ())]
    reasons, totals = [], counters.by_kind(result["counters"])
    if "global_store" not in totals:  # or doing nothing would be within every limit
        return ["no kernel of yours writes to global memory, and the work must be done on the GPU"]
    for kind, total in totals.items():
        if kind not in limits or (ratio := counters.ratio(total)) <= limits[kind]:
            continue
        if is_hidden:
            reasons.append(_COSTS[kind].format(f"over {limits[kind]:g}"))
            continue
        shown = next(each for digits in range(1, 20) if (each := round(ratio, digits)) > limits[kind])
        lines = [f"{_COSTS[kind].format(f'{shown:.15g}')}, and these points allow {limits[kind]:g}"]
        explained = [line for line in costly if line["kind"] == kind][:_MOST_LINES]
        lines += [f"{line['file']}:{line['line']} {line['message']}" for line in explained]
        lines.append(f"Try this: {explained[0]['help']}" if explained else "`vfunc profile` shows each line")
        reasons.append("\n".join(lines))
    return reasons
