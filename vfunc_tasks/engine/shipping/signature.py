"""Works out how an operator gets the values that a case would give: from shapes, types or its arguments."""

from collections.abc import Iterable, Sequence

from ...errors import VfuncError
from ...model.dtypes import DTYPES, canonical
from ...model.expressions import Tree, as_text, names_in
from ...model.layout import INPUT_ROLES
from ...model.plan import Case, Job, Parameter, Target, Value, Variant
from ...operators.description import Choice, Code, Description, NumberType, Typing, size_name
from ...plan.operators import signature_of


def _names(trees: Iterable[Tree]) -> set[str]:
    return set().union(*map(names_in, trees))


def _extents(parameter: Parameter) -> list[Tree]:
    return [*parameter.get("shape", ()), *(parameter.get("strides") or ())]


def _launch_names(variant: Variant) -> set[str]:
    sizes: Iterable[list[Tree]] = (variant["launch"] or {}).values()  # type: ignore[assignment]
    return _names(tree for trees in sizes for tree in trees)


def _inverse(tree: Tree, name: str, result: Tree) -> Tree | None:
    """The value of `name` for which `tree` gives `result`, if only sums and products lead to it."""
    if tree[0] == "name":
        return result
    if tree[0] not in ("+", "-", "*") or all(name in names_in(operand) for operand in tree[1:]):
        return None
    on_left = name in names_in(tree[1])
    unknown, other = tree[1:] if on_left else tree[:0:-1]
    undone = {"+": ["-", result, other], "*": ["//", result, other]}
    undone["-"] = ["+", result, other] if on_left else ["-", other, result]
    return _inverse(unknown, name, undone[tree[0]])


def _dtypes(case: Case) -> dict[str, str]:
    assert case["harness"]
    return {parameter["name"]: parameter["dtype"] for parameter in case["harness"]["parameters"]}


def _scalar_type(dtype: str) -> NumberType:
    if dtype.startswith("c"):
        return "complex"
    return "bool" if dtype == "bool" else "float" if DTYPES[dtype].is_float else "SymInt"


def _value_type(values: Sequence[Value]) -> NumberType:
    """A value that no case gives comes from a generator, as a size."""
    kinds: dict[type, NumberType] = {str: "str", float: "float", int: "SymInt", bool: "bool"}
    return next((name for kind, name in kinds.items() if kind in map(type, values)), "SymInt")


class Signature:
    """Of one target, with the variants that are shipped."""

    def __init__(self, target: Target, variants: list[Variant]) -> None:
        self._target, self._cases, self._parameters = target, target["cases"], signature_of(target)
        self._inputs = [p for p in self._parameters if p["role"] in INPUT_ROLES]
        self._scalars = [p["name"] for p in self._parameters if p["role"] == "scalar"]
        self._derived: dict[str, Tree] = {}
        self._solved: list[str] = []  # the sizes that an expression such as `n + 1` gives
        self._type_names = self._names_of_types(self._parameters)
        jobs = [(variant, job) for variant in variants for job in variant["jobs"] if "artifact" in job]
        self._deciding = _names(tree for parameter in self._parameters for tree in _extents(parameter))
        for variant, job in jobs:
            own = _launch_names(variant) | _names(variant["conditions"].values())
            self._deciding |= (own - job["values"].keys()) | set(job.get("compiled_in", ()))
        self._solve()
        for name in (pending := list(self._deciding)):
            if name in target["formulas"] and name not in (*self._derived, *self._scalars):
                pending += names_in(target["formulas"][name]) - set(pending)
        self._deciding = set(pending)
        # A scalar that every variant's params give is no argument, unless something else depends on it.
        passed = [
            name for name in self._scalars if not all(name in job.get("arguments", {}) for _, job in jobs)
        ]
        needed = {*passed, *self._deciding, *self._type_names} - self._names_of_types(self._inputs)
        self._derive(needed)
        rest = [*self._scalars, *sorted(needed - set(self._scalars))]
        self.numbers = {name: self._type_of(name) for name in rest if name in needed - self._derived.keys()}
        self._derive_formulas()

    def _values_of(self, name: str) -> list[Value]:
        return [case["values"][name] for case in self._cases if name in case["values"]]

    def _names_of_types(self, parameters: list[Parameter]) -> set[str]:
        """The case values that name the type of one of these parameters, in every case."""

        def stands_for(name: str, parameter: str) -> bool:
            return all(canonical(c["values"].get(name)) == _dtypes(c)[parameter] for c in self._cases)

        return {n for n in self._cases[0]["values"] if any(stands_for(n, p["name"]) for p in parameters)}

    def _type_of(self, name: str) -> NumberType:
        if name not in self._scalars:
            return _value_type(self._values_of(name))
        kinds = {_scalar_type(_dtypes(case)[name]) for case in self._cases}
        widest: tuple[NumberType, ...] = ("complex", "float", "SymInt", "bool")
        return next(kind for kind in widest if kind in kinds)

    def _derive(self, needed: set[str]) -> None:
        """A value that is no scalar, and that no shape gives, may be the same in every case."""
        formulas = self._target["formulas"]
        for name in sorted(needed - {*self._derived, *self._scalars, *formulas}):
            values = self._values_of(name)
            if len(values) == len(self._cases) and len(set(values)) == 1:
                self._derived[name] = ["const", values[0]]
                self._solve()
        self._computed = sorted((needed & formulas.keys()) - {*self._derived, *self._scalars})
        needed -= set(self._computed)

    def _solve(self) -> None:
        """A size that stands alone is taken first, so that a mismatch is reported where users expect."""
        axes = [(p["name"], axis, tree) for p in self._inputs for axis, tree in enumerate(p["shape"])]
        for buffer, axis, tree in sorted(axes, key=lambda each: each[2][0] != "name"):
            if len(unknown := names_in(tree) - self._derived.keys()) == 1:
                name = unknown.pop()
                if inverse := _inverse(tree, name, ["name", size_name(buffer, axis)]):
                    self._derived[name] = inverse
                    self._solved += [name] if tree[0] != "name" else []
                    return self._solve()

    def _derive_formulas(self) -> None:
        """Each comes after those that it uses."""
        formulas, waiting = self._target["formulas"], set(self._computed)
        while waiting:
            name = min(name for name in waiting if not names_in(formulas[name]) & waiting)
            self._derived[name] = formulas[name]
            waiting.remove(name)

    @property
    def known(self) -> set[str]:
        """The values that a call has."""
        return {*self.numbers, *self._derived, *self._type_names}

    def _untold_sizes(self, variant: Variant, job: Job, cases: list[Case]) -> dict[str, Tree]:
        """Compiled code can only assume a size that it is not told, so calls must keep to what it saw."""
        told = {*self._scalars, *_launch_names(variant), *job.get("compiled_in", ())}
        sizes = sorted(_names(tree for p in self._parameters for tree in _extents(p)))
        sizes = [name for name in sizes if all(name in case["values"] for case in cases)]
        # An input's first size does not change where its elements are, as with a table that is indexed.
        inner = _names(t for p in self._parameters for t in _extents(p)[p["role"] == "in" :])
        conditions = {}
        for name in (name for name in sizes if name not in told and name not in self._computed):
            why = f"is not passed `{name}`, so it"
            if (formula := self._target["formulas"].get(name)) and names_in(formula) <= self.known:
                conditions[f"{why} needs the `{name}` that the cases compute"] = [
                    "eq",
                    ["name", name],
                    formula,
                ]
            elif len({case["values"][name] for case in cases}) == 1:
                conditions |= _only(f"{why} runs only with", [name], cases)
            elif name in inner:
                conditions |= _only(f"{why} runs only with", sizes, cases)
        return conditions

    def choice(self, variant: Variant, indexes: list[int], codes: list[Code]) -> Choice:
        """For the variant's artifact in the cases with these indexes."""
        job, cases = variant["jobs"][indexes[0]], [self._cases[index] for index in indexes]
        conditions = {f"needs {name} >= 0": ["gteq", ["name", name], ["const", 0]] for name in self._solved}
        if compiled_in := job.get("compiled_in"):
            conditions |= _only("was built for", compiled_in, cases)
        conditions |= {f"requires {text}": tree for text, tree in variant["conditions"].items()}
        if codes[0]["kind"] != "python":
            conditions |= self._untold_sizes(variant, job, cases)
        return Choice(
            kernel=variant["name"],
            values=job["values"],
            arguments=job.get("arguments", {}),
            conditions=conditions,
            launch=variant["launch"],
            won=variant.get("won", []),
            default=variant.get("default", True),
            codes=codes,
        )

    def describe(self, choices: list[Choice]) -> Description:
        typings: list[Typing] = []
        for case in self._cases:
            typing = Typing(
                dtypes=_dtypes(case), values={n: case["values"][n] for n in sorted(self._type_names)}
            )
            typings += [] if typing in typings else [typing]
        # Winners go by all whole numbers, and a scalar of several types must be checked against each.
        tuned, mixed = any(choice["won"] for choice in choices), set[str]()
        for name in self._scalars:
            mixed |= {name} if len({typing["dtypes"][name] for typing in typings}) > 1 else set()
        deciding = self._deciding | self._type_names | mixed
        return Description(
            parameters=self._parameters,
            numbers=self.numbers,
            derived=self._derived,
            deciding=[
                name for name, kind in self.numbers.items() if name in deciding or (tuned and kind != "float")
            ],
            typings=typings,
            choices=choices,
            backward=self._target["backward"],
        )


def _only(phrase: str, names: list[str], cases: list[Case]) -> dict[str, Tree]:
    """The condition that these values are those of one of the cases."""
    allowed = list(dict.fromkeys(tuple(case["values"][name] for name in names) for case in cases))
    texts = (", ".join(f"{n} = {as_text(v)}" for n, v in zip(names, each, strict=True)) for each in allowed)
    given = ["list", *(["name", name] for name in names)]
    return {f"{phrase} {' or '.join(texts)}": ["in", given, ["const", list(map(list, allowed))]]}


def require_gradient_values(name: str, forward: Signature, other: str, backward: Signature) -> None:
    """The backward target's numbers come from the forward call, by name."""
    if lacking := [number for number in backward.numbers if number not in forward.known]:
        message = (
            f"`{other}` needs the value `{lacking[0]}`, which no shape gives it and `{name}` does not have"
        )
        raise VfuncError(message, f"add it to the signature of `{name}`")
