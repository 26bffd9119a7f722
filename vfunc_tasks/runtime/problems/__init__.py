"""Runs the code of public problems, in the oracle and the runner. `plan/formats/` reads their cases."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...model.plan import ProblemSpec, Values
    from ..usercode import UserCode
    from .adapter import Adapter


def adapter_for(spec: "ProblemSpec", user: "UserCode", values: "Values", device: str, seed: int) -> "Adapter":
    """Each format's module has a class `Problem`."""
    adapter: Adapter = import_module(f".{spec['format']}", __package__).Problem(
        spec, user, values, device, seed
    )
    return adapter
