"""A case of a tensor harness, in the oracle.

Its functions run first. Their tensors then make up a signature, and the case goes on like a declared one.
"""

import inspect
from typing import Any, NamedTuple

import torch

from ...errors import suggest
from ...model.layout import Resolved, in_parts, with_tolerance
from ...model.plan import Harness, Tolerance, Values, function_files
from ..case import Case
from ..messages import Argument, Leaf, OracleReport, Refusal, TensorCall
from . import arguments, nests


class _Answer(NamedTuple):
    """What the reference did with one input set."""

    results: dict[str, Leaf]
    values: dict[str, Any]  # by output: the results or, in the backward phase, the gradients
    changed: set[str]  # the inputs that it wrote to
    after: dict[str, Any]  # the inputs as it left them
    result_gradients: dict[str, Resolved]  # by result
    nest: Any = None  # what it returned, with names in place of the values

    @property
    def layout(self) -> object:
        """What both input sets must share. The results' shapes may differ, as those of `nonzero` do."""
        types = {name: leaf["type"] for name, leaf in self.results.items()}
        return types, list(self.values), self.result_gradients


def _is_within(name: str, outer: str) -> bool:
    return name == outer or name.startswith((f"{outer}.", f"{outer}["))


def _is_differentiable(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


class TensorCase(Case):
    def begin(self, harness: Harness, values: Values, seed: int) -> Values:
        self._harness, self._seed, self._given_values = harness, seed, values
        self._spec, self._title = harness["tensors"], str(harness["reference"])
        self._reference = self._load_reference()
        first, second = self._make(0), self._make(1)
        layouts = [
            {name: (nests.leaf_of(tensor), tensor.stride()) for name, tensor in each.tensors.items()}
            for each in (first, second)
        ]
        self._pickled = [first.pickled, second.pickled]
        own = nests.weights(self._reference) if isinstance(self._reference, torch.nn.Module) else {}
        self._weights = {name: f"self.{name}" if name in first.tensors else name for name in own}
        tensors = first.tensors | {self._weights[name]: tensor for name, tensor in own.items()}
        self._describe(tensors, {*first.in_modules, *self._weights.values()})
        given = {name: nests.storable(tensor) for name, tensor in tensors.items()}
        varying = {name: nests.storable(t) for name, t in second.tensors.items() if name not in self._fixed}
        self._inputs = [given, given | varying]
        if layouts[0] != layouts[1] or self._notes:
            self._use_one_input_set(f"{harness['generator']} gives other shapes for another seed")
        return {}

    def _load_reference(self) -> Any:
        known = self._arrays.extra_arguments | self._given_values
        return arguments.load_callable(self._user, self._title, known, self._seed)

    def _chooses_devices(self) -> bool:
        """A generator that takes `device` may leave tensors on the CPU. Any other's are moved."""
        return "device" in inspect.signature(self._user.load(str(self._harness["generator"]))).parameters

    def _may_change(self, name: str, tensor: Any) -> bool:
        """Whether a kernel may write to an input that the reference leaves as it is."""
        return False

    def _make(self, input_set: int) -> arguments.Packed:
        generator, arrays, chooses = self._harness["generator"], self._arrays, self._chooses_devices()
        made = self._make_inputs(input_set, self._given_values)
        if made is None:
            raise Refusal(f"{generator} must return the arguments of {self._title}")
        device = arrays.extra_arguments["device"]
        return arguments.pack(made, self._reference, lambda tensor: chooses and tensor.device.type != device)

    def _use_one_input_set(self, why: str) -> None:
        self._inputs[1], self._pickled[1] = dict(self._inputs[0]), self._pickled[0]
        self._notes = self._notes or [f"{why}, so the inputs are the same in every launch"]

    def _describe(self, tensors: dict[str, Any], in_modules: set[str]) -> None:
        """If no argument asks for a gradient and gradients are checked, all that can have one get one."""
        if len(tensors) > nests.MAX_LEAVES:
            raise Refusal(f"the arguments hold more than {nests.MAX_LEAVES:,} tensors, the limit")
        asked = any(tensor.requires_grad for name, tensor in tensors.items() if name not in in_modules)
        self._records_graph = asked or bool(self._spec["phase"])
        self._described: dict[str, Argument] = {}
        for name, tensor in tensors.items():
            implied = (
                self._records_graph and not asked and name not in in_modules and _is_differentiable(tensor)
            )
            self._described[name] = Argument(
                type=str(tensor.dtype),
                shape=list(tensor.shape),
                is_parameter=isinstance(tensor, torch.nn.Parameter),
                requires_grad=tensor.requires_grad or implied,
            )
        self._fixed = set(self._weights.values())
        for outer in self._spec["fixed"]:
            if not (found := {name for name in tensors if _is_within(name, outer)}):
                raise Refusal(f"`{outer}` in `fixed` is not an input; {suggest(outer, tensors)}")
            self._fixed |= found

    def discover(self) -> tuple[list[Resolved], TensorCall]:
        """Call the reference on both input sets. Returns the buffers that the case needs, and their use."""
        layouts = {name: nests.buffer_for(name, "in", tensor) for name, tensor in self._inputs[0].items()}
        self._layouts = layouts
        answers = [self._answer(layouts, 0), self._answer(layouts, 1)]
        if answers[0].layout != answers[1].layout:
            self._use_one_input_set(f"{self._title} returns another kind of result for other inputs")
            answers[1] = answers[0]
        first, changed = answers[0], answers[0].changed | answers[1].changed
        changed |= {name for name, tensor in self._inputs[0].items() if self._may_change(name, tensor)}
        self._nests = [each.nest for each in answers]
        self._right = [each.values | {name: each.after[name] for name in changed} for each in answers]
        if not self._right[0]:
            raise Refusal(f"{self._title} returns no tensor or number, and changes none of its arguments")
        if twice := next((name for name in first.values if name in layouts), None):
            raise Refusal(f"an argument of {self._title} is called `{twice}`, as an output is; rename it")
        self._names = [*first.results, *changed, *(f"grad_{name}" for name in layouts)]
        self._require_known(self._spec, "the harness's")
        buffers = [each | {"fixed": name in self._fixed} for name, each in layouts.items()]
        buffers = [each | {"role": "inout"} if each["name"] in changed else each for each in buffers]
        self._returned = [[self._output(name, each) for name in each.values] for each in answers]
        largest = (max(pair, key=lambda each: each["bytes"]) for pair in zip(*self._returned, strict=True))
        buffers = [with_tolerance(each, self._spec) for each in buffers]
        backward = self._spec["phase"] == "backward"
        call = TensorCall(
            pickled=self._pickled,
            files=function_files(self._harness),
            tensors=self._described,
            weights=self._weights,
            results=[each.results for each in answers],
            on_host=[name for name, value in first.values.items() if value.device.type == "cpu"],
            result_gradients={name: each["name"] for name, each in first.result_gradients.items()},
            gradients={name.removeprefix("grad_"): name for name in first.values if backward},
            records_graph=self._records_graph,
            seed=self._seed,
            any_dtype=False,
        )
        return [*buffers, *first.result_gradients.values(), *largest], call

    def _output(self, name: str, answer: _Answer) -> Resolved:
        leaf = answer.results.get(name) or self._described[name.removeprefix("grad_")]
        buffer = nests.buffer_for(name, "out", answer.values[name]) | {"rtol": nests.default_rtol(leaf)}
        return with_tolerance(buffer, self._spec)

    def _require_known(self, tolerance: Tolerance, whose: str) -> None:
        for key, table in (("rtol", tolerance["rtol"]), ("atol", tolerance["atol"])):
            for name in table if isinstance(table, dict) else ():
                if name not in self._names:
                    raise Refusal(
                        f"`{name}` in {whose} `{key}` is not an output; {suggest(name, self._names)}"
                    )

    def _laid_out(self, buffer: Resolved, given: Any | None, input_set: int) -> Any:
        """A copy for the reference, with the strides that the kernel gets. Without `given` it is drawn."""
        arrays, parts = self._arrays, in_parts(buffer)
        raw = torch.empty(buffer["bytes"], dtype=torch.uint8, device=arrays.extra_arguments["device"])
        given = arrays.to_parts(given) if given is not None and "in_parts" in parts else given
        arrays.write_input(raw, parts, given, self._seed, input_set)
        return arrays.view(raw, buffer)

    def _answer(self, layouts: dict[str, Resolved], input_set: int) -> _Answer:
        given = self._inputs[input_set]
        copies = {name: self._laid_out(buffer, given[name], input_set) for name, buffer in layouts.items()}
        tensors = {name: arguments.as_given(copies[name], self._described[name]) for name in layouts}
        own = nests.weights(self._reference) if self._weights else {}
        for name, weight in own.items():
            weight.data, tensors[self._weights[name]] = tensors[self._weights[name]].data, weight
        versions = {name: tensor._version for name, tensor in tensors.items()}
        try:
            answer = self._call(tensors, input_set)
            changed = {name for name, tensor in tensors.items() if tensor._version != versions[name]}
        finally:
            for name, weight in own.items():
                weight.data = given[self._weights[name]].view(weight.dtype)
        for name, copy in copies.items():
            if not torch.equal(nests.bits(copy), nests.bits(given[name]).to(copy.device)):
                changed.add(name)
        return answer._replace(changed=changed, after=copies)

    def _call(self, tensors: dict[str, Any], input_set: int) -> _Answer:
        files, title = function_files(self._harness), self._title
        positional, keywords = arguments.unpack(self._pickled[input_set], tensors, self._user, files)
        arguments.seed_torch(self._seed)
        with self._user.running(title), torch.set_grad_enabled(self._records_graph):
            returned = self._reference(*positional, **keywords)
        values, results = dict(nests.walk(returned, nests.RESULT)), {}
        if len(values) > nests.MAX_LEAVES:
            raise Refusal(f"{title} returns more than {nests.MAX_LEAVES:,} values, the limit")
        for name, value in values.items():
            if not (leaf := nests.leaf_of(value)):
                what = f"`{name}` {nests.describe(value)}"
                raise Refusal(f"{title} returned {what}; only dense tensors and numbers can be compared")
            results[name] = leaf
        if self._spec["phase"] == "backward":
            return self._backward(tensors, values, input_set)._replace(results=results)
        values = {name: nests.comparable(value, results[name]) for name, value in values.items()}
        return _Answer(results, values, set(), {}, {}, nests.with_names(returned, nests.RESULT))

    def _backward(self, tensors: dict[str, Any], results: dict[str, Any], input_set: int) -> _Answer:
        outputs = {name: value for name, value in results.items() if getattr(value, "requires_grad", False)}
        if not outputs:
            raise Refusal(f"no result of {self._title} has a gradient, so `backward` has nothing to check")
        buffers = {name: nests.buffer_for(f"grad_{name}", "out", value) for name, value in outputs.items()}
        buffers = {name: each | {"role": "in", "fill": ["normal", 0, 1]} for name, each in buffers.items()}
        drawn = [self._laid_out(buffer, None, input_set) for buffer in buffers.values()]
        leaves = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
        with self._user.running(f"the backward pass of {self._title}"):
            found = torch.autograd.grad([*outputs.values()], [*leaves.values()], drawn, allow_unused=True)
        pairs = ((name, each) for name, each in zip(leaves, found, strict=True) if each is not None)
        values = {f"grad_{n}": nests.comparable(each.to_dense(), self._described[n]) for n, each in pairs}
        return _Answer({}, values, set(), {}, buffers)

    def _outputs_of(self, input_set: int) -> list[Resolved]:
        own = {each["name"]: in_parts(each) for each in self._returned[input_set]}
        return [each | own.get(each["name"], Resolved()) for each in self._outputs]

    def expect(self) -> OracleReport:
        for input_set in (0, 1):
            right = self._right.pop(0)
            for output in self._outputs_of(input_set):
                value = right.pop(output["name"])
                value = self._arrays.to_parts(value) if "in_parts" in output else value
                self._set(input_set, output, value, self._title)
        return self._report()

    def judge(self, poison: int, input_set: int, tolerance: Tolerance | None) -> OracleReport:
        if tolerance:
            self._require_known(tolerance, "the kernel's")
        return super().judge(poison, input_set, tolerance)
