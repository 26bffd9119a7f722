"""A problem's case in the oracle: one of the two kinds of case, with the problem's code for its functions."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from ...model.layout import Resolved
from ...model.plan import Harness, Tolerance, Values, function_files
from ..arrays import Array
from ..case import Case
from ..compare import ALL_ZEROS
from ..messages import OracleReport, Refusal, TensorCall
from ..pytorch import arguments, nests
from ..pytorch.case import TensorCase
from . import adapter_for
from .adapter import Unfit

_ROLE_ADVICE = r"\(if the kernel adds to it, [^)]*\)"  # a problem has no signature to edit


class ProblemCase(Case):
    def begin(self, harness: Harness, values: Values, seed: int) -> Values:
        device = str(self._arrays.extra_arguments["device"])
        self._adapter = adapter_for(harness["problem"], self._user, values, device, seed)
        self._adapter.parameters = harness["parameters"]
        with self._running_problem():
            return super().begin(harness, values, seed)

    @contextlib.contextmanager
    def _running_problem(self) -> Iterator[None]:
        try:
            yield
        except Unfit as unfit:
            raise Refusal(str(unfit), skip=True) from None
        except Refusal as refusal:
            raise self._adapter.explained(refusal) from None

    def _make_inputs(self, input_set: int, values: Values) -> Any:
        self._arrays.generator_arguments(self._seed, input_set)  # which seeds torch
        with self._user.running(str(self._harness["generator"])):
            return self._adapter.inputs(input_set)

    def _call_reference(self, given: dict[str, Any]) -> Any:
        reference = self._adapter.reference()
        with self._user.running(str(self._harness["reference"])):
            return reference(**given)

    def expect(self) -> OracleReport:
        with self._running_problem():
            return super().expect()

    def judge(self, poison: int, input_set: int, tolerance: Tolerance | None) -> OracleReport:
        report = super().judge(poison, input_set, tolerance)
        report["complaint"] = re.sub(_ROLE_ADVICE, "(it does not start as zeros)", report["complaint"])
        lines, site = report["complaint"].splitlines(), self._harness["problem"]["site"]
        if lines and all(ALL_ZEROS in line for line in lines) and not self._adapter.rejects_zeros:
            report["complaint"] += f"; {site} would pass it"
        return report


class TensorProblemCase(ProblemCase, TensorCase):
    def _load_reference(self) -> Callable[..., Any]:
        return self._adapter.reference()

    def _chooses_devices(self) -> bool:
        return False

    def _may_change(self, name: str, tensor: Array) -> bool:
        return self._adapter.may_change(name, tensor)

    def discover(self) -> tuple[list[Resolved], TensorCall]:
        with self._running_problem():
            buffers, call = super().discover()
        self._results = call["results"]
        return buffers, call | {"problem": self._harness["problem"], "any_dtype": self._adapter.any_dtype}

    def _check(self, check: str, input_set: int, outputs: dict[str, Array]) -> str:
        """The site's checker gets the arguments as they were before the call, and the result in its nest."""
        self.restore_inputs()
        arrays, expected, leaves = self._arrays, self._expected[input_set], self._results[input_set]
        tensors = {}
        for name, described in self._described.items():
            copy = self._caller.laid_out(self._caller.layouts[name], self._given(input_set, name), input_set)
            tensors[name] = arguments.as_given(copy, described)
        given, _ = arguments.unpack(
            self._pickled[input_set], tensors, self._user, function_files(self._harness)
        )
        values = {name: nests.from_buffer(arrays.copy(outputs[name]), leaf) for name, leaf in leaves.items()}
        pairs = {name: (arrays.flat(outputs[name]), expected[name].values) for name in leaves}
        complaint = self._adapter.check(given, nests.filled(self._nests[input_set], values), pairs)
        zeros = (expected[name].zeros_complaint(got) for name, (got, _) in pairs.items())
        return complaint or "\n".join(filter(None, zeros))

    def _given(self, input_set: int, name: str) -> Array:
        values = self._inputs[input_set][name]
        return self._arrays.from_parts(values) if self._caller.layouts[name]["dtype"][0] == "c" else values
