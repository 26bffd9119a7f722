"""Guesses a declared harness for kernels that nothing calls. The manifest gets it as comments."""

import re
from typing import NamedTuple

from ...model.dtypes import DTYPES
from .outline import Parameter, Symbol
from .scripts import Launcher
from .survey import stem
from .toml_writer import Table, Toml, UniqueNames, one_or_list
from .translation_units import TranslationUnit

_TYPES = {dtype.cpp: name for name, dtype in DTYPES.items() if not dtype.part}
_TYPES |= {f"{u}int{bits}_t": f"{u or 'i'}{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
_TYPES |= {"size_t": "u64", "long": "i64", "unsigned long": "u64", "char": "i8", "uint": "u32"}
_TYPES |= {"half": "f16", "nv_bfloat16": "bf16", "cudaStream_t": "stream"}
_LENGTH = re.compile(r"n|(\w+_)?(size|len|length|count|numel|elements)|num\w*", re.I)
_SIZE = re.compile(rf"{_LENGTH.pattern}|[mk]|(n_?)?(rows|cols)|width|height", re.I)


class Guess(NamedTuple):
    files: list[str]
    entry: str
    signature: tuple[str, ...]
    bare: bool  # the entry is a __global__ function
    settings: dict[str, Toml]


def for_source(files: list[str], unit: TranslationUnit, settings: dict[str, Toml]) -> Guess | None:
    """The entry is the last function that launches a kernel, or else the last kernel."""
    functions = [symbol for symbol in unit.own.defined or unit.defined if "member" not in symbol.specifiers]
    takes_buffers = [s for s in functions if any("*" in each.type for each in s.parameters or ())]
    kernels = [symbol for symbol in takes_buffers if "__global__" in symbol.specifiers]
    launchers = [symbol for symbol in takes_buffers if "<<<" in symbol.body and symbol not in kernels]
    if not launchers and not kernels:
        return None
    entry = (launchers or kernels)[-1]
    kinds = (part.split()[:1] for part in entry.template.split(",") if part.strip())
    instance = ", ".join("float" if kind in (["class"], ["typename"]) else "16" for kind in kinds)
    name = f"{entry.name}<{instance}>" if instance else entry.name
    return Guess(files, name, _signature(entry, kernels), not launchers, settings)


def for_python(launcher: Launcher) -> Guess:
    parameters = (Parameter(p, "int" if _SIZE.fullmatch(p) else "float*", False) for p in launcher.parameters)
    entry = Symbol(launcher.function, tuple(parameters), frozenset())
    return Guess([launcher.path], launcher.function, _signature(entry, []), False, {})


def _role(name: str, code: str) -> str:
    if re.search(rf"\batomic\w+\s*\(\s*&?\s*{name}\b", code):
        return "zeroed"
    uses = re.findall(rf"\b{name}\s*\[(?:[^\[\]]|\[[^\]]*\])*\]\s*([-+*/|&^]?=(?!=))?", code)
    return "in" if not any(uses) else "out" if set(uses) == {"="} else "inout"


def _signature(entry: Symbol, kernels: list[Symbol]) -> tuple[str, ...]:
    parameters = [p._replace(name=p.name or f"arg{i}") for i, p in enumerate(entry.parameters or ())]
    types = {p.name: _TYPES.get(p.type.rstrip("*&"), "f32") for p in parameters}
    code = entry.body if entry in kernels else "".join(kernel.body for kernel in kernels)
    buffers = [p for p in parameters if "*" in p.type]
    roles = {p.name: "in" if p.const else _role(p.name, code) for p in buffers}
    if set(roles.values()) == {"in"}:  # no write was seen, so the last writable buffer is the output
        writable = [p for p in buffers if not p.const] or buffers
        roles[writable[-1].name] = "out" if len(buffers) > 1 else "inout"
    integers = [name for name, dtype in types.items() if name not in roles and dtype[0] in "iu"]
    sizes = [name for name in integers if _SIZE.fullmatch(name)] or integers[:1] or ["n"]
    shapes = dict.fromkeys(roles, ", ".join(sizes[:2]))
    if len(roles) == 3 and sorted(map(str.lower, sizes)) == ["k", "m", "n"]:  # a matrix product
        k, m, n = sorted(sizes, key=str.lower)
        shapes = dict(zip(roles, (f"{m}, {k}", f"{k}, {n}", f"{m}, {n}"), strict=True))
    return tuple(
        f"{name}: {roles[name]} {dtype}[{shapes[name]}]" if name in roles else f"{name}: {dtype}"
        for name, dtype in types.items()
    )


def tables(guesses: list[Guess], names: UniqueNames) -> list[Table]:
    """Kernels with the same signature are most likely versions of one another, so they share a target."""
    groups: dict[tuple[str, ...], list[Guess]] = {}
    for guess in guesses:
        groups.setdefault(guess.signature, []).append(guess)
    found = []
    for signature, group in groups.items():
        function = group[0].entry.partition("<")[0].rpartition("::")[2]
        harness = names.take("harnesses", function)
        shapes = re.findall(r"\[(.*)\]", "\n".join(signature))
        sizes = shapes[-1].split(", ") if shapes else []
        scalars = (text.split(": ") for text in signature if "[" not in text and not text.endswith("stream"))
        case: dict[str, Toml] = {name: 1.0 if "f" in dtype else 1 for name, dtype in scalars}
        case |= dict.fromkeys(re.findall(r"\w+", " ".join(shapes)), 1000 if len(sizes) == 1 else 64)
        entry, reference = group[0].entry, f"reference.py:{function}"
        comments = {"signature": "a guess", "reference": "takes the inputs by name, returns the outputs"}
        values: dict[str, Toml] = {"entry": entry, "signature": list(signature), "reference": reference}
        found.append(Table("harnesses", harness, values, **comments))
        kernels = [_kernel(guess, entry, sizes, names) for guess in group]
        target: dict[str, Toml] = {"kernels": [kernel.name for kernel in kernels], "harness": harness}
        target |= {"test": [case]} if case else {}
        found += [*kernels, Table("targets", names.take("targets", function), target)]
    return found


def _kernel(guess: Guess, default_entry: str, sizes: list[str], names: UniqueNames) -> Table:
    values: dict[str, Toml] = {"source": one_or_list(guess.files)}
    if guess.entry != default_entry:
        values["entry"] = guess.entry
    if guess.bare and len(sizes) == 2:
        values |= {"grid": [f"ceil_div({size}, 16)" for size in reversed(sizes)], "block": [16, 16]}
    elif guess.bare:
        values |= {"grid": f"ceil_div({sizes[0]}, 256)", "block": 256}
    name = names.take("kernels", stem(guess.files[0]), guess.files[0].rpartition(".")[0])
    return Table("kernels", name, values | guess.settings)
