"""A case of a tensor harness, in the oracle.

Its functions run first. Their tensors then make up a signature, and the case goes on like a declared one.
"""

import inspect
import re
from typing import Any

import torch

from ...errors import suggest
from ...model.layout import Resolved, in_parts, with_tolerance
from ...model.plan import Harness, Tolerance, Values, function_files
from ..case import Case
from ..messages import Argument, OracleReport, Refusal, TensorCall
from . import arguments, nests
from .answers import Answer, Reference


def _is_within(name: str, outer: str) -> bool:
    return name == outer or name.startswith((f"{outer}.", f"{outer}["))


def _is_differentiable(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


class TensorCase(Case):
    _has_one_input_set = False

    def begin(self, harness: Harness, values: Values, seed: int) -> Values:
        self._harness, self._seed, self._given_values = harness, seed, values
        self._spec, self._title = harness["tensors"], str(harness["reference"])
        self._reference = self._load_reference()
        first, second = self._make(0), self._make(1)
        layouts = [
            {name: (nests.leaf_of(tensor), tensor.stride()) for name, tensor in each.tensors.items()}
            for each in (first, second)
        ]
        self._pickled, self._argument_names = [first.pickled, second.pickled], first.names
        own = nests.weights(self._reference) if isinstance(self._reference, torch.nn.Module) else {}
        self._weights = {name: f"self.{name}" if name in first.tensors else name for name in own}
        tensors = first.tensors | {self._weights[name]: tensor for name, tensor in own.items()}
        self._describe(tensors, {*first.in_modules, *self._weights.values()})
        given = {name: nests.storable(tensor) for name, tensor in tensors.items()}
        varying = {name: nests.storable(t) for name, t in second.tensors.items() if name not in self._fixed}
        self._inputs = [given, given | varying]
        if layouts[0] != layouts[1] or self._has_one_input_set:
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
        if not self._has_one_input_set:
            self._notes.append(f"{why}, so the inputs are the same in every launch")
        self._has_one_input_set = True

    def _describe(self, tensors: dict[str, Any], in_modules: set[str]) -> None:
        """If no argument asks for a gradient and gradients are checked, all that can have one get one."""
        if len(tensors) > nests.MAX_LEAVES:
            raise Refusal(f"the arguments hold more than {nests.MAX_LEAVES:,} tensors, the limit")
        plain = {
            n: t for n, t in tensors.items() if n not in in_modules and not isinstance(t, torch.nn.Parameter)
        }
        asked = any(tensor.requires_grad for tensor in plain.values())
        self._implied = {
            n for n, t in plain.items() if self._spec["phase"] and not asked and _is_differentiable(t)
        }
        self._records_graph = asked or bool(self._spec["phase"])
        self._described: dict[str, Argument] = {}
        for name, tensor in tensors.items():
            self._described[name] = Argument(
                type=str(tensor.dtype),
                shape=list(tensor.shape),
                is_parameter=isinstance(tensor, torch.nn.Parameter),
                requires_grad=tensor.requires_grad or name in self._implied,
            )
        self._fixed = set(self._weights.values())
        for outer in self._spec["fixed"]:
            if not (found := {name for name in tensors if _is_within(name, outer)}):
                raise Refusal(f"`{outer}` in `fixed` is not an input; {suggest(outer, tensors)}")
            self._fixed |= found

    def _reference_answers(self) -> list[Answer]:
        try:
            found = [self._caller.answer(self._pickled[each], self._inputs[each], each) for each in (0, 1)]
        except Refusal as refusal:
            if not (self._implied and re.search("leaf Variable|not differentiable", str(refusal))):
                raise
            advice = (
                "vfunc asked for every float argument's gradient: mark only those wanted with `requires_grad`"
            )
            raise Refusal(f"{refusal} ({advice}, and clone one that is changed)", **refusal.details) from None
        if found[0].layout == found[1].layout:
            return found
        self._use_one_input_set(f"{self._title} returns another kind of result for other inputs")
        return [found[0], found[0]]

    def discover(self) -> tuple[list[Resolved], TensorCall]:
        """Call the reference on both input sets. Returns the buffers that the case needs, and their use."""
        layouts = {name: nests.buffer_for(name, "in", tensor) for name, tensor in self._inputs[0].items()}
        self._caller = Reference(
            title=self._title,
            function=self._reference,
            user=self._user,
            files=function_files(self._harness),
            arrays=self._arrays,
            seed=self._seed,
            names=self._argument_names,
            tensors=self._described,
            layouts=layouts,
            weights=self._weights,
            records_graph=self._records_graph,
            backward=self._spec["phase"] == "backward",
        )
        first, second = answers = self._reference_answers()
        # A kernel may update in place what the reference replaces. Only the value afterwards is compared.
        self._replaced = (first.replaced | second.replaced) & layouts.keys()
        free = {name for name, tensor in self._inputs[0].items() if self._may_change(name, tensor)}
        changed = first.changed | second.changed | free | self._replaced
        self._nests, self._noise = [each.nest for each in answers], [each.noise for each in answers]
        self._right = [each.values | {name: each.after[name] for name in changed} for each in answers]
        if not self._right[0]:
            raise Refusal(f"{self._title} returns no tensor or number, and changes none of its arguments")
        if twice := next((name for name in first.values if name in layouts), None):
            raise Refusal(f"an argument of {self._title} is called `{twice}`, as an output is; rename it")
        self._names = [*first.results, *changed, *(f"grad_{name}" for name in layouts)]
        self._require_known(self._spec, "the harness's")
        self._returned = [[self._output(name, each) for name in each.values] for each in answers]
        buffers = [each | {"fixed": name in self._fixed} for name, each in layouts.items()]
        buffers = [each | {"role": "inout"} if each["name"] in changed else each for each in buffers]
        buffers = [with_tolerance(each, self._spec) for each in buffers]
        largest = (max(pair, key=lambda each: each["bytes"]) for pair in zip(*self._returned, strict=True))
        return [*buffers, *first.result_gradients.values(), *largest], self._call_for(answers)

    def _call_for(self, answers: list[Answer]) -> TensorCall:
        first, caller = answers[0], self._caller
        return TensorCall(
            pickled=self._pickled,
            names=caller.names,
            files=caller.files,
            tensors=self._described,
            weights=self._weights,
            has_state=any(each.has_state for each in answers),
            results=[each.results for each in answers],
            on_host=[name for name, value in first.values.items() if value.device.type == "cpu"],
            contiguous=[name for name, value in first.values.items() if value.is_contiguous()],
            result_gradients={name: each["name"] for name, each in first.result_gradients.items()},
            gradients={name.removeprefix("grad_"): name for name in first.values if caller.backward},
            records_graph=self._records_graph,
            seed=self._seed,
            any_dtype=False,
        )

    def _output(self, name: str, answer: Answer) -> Resolved:
        leaf = answer.results.get(name) or self._described[name.removeprefix("grad_")]
        buffer = nests.buffer_for(name, "out", answer.values[name]) | {"rtol": nests.default_rtol(leaf)}
        buffer = with_tolerance(buffer, self._spec)
        if name in answer.noise:
            return buffer | {"atol": max(buffer["atol"] or 0, answer.noise[name])}
        return buffer

    def _require_known(self, tolerance: Tolerance, whose: str) -> None:
        for key, table in (("rtol", tolerance["rtol"]), ("atol", tolerance["atol"])):
            for name in table if isinstance(table, dict) else ():
                if name not in self._names:
                    raise Refusal(
                        f"`{name}` in {whose} `{key}` is not an output; {suggest(name, self._names)}"
                    )

    def _outputs_of(self, input_set: int) -> list[Resolved]:
        own = {each["name"]: in_parts(each) for each in self._returned[input_set]}
        return [
            each | own.get(each["name"], Resolved())
            for each in self._outputs
            if each["name"] not in self._replaced
        ]

    def expect(self) -> OracleReport:
        for input_set in (0, 1):
            right = self._right.pop(0)
            for output in self._outputs_of(input_set):
                value = right.pop(output["name"])
                value = torch.zeros_like(value) if output["name"] in self._noise[input_set] else value
                value = self._arrays.to_parts(value) if "in_parts" in output else value
                self._set(input_set, output, value, self._title)
            right.clear()
        return self._report()

    def judge(self, poison: int, input_set: int, tolerance: Tolerance | None) -> OracleReport:
        if tolerance:
            self._require_known(tolerance, "the kernel's")
        return super().judge(poison, input_set, tolerance)
