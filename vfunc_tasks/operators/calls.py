"""Runs an operator's kernel. All that depends only on the shapes is worked out once for each thread."""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch

from ..model import layout
from ..model.dtypes import DTYPES
from ..model.expressions import ExpressionError
from ..model.layout import INPUT_ROLES
from . import compiled, driver, python_code, streams
from .arguments import Arguments, Layout, overlap, require_fit
from .binding import Binding, Bound, Launch
from .choice import choose
from .description import Description, with_roles
from .with_setup import Instances

Run = Callable[[Sequence[Any]], Any]  # from an operator's arguments to what it returns

# Buffers were aligned like this when the kernel was checked, and it may rely on that for wide loads.
ALIGNMENT = 256
_TENSOR_FACTS = "type({0}), {0}.dtype, {0}.shape, {0}.stride(), {0}.device, {0}.requires_grad, {0}.is_neg()"
_TENSOR_FACTS += f", not {{0}}.data_ptr() % {ALIGNMENT}"
_MAX_SHAPES = 1024
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_BINDERS = {"module": compiled.bind_module, "library": compiled.bind_library, "python": python_code.bind}


class Call(NamedTuple):
    run: Run
    wants_gradient: bool  # an argument requires one


def _key_function(description: Description) -> Callable[..., tuple[object, ...]]:
    """From a call's arguments to all that its preparation depends on. It is generated, as a loop is slow."""
    inputs, facts = with_roles(description, *INPUT_ROLES), []
    for parameter in inputs:
        is_complex = any(
            DTYPES[typing["dtypes"][parameter["name"]]].part for typing in description["typings"]
        )
        facts.append(_TENSOR_FACTS + (", {0}.is_conj()" if is_complex else ""))
    facts += [
        "type({0}), {0}" if name in description["deciding"] else "type({0})"
        for name in description["numbers"]
    ]
    names = [f"a{index}" for index in range(len(facts))]
    source = f"lambda {', '.join(names)}: ({', '.join(map(str.format, facts, names))})"
    return cast(Callable[..., tuple[object, ...]], eval(source, {}))


class Calls:
    """`on_cpu` runs a call on CPU tensors in another process. That process itself has none."""

    def __init__(self, title: str, description: Description, folder: str, on_cpu: Run | None) -> None:
        self._title, self._description, self._folder, self._on_cpu = title, description, folder, on_cpu
        self._count, self._key = len(with_roles(description, *INPUT_ROLES)), _key_function(description)
        self._thread, self._instances = threading.local(), Instances()

    def find(self, arguments: Sequence[Any]) -> Call | None:
        """None unless the tensors are plain ones with memory. Raises if the arguments are wrong."""
        known: dict[Any, Call] = self._thread.__dict__
        try:
            return known[key := self._key(*arguments)]
        except KeyError:
            tensors = arguments[: self._count]
        except (AttributeError, RuntimeError, TypeError):
            return None
        if not all(type(tensor) in _PLAIN and tensor.device.type in ("cpu", "cuda") for tensor in tensors):
            return None
        if len(known) >= _MAX_SHAPES:
            known.clear()
        run = self._prepare(Arguments(self._title, self._description, arguments))
        call = known[key] = Call(run, any(tensor.requires_grad for tensor in tensors))
        return call

    def run(self, *arguments: Any) -> Any:
        if call := self.find(arguments):
            return call.run(arguments)
        checked = Arguments(self._title, self._description, arguments)
        if checked.device.type not in ("cpu", "cuda"):
            raise checked.refusal(f"the tensors must be on a CUDA GPU or the CPU, not on {checked.device}")
        return self._prepare(checked)(arguments)

    def _prepare(self, arguments: Arguments) -> Run:
        device = arguments.device
        if device.type == "cpu" and self._on_cpu:
            return self._with_separate_buffers(self._on_cpu)
        binding = self._binding(arguments)
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
            bound = self._bind(binding)
        run = _runner(binding, bound, self._count)
        return self._with_separate_buffers(_converting(binding, arguments, run))

    def _with_separate_buffers(self, run: Run) -> Run:
        """An input that shares memory with an `inout` buffer is copied first."""
        inputs = with_roles(self._description, *INPUT_ROLES)
        changed = {index: p["name"] for index, p in enumerate(inputs) if p["role"] == "inout"}
        if not changed or len(inputs) == 1:
            return run

        def separated(arguments: Sequence[Any]) -> Any:
            for index, parameter in enumerate(inputs):
                shared = [i for i in changed if i != index and overlap(arguments[i], arguments[index])]
                if shared and index in changed:
                    names = f"`{parameter['name']}` and `{changed[shared[0]]}`"
                    raise ValueError(f"{self._title}: {names} are both changed, and may share memory")
                if shared:
                    return self.run(*arguments[:index], arguments[index].clone(), *arguments[index + 1 :])
            return run(arguments)

        return separated

    def _binding(self, arguments: Arguments) -> Binding:
        description, (choice, code) = self._description, choose(arguments)
        values = arguments.values | choice["values"]
        groups = (INPUT_ROLES, ("out", "zeroed"), ("scratch",))
        buffers = [parameter for roles in groups for parameter in with_roles(description, *roles)]
        layouts = {p["name"]: arguments.layout(p, arguments.values) for p in buffers}
        for name in (p["name"] for p in buffers if p["role"] != "in" and layouts[p["name"]].may_overlap):
            raise arguments.refusal(f"the strides {list(layouts[name].strides)} make `{name}` overlap itself")
        try:
            geometry = layout.geometry(choice["launch"], values)
        except ExpressionError as error:
            raise arguments.refusal(f"the launch is impossible for these arguments: {error}") from None
        parameters = [p | {"dtype": arguments.dtypes[p["name"]]} for p in description["parameters"]]
        scalars = [parameter["name"] for parameter in with_roles(description, "scalar")]
        numbers = [name for name in description["numbers"] if name in scalars]
        known = arguments.values | choice["arguments"]
        constant = {name: known[name] for name in scalars if name not in numbers} | choice["arguments"]
        for name in scalars:
            require_fit(self._title, name, known[name], arguments.dtypes[name])
        title, device = f"{self._title} (kernel {choice['kernel']})", arguments.device
        return Binding(
            title,
            self._folder,
            code,
            device,
            parameters,
            layouts,
            numbers,
            constant,
            {name: value for name, value in choice["values"].items() if name not in choice["arguments"]},
            geometry,
        )

    def _bind(self, binding: Binding) -> Bound:
        on_gpu, kind, sizes = (
            binding.device.type == "cuda",
            binding.code["kind"],
            list(binding.layouts.values()),
        )
        no_threads = any(binding.geometry) and 0 in binding.geometry[:6]
        if no_threads and any(sizes[index].span for index in binding.places("out")):
            raise ValueError(f"{binding.title}: its grid or block is empty for these arguments")
        if no_threads or not any(sizes[index].span for index in binding.places(*layout.OUTPUT_ROLES)):
            return Bound(lambda buffers, numbers: None)
        if on_gpu:
            driver.ensure_context(binding.device.index)
        bind = compiled.bind_emulated_library if kind == "library" and not on_gpu else _BINDERS[kind]
        bound = Bound(self._instances.launcher(binding, bind)) if binding.code["has_setup"] else bind(binding)
        return bound._replace(launch=streams.in_order(binding, bound.launch)) if on_gpu else bound


def _allocator(device: Any, buffer: Layout) -> Callable[[], Any]:
    """The function that Inductor's code uses takes about half as long as `torch.empty_strided`."""
    quick = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)
    return functools.partial(quick, *buffer) if quick else functools.partial(buffer.allocate, device)


def _runner(binding: Binding, bound: Bound, inputs: int) -> Run:
    """For inputs that are laid out as the kernel expects."""
    device, zeroed, outputs = binding.device, binding.places("zeroed"), len(binding.places("out", "zeroed"))
    allocators = [
        (lambda: None) if name in bound.made else _allocator(device, buffer)
        for name, buffer in list(binding.layouts.items())[inputs:]
    ]
    launch: Launch = bound.launch
    index, end = device.index, inputs + len(binding.numbers)
    current_device = torch._C._cuda_getDevice if device.type == "cuda" else lambda: index

    def run(arguments: Sequence[Any]) -> Any:
        if current_device() != index:
            with torch.cuda.device(index):
                return run(arguments)
        buffers = [*arguments[:inputs]]
        for allocate in allocators:
            buffers.append(allocate())
        for place in zeroed:
            buffers[place].zero_()
        launch(buffers, arguments[inputs:end])
        return buffers[inputs] if outputs == 1 else tuple(buffers[inputs : inputs + outputs]) or None

    return run


def _converting(binding: Binding, arguments: Arguments, run: Run) -> Run:
    """Inputs with other strides or alignment are copied, and `inout` ones are copied back."""
    device, changed, copied = binding.device, binding.places("inout"), {}
    for index, (name, tensor) in enumerate(arguments.tensors.items()):
        wanted = binding.layouts[name]
        if wanted.matches(tensor) and (device.type == "cpu" or not tensor.data_ptr() % ALIGNMENT):
            continue
        if wanted.may_overlap and not wanted.matches(tensor):
            raise arguments.refusal(f"`{name}` must have the strides {wanted.strides}, not {tensor.stride()}")
        copied[index] = wanted
    if not copied:
        return run

    def converted(given: Sequence[Any]) -> Any:
        copies = list(given)
        for index, wanted in copied.items():
            copies[index] = wanted.copy_of(given[index])
        result = run(copies)
        for index in copied.keys() & changed:
            given[index].copy_(copies[index])
        return result

    return converted
