"""Plans how a kernel runs in one case: a declared harness's parameters, or a program's arguments."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import suggest
from ..manifest import Place, Problem, signature
from ..manifest.expressions import distribution, expression, template
from ..manifest.model import Harness as HarnessTable
from ..manifest.model import Kernel, Target
from ..model import dtypes, layout
from ..model.expressions import UnknownName, as_text, evaluate, names_in
from ..model.plan import Case, Harness, LaunchSpec, Parameter, ProgramSpec, TensorSpec, Tolerance, Values
from .context import Tree
from .problems import reported_at, require_known, suggest_file
from .settings import join

MAX_PARAMETERS = 128
_CHECKING_KEYS = ("reference", "check", "arrays", "reference_on", "rtol", "atol", "backward")
_DECLARED_KEYS = ("entry", "inputs", "fixed", *_CHECKING_KEYS, "flops", "bytes")
_PROGRAM_KEYS = ("args", "env", "outputs", "expect", "skip_exit", "timed")
_TENSOR_KEYS = ("entry", "inputs", "fixed", "reference", "backward", "rtol", "atol", "flops", "bytes")
PHASE = "phase"  # the case value that tells the forward pass from the backward pass


class Entry(NamedTuple):
    """The function that a declared harness calls."""

    parameters: list[Parameter]
    name: str
    setup: str | None
    bare: bool  # it is a __global__ function, which vfunc launches
    clustered: bool = False  # and does so in clusters

    @property
    def function(self) -> str:
        """Its name without a namespace or template arguments."""
        return self.name.partition("<")[0].rpartition("::")[2].strip()

    @property
    def takes_tensors(self) -> bool:
        """Whether its harness has no signature."""
        return not self.parameters


def check_keys(harness: HarnessTable, place: Place) -> None:
    """A harness is a driver or is declared, and may not mix the keys of the two."""
    if not harness.source and harness.signature is None and isinstance(harness.inputs, str):
        return _check_tensor_keys(harness, place)
    if bool(harness.source) == (harness.signature is not None):
        help = 'for tensors in and out, give neither, but `inputs = "ref.py:make"` and a `reference`'
        message = "a harness has either `source` (your own driver) or `signature`"
        raise Problem(place, message, "" if harness.source else help, at_key=True)
    if harness.backward and not harness.source:
        help = (
            "with a signature, give the gradient a target of its own, and name it in the target's `backward`"
        )
        raise Problem((*place, "backward"), "`backward` is for a harness without a `signature`", help, True)
    for key in _DECLARED_KEYS:
        if harness.source and key in harness.model_fields_set:
            raise Problem((*place, key), f"`{key}` belongs to a harness with a `signature`", at_key=True)
    if not harness.source and bool(harness.reference) == bool(harness.check):
        help = 'such as `reference = "reference.py:gemm"` or `reference = "kernel:naive"`'
        raise Problem(place, "a declared harness has either `reference` or `check`", help, at_key=True)
    if harness.reference_on == "gpu" and "arrays" in harness.model_fields_set and harness.arrays != "torch":
        raise Problem((*place, "arrays"), "numpy's arrays cannot be on the GPU", "leave `arrays` out")


def _check_tensor_keys(harness: HarnessTable, place: Place) -> None:
    for key in _DECLARED_KEYS:
        implied = (key, getattr(harness, key)) in (("arrays", "torch"), ("reference_on", "gpu"))
        if key in harness.model_fields_set and key not in _TENSOR_KEYS and not implied:
            raise Problem((*place, key), f"`{key}` belongs to a harness with a `signature`", at_key=True)
    if not harness.reference or harness.reference.startswith("kernel:"):
        help = 'such as `reference = "ref.py:swiglu"`'
        raise Problem(place, "a harness without a `signature` needs a `reference` in Python", help, True)


class DeclaredHarness:
    """A harness with a `signature`, or a tensor harness. The constructor checks all that needs no case."""

    def __init__(self, name: str, table: HarnessTable, tree: Tree) -> None:
        self._name, self._table, self._place = name, table, ("harnesses", name)
        self._generator = table.inputs if isinstance(table.inputs, str) else None
        parsed = [signature.parse(text) for text in table.signature or ()]
        self._parameters = parameters = [parameter for fields in parsed for parameter in fields]
        self._places = [(*self._place, "signature", i) for i, fields in enumerate(parsed) for _ in fields]
        self.takes_tensors = table.signature is None
        if not self.takes_tensors:
            self._check_names(parameters)
        functions = {"reference": table.reference, "check": table.check, "inputs": self._generator}
        for key, function in functions.items():
            if function and (file := function.rpartition(":")[0]) != "kernel" and not tree.is_file(file):
                raise Problem((*self._place, key), f"there is no file `{file}`", suggest_file(file, tree))
        for parameter in parameters:
            name = parameter["name"]
            if isinstance(table.inputs, dict) and name in table.inputs:
                with reported_at((*self._place, "inputs", name)):
                    parameter["fill"] = distribution(table.inputs[name])
            parameter["fixed"] = name in table.fixed
            parameter["unordered"] = not (self._generator or parameter["fixed"])
            parameter["rtol"] = table.rtol.get(name) if isinstance(table.rtol, dict) else table.rtol
            parameter["atol"] = table.atol.get(name) if isinstance(table.atol, dict) else table.atol
        # The case values that stand for types, such as `T` in `x: in T[n]`.
        self._type_names = {p["dtype"] for p in parameters if not dtypes.canonical(p["dtype"])}

    def _check_names(self, parameters: list[Parameter]) -> None:
        place, names = self._place, [parameter["name"] for parameter in parameters]
        for index, name in enumerate(names):
            if index == MAX_PARAMETERS:
                message = f"the signature has more than {MAX_PARAMETERS} parameters, the limit"
                raise Problem(self._places[index], message)
            if name in names[:index]:
                raise Problem(self._places[index], f"`{name}` is named twice")
        inputs = [p["name"] for p in parameters if p["role"] in layout.INPUT_ROLES]
        if not any(p["role"] in layout.OUTPUT_ROLES for p in parameters):
            message = "the signature has no `out`, `zeroed` or `inout` buffer to check"
            raise Problem((*place, "signature"), message)
        _require_keys(self._table.inputs, inputs, (*place, "inputs"), "an input")
        self.tolerance(self._table, place)
        for index, name in enumerate(self._table.fixed):
            require_known(name, inputs, (*place, "fixed", index), f"`{name}` is not an input")

    def tolerance(self, table: HarnessTable | Kernel, place: Place) -> Tolerance:
        """A tensor harness's outputs have no names yet, so its tables are checked when a case runs."""
        outputs = [p["name"] for p in self._parameters if p["role"] in layout.OUTPUT_ROLES]
        for key in () if self.takes_tensors else ("rtol", "atol"):
            _require_keys(getattr(table, key), outputs, (*place, key), "an output")
        return {"rtol": table.rtol, "atol": table.atol}

    def phases(self, values: Values) -> list[Values]:
        """What is added to a case's values, for each of the cases that it becomes."""
        doubled = self._table.backward and PHASE not in values
        return [{PHASE: "forward"}, {PHASE: "backward"}] if doubled else [{}]

    def _tensors(self, case: Case) -> TensorSpec:
        table = self._table
        spec = TensorSpec(rtol=table.rtol, atol=table.atol, fixed=table.fixed, phase=None)
        if table.backward:
            if (phase := case["values"][PHASE]) not in ("forward", "backward"):
                message = f"the case value `{PHASE}` must be `forward` or `backward`, not `{phase}`"
                raise Problem((*self._place, "backward"), message, at_key=True)
            spec["phase"] = "forward" if phase == "forward" else "backward"
        return spec

    @contextlib.contextmanager
    def _checking(self, place: Place, case: Case, known: Values) -> Iterator[None]:
        """An unknown name is no mistake if there is a generator, which may supply it when the case runs."""
        derives = self._generator and not self.takes_tensors
        deferred = contextlib.suppress(UnknownName) if derives else contextlib.nullcontext()
        with reported_at(place, known, f", in the case `{case['label']}`" if case["label"] else ""), deferred:
            yield

    def for_case(self, case: Case) -> Harness:
        """Also evaluates each expression, so that a mistake is reported at its place before anything runs."""
        table, values, parameters, resolved = self._table, case["values"], [], []
        for place, parameter in zip(self._places, self._parameters, strict=True):
            if parameter["role"] != "stream":
                parameter = parameter | {"dtype": _dtype(parameter["dtype"], values, place)}
            parameters.append(parameter)
            with self._checking(place, case, values):
                resolved.append(layout.resolve(parameter | {"fill": None}, values))
            with self._checking((*self._place, "inputs", parameter["name"]), case, values):
                layout.resolve(parameter, values)
        harness: Harness = {
            "parameters": parameters,
            "generator": self._generator,
            "reference": table.reference,
            "check": table.check,
            "arrays": table.arrays,
            "reference_on": table.reference_on,
            "flops": None if table.flops is None else expression(table.flops),
            "bytes": None if table.bytes is None else expression(table.bytes),
        }
        if self.takes_tensors:
            harness |= {"tensors": self._tensors(case), "arrays": "torch", "reference_on": "gpu"}
        with self._checking((*self._place, "flops"), case, values):
            layout.work(harness | {"bytes": None}, resolved, values)
        with self._checking((*self._place, "bytes"), case, values):
            layout.work(harness | {"flops": None}, resolved, values)
        return harness

    def entry(
        self, kernel: Kernel, place: Place, launch: LaunchSpec | None, case: Case, values: Values
    ) -> tuple[Entry, set[str]]:
        """A variant's entry, and the case values that it depends on. `values` are its defines and params."""
        assert case["harness"]
        known, code = case["values"] | values, kernel.entry or self._table.entry or self._name
        with reported_at((*(place if kernel.entry else self._place), "entry"), known):
            name = _code(code, known)
        with reported_at((*place, "setup"), known):
            setup = kernel.setup and _code(kernel.setup, known)
        if launch:
            empty = LaunchSpec(grid=[], block=[], shared_bytes=[])
            for key in ("grid", "block", "shared_bytes"):  # one at a time, to tell which one is wrong
                single = empty.copy()
                single[key] = launch[key]
                with self._checking((*place, key), case, known):
                    layout.geometry(single, known)
            with self._checking((*place, "cluster"), case, known):
                layout.geometry(launch, known)
        used = (names_in(template(code)) | names_in(template(kernel.setup))) - values.keys()
        entry = Entry(case["harness"]["parameters"], name, setup, bool(launch), "cluster" in (launch or ()))
        return entry, used | self._type_names


def why_unfit(harness: Harness) -> str:
    """Empty unless it is a problem's, and that can run in no case."""
    return harness["problem"].get("skip", "") if "problem" in harness else ""


def _require_keys(table: object, allowed: list[str], place: Place, what: str) -> None:
    for name in table if isinstance(table, dict) else ():
        if name not in allowed:
            raise Problem((*place, name), f"`{name}` is not {what}", suggest(name, allowed), at_key=True)


def _code(text: str, values: Values) -> str:
    return " ".join(as_text(evaluate(template(text), values)).split())


def _dtype(written: str, values: Values, place: Place) -> str:
    """The type that a signature names, directly or through a case value."""
    chosen = written if dtypes.canonical(written) else str(values.get(written, written))
    if dtype := dtypes.canonical(chosen):
        return dtype
    by_cpp_name = {kind.cpp: name for name, kind in dtypes.DTYPES.items()} | {"half": "f16"}
    help = f"write `{by_cpp_name[chosen]}`" if chosen in by_cpp_name else suggest(chosen, dtypes.DTYPES)
    raise Problem(place, f"unknown type `{chosen}`", help)


def refuse_program_keys(target: Target, place: Place) -> None:
    for key in _PROGRAM_KEYS:
        if key in target.model_fields_set:
            message = f"`{key}` is for programs, and this target's harness is declared"
            raise Problem((*place, key), message, at_key=True)


def _text(value: object, place: Place, values: Values) -> str:
    with reported_at(place, values):
        if "\0" in (result := as_text(evaluate(template(value), values))):
            raise ValueError("a program cannot be given a NUL character")
        return result


def _pattern(value: str, place: Place, values: Values) -> str:
    try:
        return re.compile(_text(value, place, values)).pattern
    except (re.error, OverflowError, RecursionError) as error:
        raise Problem(place, f"not a regular expression: {error}") from None


def data(target: Target, place: Place, values: Values, tree: Tree) -> dict[str, str]:
    """The files that the target's `data` matches, by their names in a program's working folder."""
    found: dict[str, str] = {}
    for index, entry in enumerate(target.data):
        written = join(".", _text(entry, (*place, "data", index), values))
        pattern, outside = join(target.dir, written), written.startswith(("/", "../"))
        files = tree.glob(f"{pattern}/**" if tree.is_folder(pattern) else pattern)
        if not files:
            raise Problem(
                (*place, "data", index), f"no file matches `{pattern}`", suggest_file(pattern, tree)
            )
        for file in files:
            found[file.rpartition("/")[2] if outside else file.removeprefix(f"{target.dir}/")] = file
    return found


def program(target: Target, place: Place, values: Values, tree: Tree) -> ProgramSpec:
    return {
        "args": [_text(value, (*place, "args", index), values) for index, value in enumerate(target.args)],
        "env": {name: _text(value, (*place, "env", name), values) for name, value in target.env.items()},
        "data": data(target, place, values, tree),
        "outputs": target.outputs,
        "expect": target.expect and _pattern(target.expect, (*place, "expect"), values),
        "skip_exit": target.skip_exit,
        "timed": target.timed,
    }
