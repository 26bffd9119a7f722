"""Chooses the variant for a call, and its code for the call's device."""

import itertools

import torch

from ..model import archs, winners
from .arguments import Arguments
from .description import ANY_GPU, CPU, Choice, Code


def _code_for(choice: Choice, capability: int | None) -> Code | None:
    """`capability` is None for the CPU."""
    built = [arch for code in choice["codes"] for arch in code["archs"] if arch not in (CPU, ANY_GPU)]
    wanted = CPU if capability is None else archs.best(built, capability) or ANY_GPU
    return next((code for code in choice["codes"] if wanted in code["archs"]), None)


def _no_code(arguments: Arguments, gpu: str | None, capability: int | None) -> RuntimeError:
    codes = (code for choice in arguments.description["choices"] for code in choice["codes"])
    if not (built := {arch for code in codes for arch in code["archs"]} - {CPU}):
        return RuntimeError(
            f"{arguments.title}: it has only emulated code, so its tensors must be on the CPU"
        )
    if not gpu:
        return RuntimeError(f"{arguments.title}: it has no emulated code, so its tensors must be on a GPU")
    message = f"it was built for {', '.join(sorted(built))}, and this {gpu} is sm_{capability}"
    return RuntimeError(
        f"{arguments.title}: {message}; add that to the project's `archs`, and export it again"
    )


def _objection(arguments: Arguments, choice: Choice) -> str:
    """Why the variant cannot take this call. Empty if it can."""
    values = arguments.values | choice["values"]
    for phrase, tree in choice["conditions"].items():
        if not arguments.evaluate(f"whether the kernel {phrase}", tree, values):
            here = arguments.listing(tree)
            return f"kernel {choice['kernel']} {phrase}" + (f", but here {here}" if here else "")
    return ""


def choose(arguments: Arguments) -> tuple[Choice, Code]:
    """The first kernel that can take the call. Of a tuned one, the winner for this GPU and these sizes."""
    gpu = capability = None
    if arguments.device.type == "cuda":
        properties = torch.cuda.get_device_properties(arguments.device)
        gpu, capability = properties.name, 10 * properties.major + properties.minor
    if not (runnable := [each for each in arguments.description["choices"] if _code_for(each, capability)]):
        raise _no_code(arguments, gpu, capability)
    passing = arguments.description["numbers"].keys() - arguments.description["deciding"]
    case = {name: value for name, value in arguments.values.items() if name not in passing}
    for _, group in itertools.groupby(runnable, lambda choice: choice["kernel"].partition("[")[0]):
        variants = list(group)
        won = [(where, choice) for choice in variants for where in choice["won"]]
        # A winner on another GPU was checked too, so it serves where no default variant can.
        defaults = sorted(variants, key=lambda choice: not choice["default"])
        choice = winners.choose(won, defaults, gpu, case, lambda c: not _objection(arguments, c))
        if choice and (code := _code_for(choice, capability)):
            return choice, code
    raise arguments.refusal("; ".join(dict.fromkeys(_objection(arguments, each) for each in runnable)))
