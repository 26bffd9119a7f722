"""Plans what a target needs to become a torch operator, which is also called with sizes that no case has."""

from ..errors import suggest
from ..manifest import Problem
from ..manifest.expressions import template
from ..manifest.model import Target as TargetTable
from ..model.expressions import Tree, names_in
from ..model.plan import Parameter, Target
from ..operators.description import GRADIENT
from .problems import require_known


def formulas(table: TargetTable) -> dict[str, Tree]:
    """The case values that every case computes from its other values in the same way."""
    cases = [*table.test, *table.bench]
    common = {k: v for case in cases[:1] for k, v in case.items() if all(c.get(k) == v for c in cases)}
    return {name: tree for name, value in common.items() if names_in(tree := template(value))}


def signature_of(target: Target) -> list[Parameter]:
    """With the types of its first case. Empty if its harness declares none."""
    harness = target["cases"][0]["harness"]
    return harness["parameters"] if harness else []


def check_backward(name: str, targets: dict[str, Target]) -> None:
    """The buffers of a target's `backward` must be named after the target's own."""
    other, place = targets[name]["backward"], ("targets", name, "backward")
    if other is None:
        return
    require_known(other, targets.keys() - {name}, place, f"`{other}` is not another target")
    for each in (name, other):
        if not (parameters := signature_of(targets[each])):
            raise Problem(place, f"`backward` needs a harness with a `signature`, and `{each}` has none")
        if changed := [p["name"] for p in parameters if p["role"] == "inout"]:
            message = f"`{each}` changes `{changed[0]}` in place, and torch cannot differentiate that"
            raise Problem(place, message, "give it an `in` and an `out` buffer instead")
    forward = signature_of(targets[name])
    inputs = [p["name"] for p in forward if p["role"] == "in"]
    outputs = [p["name"] for p in forward if p["role"] in ("out", "zeroed")]
    gradients = [GRADIENT + each for each in outputs]
    backward = signature_of(targets[other])
    for parameter in backward:
        if parameter["role"] == "in":
            allowed, what = [*inputs, *outputs, *gradients], "an input, an output or an output's gradient"
        elif parameter["role"] in ("out", "zeroed"):
            allowed, what = [GRADIENT + each for each in inputs], "the gradient of an input"
        else:
            continue
        if parameter["name"] not in allowed:
            message = f"`{parameter['name']}` of `{other}` is not named as {what} of `{name}`"
            raise Problem(place, message, suggest(parameter["name"], allowed))
    if not any(parameter["name"] in gradients for parameter in backward):
        raise Problem(
            place, f"`{other}` takes the gradient of no output", f"add `{gradients[0]}` to its inputs"
        )
