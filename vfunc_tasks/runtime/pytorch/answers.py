"""Calls a tensor harness's reference on one input set, and finds all that a kernel must do likewise."""

from dataclasses import dataclass, field
from typing import Any

import torch

from ...model.layout import Resolved, in_parts
from ..arrays import Arrays
from ..messages import Argument, Leaf, Refusal
from ..usercode import UserCode
from . import arguments, nests, state

_NOISE_SHARE, _NOISE_MARGIN = 0.25, 16


@dataclass
class Answer:
    results: dict[str, Leaf] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)  # by output: the results, or else the gradients
    nest: Any = None  # what it returned, with names in place of the values
    after: dict[str, Any] = field(default_factory=dict)  # the inputs' memory, as it left that
    changed: set[str] = field(default_factory=set)  # the inputs that it wrote to
    replaced: set[str] = field(default_factory=set)  # the arguments' parts that it set anew
    has_state: bool = False  # it leaves the arguments unfit for another call, apart from their tensors
    result_gradients: dict[str, Resolved] = field(default_factory=dict)  # by result
    noise: dict[str, float] = field(default_factory=dict)  # an `atol` for each gradient that is only rounding

    @property
    def layout(self) -> object:
        """What both input sets must share. The results' shapes may differ, as those of `nonzero` do."""
        types = {name: leaf["type"] for name, leaf in self.results.items()}
        return types, list(self.values), self.result_gradients


@dataclass
class Reference:
    title: str
    function: Any
    user: UserCode
    files: list[str]  # the harness's
    arrays: Arrays
    seed: int
    names: list[str]  # of the positional arguments
    tensors: dict[str, Argument]
    layouts: dict[str, Resolved]
    weights: dict[str, str]
    records_graph: bool
    backward: bool

    def laid_out(self, buffer: Resolved, given: Any | None, input_set: int) -> Any:
        """A copy with the strides that the kernel gets. Without `given` it is drawn."""
        arrays, parts = self.arrays, in_parts(buffer)
        raw = torch.empty(buffer["bytes"], dtype=torch.uint8, device=arrays.extra_arguments["device"])
        given = arrays.to_parts(given) if given is not None and "in_parts" in parts else given
        arrays.write_input(raw, parts, given, self.seed, input_set)
        return arrays.view(raw, buffer)

    def answer(self, pickled: str, given: dict[str, Any], input_set: int) -> Answer:
        """It gets copies of the `given` tensors, and a module is left as it was."""
        copies = {name: self.laid_out(each, given[name], input_set) for name, each in self.layouts.items()}
        tensors = {name: arguments.as_given(copies[name], self.tensors[name]) for name in copies}
        own, attributes = (
            nests.weights(self.function) if self.weights else {},
            state.Attributes(self.function),
        )
        for name, weight in own.items():
            weight.data, tensors[self.weights[name]] = tensors[self.weights[name]].data, weight
        state.attach_gradients(tensors)
        versions = {name: tensor._version for name, tensor in tensors.items()}
        try:
            answer = self._call(pickled, tensors, given, input_set)
            answer.changed = {name for name, tensor in tensors.items() if tensor._version != versions[name]}
            answer.has_state |= attributes.numbers_changed
        finally:
            attributes.restore()
            for name, weight in own.items():
                weight.data, weight.grad = given[self.weights[name]].view(weight.dtype), None
        answer.changed |= {name for name, copy in copies.items() if not _equal(copy, given[name])}
        answer.after = copies
        return answer

    def _call(self, pickled: str, tensors: dict[str, Any], given: dict[str, Any], input_set: int) -> Answer:
        positional, keywords = arguments.unpack(pickled, tensors, self.user, self.files)
        named = dict(zip(self.names, positional, strict=True)) | keywords
        before = state.leaves(named, self.function, self.weights)
        marks, fingerprint = (
            {n: state.mark(each) for n, each in before.items()},
            state.fingerprint(named, tensors),
        )
        arguments.seed_torch(self.seed)
        with self.user.running(self.title), torch.set_grad_enabled(self.records_graph):
            returned = self.function(*positional, **keywords)
        after = state.leaves(named, self.function, self.weights)
        new = {n: each for n, each in after.items() if state.mark(each) != marks.get(n)}
        new = {n: each for n, each in new.items() if not (n in given and _equal(each, given[n]))}
        answer = Answer(
            replaced=set(new), has_state=bool(new) or fingerprint != state.fingerprint(named, tensors)
        )
        values = dict(nests.walk(returned, nests.RESULT))
        values |= {} if self.backward else {name + state.AFTERWARDS: value for name, value in new.items()}
        answer.results, answer.nest = self._described(values), nests.with_names(returned, nests.RESULT)
        if self.backward:
            self._add_gradients(answer, tensors, values, input_set)
        else:
            answer.values = {
                name: nests.comparable(each, answer.results[name]) for name, each in values.items()
            }
        return answer

    def _described(self, values: dict[str, Any]) -> dict[str, Leaf]:
        if len(values) > nests.MAX_LEAVES:
            raise Refusal(f"{self.title} returns more than {nests.MAX_LEAVES:,} values, the limit")
        found = {}
        for name, value in values.items():
            if not (leaf := nests.leaf_of(value)):
                what = f"`{name}` {nests.describe(value)}"
                raise Refusal(
                    f"{self.title} returned {what}; only dense tensors and 64-bit numbers can be compared"
                )
            found[name] = leaf
        return found

    def _add_gradients(
        self, answer: Answer, tensors: dict[str, Any], results: dict[str, Any], input_set: int
    ) -> None:
        """A gradient is linear in those of the results. One that is not is zero but for rounding."""
        outputs = {name: value for name, value in results.items() if getattr(value, "requires_grad", False)}
        if not outputs:
            raise Refusal(f"no result of {self.title} has a gradient, so `backward` has nothing to check")
        for name, value in outputs.items():
            buffer = nests.buffer_for(f"grad_{name}", "out", value)
            answer.result_gradients[name] = buffer | {"role": "in", "fill": ["normal", 0, 1]}
        drawn = [self.laid_out(buffer, None, input_set) for buffer in answer.result_gradients.values()]
        leaves = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
        with self.user.running(f"the backward pass of {self.title}"):
            ends = [*outputs.values()], [*leaves.values()]
            tripled = torch.autograd.grad(*ends, [3 * each for each in drawn], True, allow_unused=True)
            found = torch.autograd.grad(*ends, drawn, allow_unused=True)
        for name, gradient, other in zip(leaves, found, tripled, strict=True):
            if gradient is not None:
                value, other = (
                    nests.comparable(each.to_dense(), self.tensors[name]) for each in (gradient, other)
                )
                if value.numel() and (other / 3 - value).abs().mean() > _NOISE_SHARE * value.abs().mean():
                    answer.noise[f"grad_{name}"] = _NOISE_MARGIN * float(
                        max(value.abs().max(), other.abs().max())
                    )
                answer.values[f"grad_{name}"] = value


def _equal(value: Any, given: Any) -> bool:
    """Bit for bit."""
    if not isinstance(value, torch.Tensor) or (value.shape, value.itemsize) != (given.shape, given.itemsize):
        return False
    return bool(torch.equal(nests.bits(value), nests.bits(given).to(value.device)))
