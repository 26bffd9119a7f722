"""How a variant's values reach a declared harness's entry: as scalar arguments, and as C++ types."""

import re
from collections.abc import Iterable

from ..manifest import Place, Problem, signature
from ..manifest.expressions import expression, template
from ..manifest.model import Harness as HarnessTable
from ..manifest.model import Kernel
from ..model import dtypes
from ..model.expressions import names_in
from ..model.plan import Case, Harness, Values
from .harnesses import DeclaredHarness, Entry
from .sweeps import Table, tables_of


def param_names(kernel: Kernel) -> list[str]:
    return list(dict.fromkeys(name for table in tables_of(kernel.params, ()) for name in table))


def supplied(harness: HarnessTable, kernels: Iterable[Kernel]) -> set[str]:
    """The signature's scalars that are params of a kernel. One that describes the case itself cannot be."""
    parameters = [each for text in harness.signature or () for each in signature.parse(text)]
    trees = [tree for each in parameters for tree in (*each.get("shape", ()), *(each.get("strides") or ()))]
    trees += [expression(amount) for amount in (harness.flops, harness.bytes) if amount is not None]
    of_the_case = {name for tree in trees for name in names_in(tree)}
    if isinstance(harness.inputs, dict):
        of_the_case.update(re.findall(r"\w+", " ".join(harness.inputs.values())))
    scalars = {each["name"] for each in parameters if each["role"] == "scalar"} - of_the_case
    return scalars.intersection(name for kernel in kernels for name in param_names(kernel))


def harness_for(declared: DeclaredHarness, case: Case, names: set[str]) -> Harness:
    """The case need not have a value for the scalars with these names."""
    harness = declared.for_case(case | {"values": dict.fromkeys(names, 0) | case["values"]})
    marked = [each | {"param": True} if each["name"] in names else each for each in harness["parameters"]]
    return harness | {"parameters": marked}


def of_variant(case: Case, params: Table, values: Values, place: Place) -> Values:
    """The arguments that this variant's `params` supply."""
    assert case["harness"]
    found = {}
    for scalar in (each for each in case["harness"]["parameters"] if each.get("param")):
        name, dtype = scalar["name"], scalar["dtype"]
        if name in params and not dtypes.fits(values[name], dtype):
            raise Problem(
                params[name].place, f"`{name}` is {values[name]!r}, which is not a value of {dtype}"
            )
        if name in params:
            found[name] = values[name]
        elif name not in case["values"]:
            message = f"this kernel has no value for the signature's `{name}`"
            raise Problem(place, message, "give it a param of that name, or give each case a value", True)
    return found


def with_cpp_types(entry: Entry, written: Iterable[str | None], values: Values) -> Entry:
    """`twice<{{ T }}>` becomes `twice<float>` for `f32`. Within a name, as in `twice_{{ T }}`, it stays."""
    used = (values.get(name) for text in written for name in names_in(template(text)))
    types = {value: dtypes.DTYPES[known].cpp for value in used if (known := dtypes.canonical(value))}

    def spelt(code: str) -> str:
        name, bracket, rest = code.partition("<")
        return name + bracket + re.sub(r"(?<![\w:])\w+", lambda word: types.get(word[0], word[0]), rest)

    return entry._replace(name=spelt(entry.name), setup=entry.setup and spelt(entry.setup))
