"""One case in the oracle: its inputs, its expected outputs, and the verdict on a kernel's."""

import math
from typing import Any

import numpy as np

from ..model.dtypes import DTYPES
from ..model.layout import INPUT_ROLES, OUTPUT_ROLES, Resolved, in_parts
from ..model.plan import Harness, Tolerance, Values
from .arrays import HOST, Array, Arrays, numpy_type, to_torch
from .compare import Expectation, count_unwritten
from .messages import OracleReport, Refusal
from .usercode import UserCode

_MORE_DRAWS = 8
_NOT_REAL = "are not real numbers of a supported type in a dense array"


class Case:
    """A case has two input sets, so that a kernel cannot save one answer and give it again."""

    def __init__(self, user: UserCode, arrays: Arrays) -> None:
        self._user, self._arrays = user, arrays
        self._inputs: list[dict[str, Array]] = [{}, {}]
        self._expected: list[dict[str, Expectation]] = [{}, {}]
        self._notes: list[str] = []
        self._widened = False
        self._arena: Array = None  # its bytes

    def begin(self, harness: Harness, values: Values, seed: int) -> Values:
        """Returns the scalars that the harness's generator derives, if it has one."""
        self._harness, self._seed, self._given_values = harness, seed, values
        if not (generator := harness["generator"]):
            return {}
        first, derived = self._generate(generator, 0, values)
        second, again = self._generate(generator, 1, values)
        shapes = [{name: array.shape for name, array in made.items()} for made in (first, second)]
        if again != derived or shapes[0] != shapes[1]:
            second = first
            why = "gives other sizes or scalars for another seed"
            self._notes = [f"{generator} {why}, so its buffers are the same in every launch"]
        self._inputs = [first, dict(second)]
        return derived

    def _make_inputs(self, input_set: int, values: Values) -> Any:
        given = self._arrays.generator_arguments(self._seed, input_set) | values
        return self._user.call(str(self._harness["generator"]), given)

    def _call_reference(self, given: dict[str, Any]) -> Any:
        return self._user.call(str(self._harness["reference"]), given)

    def _generate(self, generator: str, input_set: int, values: Values) -> tuple[dict[str, Array], Values]:
        arrays, made = self._arrays, self._make_inputs(input_set, values)
        if not isinstance(made, dict):
            raise Refusal(f"{generator} must return a dict of buffers and scalars by name")
        roles = {parameter["name"]: parameter["role"] for parameter in self._harness["parameters"]}
        buffers, derived = {}, {}
        for name, value in made.items():
            array, role = self._converted(value, generator), roles.get(name, "scalar")
            if role in INPUT_ROLES:
                buffers[name] = array
            elif array.ndim == 0 and arrays.is_real(array) and role == "scalar":
                derived[name] = array.item()
            else:
                raise Refusal(f"{generator} returned `{name}`, which is no input and no number")
        return buffers, derived

    def allocate_on_gpu(self, size: int) -> str:
        """Give the case an arena of its own there. Returns its handle; empty if it cannot be shared."""
        self._arena, handle = self._arrays.gpu_arena(size) or (None, "")
        return handle

    def fill(self, parameters: list[Resolved], values: Values, host_size: int) -> list[str]:
        """Write the inputs into the arena, which is the host's if that has a size.

        Returns each scalar parameter's bytes, in hex.
        """
        if host_size:
            self._arena = self._arrays.host_arena(host_size)
        self._values = values
        self._buffers = [in_parts(p) for p in parameters if p["role"] in INPUT_ROLES]
        self._outputs = [in_parts(p) for p in parameters if p["role"] in OUTPUT_ROLES]
        scalars = []
        for parameter in (p for p in parameters if p["role"] == "scalar"):
            value = np.array(values.get(parameter["name"], 0)).astype(numpy_type(parameter["dtype"]))
            scalars.append(value.tobytes().hex())
            # The reference sees what the kernel sees. It gets no value for a scalar that variants supply.
            if DTYPES[parameter["dtype"]].is_float and parameter["name"] in values:
                values[parameter["name"]] = float(value.real)
        self._write_inputs()
        self._written = self._fingerprints()
        return scalars

    def _bytes(self, buffer: Resolved, offset: int) -> Array:
        return self._arena[offset : offset + buffer["bytes"]]

    def _write_inputs(self) -> None:
        for buffer in self._buffers:
            first = self._inputs[0][buffer["name"]] = self._write(buffer, 0)
            self._inputs[1][buffer["name"]] = first if buffer["fixed"] else self._write(buffer, 1)

    def _write(self, buffer: Resolved, input_set: int) -> Array:
        given, generator = self._inputs[input_set].get(buffer["name"]), self._harness["generator"]
        if given is not None and "in_parts" in buffer:
            given = self._arrays.to_parts(given)
        if given is not None and list(given.shape) != buffer["shape"]:
            shapes = f"{list(given.shape)}, but the signature says {buffer['shape']}"
            raise Refusal(f"{generator} made `{buffer['name']}` with shape {shapes}")
        if given is not None and not self._arrays.is_real(given):
            raise Refusal(f"{generator} made {given.dtype} values for `{buffer['name']}`, which {_NOT_REAL}")
        raw = self._bytes(buffer, buffer["input_offsets"][input_set])
        return self._arrays.write_input(raw, buffer, given, self._seed, input_set)

    def _fingerprints(self) -> list[int]:
        spans = (self._bytes(p, offset) for p in self._buffers for offset in p["input_offsets"])
        return list(map(self._arrays.fingerprint, spans))

    def restore_inputs(self) -> None:
        """Make them again if a kernel's stray write has reached the arena."""
        if self._fingerprints() != self._written:
            self._inputs = [{}, {}]
            self.begin(self._harness, self._given_values, self._seed)
            self._write_inputs()
            if self._fingerprints() != self._written:
                raise Refusal("a kernel overwrote the case's inputs, and the generator cannot repeat them")

    def expect(self) -> OracleReport:
        """Call the reference, if it is a Python function."""
        reference = self._harness["reference"]
        if self._harness["check"]:
            self._user.load(self._harness["check"])
        if reference and not reference.startswith("kernel:"):
            for input_set in (0, 1):
                self._expect(reference, input_set)
        return self._report()

    def _expect(self, reference: str, input_set: int) -> None:
        for output, value in self._answers(reference, self._inputs[input_set]):
            self._set(input_set, output, value, reference)

    def _answers(self, reference: str, given: dict[str, Array]) -> list[tuple[Resolved, Array]]:
        answer = self._call_reference(self._arguments(given, {}))
        names = [output["name"] for output in self._outputs]
        if isinstance(answer, dict):
            answer = tuple(answer[name] for name in names if name in answer)
        elif not isinstance(answer, tuple) and not (isinstance(answer, list) and len(names) > 1):
            answer = () if answer is None else (answer,)
        if len(answer) != len(names):
            raise Refusal(f"{reference} returned {len(answer)} values for the outputs {', '.join(names)}")
        pairs = zip(self._outputs, (self._converted(value, reference) for value in answer), strict=True)
        return [
            (each, self._arrays.to_parts(value) if "in_parts" in each else value) for each, value in pairs
        ]

    def _converted(self, value: object, function: str) -> Array:
        try:
            return self._arrays.from_user(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise Refusal(f"{function} returned something that is not an array: {error}") from None

    def _widen_tolerances(self) -> bool:
        """A sum may cancel by chance and leave too small an `atol`, so find its size for other inputs."""
        reference = self._harness["reference"]
        if self._widened or self._harness["generator"] or not reference or reference.startswith("kernel:"):
            return False
        self._widened, seen = True, dict[str, list[Array]]()
        uncertain = {name for each in self._expected for name in each if each[name].has_few_values}
        self.restore_inputs()
        for input_set in range(2, 2 + _MORE_DRAWS):
            varying = (p for p in self._buffers if not p["fixed"])
            drawn = {p["name"]: self._arrays.draw(p, self._seed, input_set) for p in varying}
            for output, value in self._answers(reference, self._inputs[0] | drawn):
                if output["name"] in uncertain:
                    seen.setdefault(output["name"], []).append(self._arrays.copy(value))
        for name, expected in (*self._expected[0].items(), *self._expected[1].items()):
            if expected.has_few_values:
                expected.widen_atol(seen[name])
        return True

    def adopt(self, poison: int, input_set: int) -> OracleReport:
        """Take the reference kernel's outputs, which are now in the arena, as the right ones."""
        arrays = self._arrays
        for output in self._outputs:
            raw = self._bytes(output, output["output_offset"])
            got = arrays.copy(arrays.view(raw, output))
            raw[:] = 0  # or the next kernel could read the answer from the arena
            missed = count_unwritten(arrays, arrays.flat(got), poison)
            if missed and poison == 0xFF and output["role"] == "out" and DTYPES[output["dtype"]].is_float:
                return self._report(f"{missed:,} elements of `{output['name']}` were never written")
            self._set(input_set, output, got, "the reference kernel")
        return self._report()

    def _outputs_of(self, input_set: int) -> list[Resolved]:
        return self._outputs

    def judge(self, poison: int, input_set: int, tolerance: Tolerance | None) -> OracleReport:
        """Compare the outputs now in the arena with the expected ones, or pass them to the `check`.

        `tolerance` is the kernel's own, if it has one.
        """
        check, complaints, outputs, own_notes = self._harness["check"], [], {}, []
        for output in self._outputs_of(input_set):
            raw = self._bytes(output, output["output_offset"])
            got = outputs[output["name"]] = self._arrays.view(raw, output)
            if _gaps_written(self._arrays, raw, output, poison):
                complaints.append(f"wrote into the gaps that the strides of `{output['name']}` leave")
            if not check:
                usual = self._expected[input_set][output["name"]]
                expected = usual.with_tolerance(tolerance)
                complaint = expected.complaint(got, poison)
                if complaint and expected.atol_uncertain and self._widen_tolerances():
                    complaint = usual.with_tolerance(tolerance).complaint(got, poison)
                complaints.append(complaint)
                if expected is not usual:
                    own_notes.append(expected.warning(None) or f"it has its own {expected.tolerance}")
            elif "tensors" not in self._harness and _never_written(self._arrays, got, output, poison):
                complaints.append(f"`{output['name']}` was never written")
        if check and not complaints:
            complaints.append(self._check(check, input_set, outputs))
        return self._report("\n".join(filter(None, complaints))) | {"own_notes": own_notes}

    def _check(self, check: str, input_set: int, outputs: dict[str, Array]) -> str:
        self.restore_inputs()
        try:
            answer = self._user.call(check, self._arguments(self._inputs[input_set], outputs))
        except Refusal as refusal:
            if refusal.details.get("assertion"):
                return str(refusal).removesuffix(": ")
            raise
        if isinstance(answer, str):
            return answer and f"{check}: {answer}"
        verdict = HOST.from_user(True if answer is None else answer)
        if verdict.dtype != bool or verdict.size != 1:
            raise Refusal(f"{check} must return True, False, a complaint as text, or nothing")
        return "" if verdict.item() else f"{check} returned False"

    def _arguments(self, given: dict[str, Array], outputs: dict[str, Array]) -> dict[str, Any]:
        """What a reference or check may take. The arrays are copies, since it may change them in place."""
        arrays = self._arrays
        convert = to_torch if self._harness["arrays"] == "torch" and arrays is HOST else arrays.copy
        split = {each["name"] for each in (*self._buffers, *self._outputs) if "in_parts" in each}
        named = [*given.items(), *outputs.items()]
        joined = [(name, arrays.from_parts(values) if name in split else values) for name, values in named]
        before = {f"{name}_in": values for name, values in joined[: len(given)] if name in outputs}
        buffers = {name: convert(values) for name, values in (before | dict(joined)).items()}
        return arrays.extra_arguments | self._values | buffers

    def _set(self, input_set: int, output: Resolved, value: Array, origin: str) -> None:
        name, shape = output["name"], output["shape"]
        if not self._arrays.is_real(value):
            raise Refusal(f"{origin} returned {value.dtype} values for `{name}`, which {_NOT_REAL}")
        if [n for n in value.shape if n != 1] != [n for n in shape if n != 1]:
            raise Refusal(f"{origin} returned shape {[*value.shape]} for `{name}`, which has shape {shape}")
        self._expected[input_set][name] = Expectation(output, value, self._arrays)

    def _report(self, complaint: str = "") -> OracleReport:
        first, second = self._expected
        notes = list(filter(None, (expected.warning(second.get(name)) for name, expected in first.items())))
        read = self._user.files_read()
        return {"complaint": complaint, "notes": self._notes + notes, "own_notes": [], "read": read}


def _never_written(arrays: Arrays, got: Array, output: Resolved, poison: int) -> bool:
    """Whether the output is all poison, and that is no plausible answer: NaN, or a huge and wide float."""
    dtype, count = DTYPES[output["dtype"]], math.prod(output["shape"])
    if not (count and output["role"] == "out" and dtype.is_float and (poison == 0xFF or dtype.size > 1)):
        return False
    return count_unwritten(arrays, arrays.flat(got), poison) == count


def _gaps_written(arrays: Arrays, raw: Array, output: Resolved, poison: int) -> bool:
    size = DTYPES[output["dtype"]].size
    if len(raw) <= size * math.prod(output["shape"]):
        return False
    before, rest = {"out": poison, "zeroed": 0, "inout": 0xFF}[output["role"]], arrays.copy(raw)
    strides = [*(size * stride for stride in output["strides"]), 1]
    arrays.view(rest, Resolved(dtype="u8", shape=[*output["shape"], size], strides=strides))[...] = before
    return bool((rest != before).any())
