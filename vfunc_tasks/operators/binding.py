"""What every kind of kernel is given in order to prepare its launch for one shape of call."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..model.plan import Parameter, Values
from .arguments import Layout
from .description import Code

# It takes the buffers, in the order of `Binding.layouts`, and the operator's numbers. It puts its outputs in
# the list, in place of None, if it makes them itself.
Launch = Callable[[list[Any], Sequence[Any]], None]


class Binding(NamedTuple):
    title: str  # names the operator and its kernel in messages
    folder: str  # the bundle's
    code: Code
    device: Any
    parameters: list[Parameter]  # with this call's types
    layouts: dict[str, Layout]  # of the inputs, then the outputs, then the scratch buffers
    numbers: list[str]  # the scalars that come with each call
    values: Values  # the other scalars, and those for which the variant has a value of its own
    params: Values  # the variant's other defines and params
    geometry: list[int]

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.code['file']}"

    def places(self, *roles: str) -> list[int]:
        """Where the buffers with these roles are in a launch's list."""
        names = {parameter["name"] for parameter in self.parameters if parameter["role"] in roles}
        return [index for index, name in enumerate(self.layouts) if name in names]


class Bound(NamedTuple):
    launch: Launch
    setup: Launch | None = None  # the kernel's own `setup`
    made: frozenset[str] = frozenset()  # the outputs that it makes itself
