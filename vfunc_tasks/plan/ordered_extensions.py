"""Plans an extension that a Python kernel asks of `torch.utils.cpp_extension` while it runs."""

from collections.abc import Sequence

from pydantic import ValidationError

from ..manifest.fields import check_path
from ..manifest.model import BuildSettings, Framework, Manifest
from ..model.digests import digest_of
from ..model.plan import Artifact, ExtensionOrder
from ..model.step import Step
from . import flags
from .context import Context, Tree
from .harnesses import Entry
from .kinds import extension
from .kinds.build import Build, Part
from .kinds.steps import Source
from .settings import Layer, merge
from .sources import COMPILED


def _for_nvcc(option: str) -> str:
    """One of the host compiler's options, as nvcc takes it."""
    if option.startswith("-Wl,"):
        return f"-Xlinker={option.removeprefix('-Wl,')}"
    shared = option.startswith(("-D", "-U", "-I", "-L", "-l", "-std=")) or not option.startswith("-")
    return option if shared else f"-Xcompiler={option}"


def _table(order: ExtensionOrder, options: Sequence[str]) -> BuildSettings:
    keys = flags.settings([*options, *map(_for_nvcc, order["link_flags"])])
    keys["include"] = [*order["include"], *keys.get("include", ())]
    try:
        return BuildSettings.model_validate(keys)
    except ValidationError as invalid:
        raise ValueError(invalid.errors()[0]["msg"].removeprefix("Value error, ")) from None


def plan(
    order: ExtensionOrder, target: str, name: str, context: Context, tree: Tree
) -> tuple[Artifact, dict[str, Step]]:
    """The artifact and its steps. Raises ValueError for a source or an option that cannot be used."""
    files = list(map(check_path, order["files"]))
    if unfit := next((file for file in files if not (file.endswith(COMPILED) and tree.is_file(file))), None):
        raise ValueError(f"there is no C++ or CUDA source `{unfit}`")
    texts = order["texts"].items()
    generated = {f"build/.gen/{digest_of(text.encode())[:16]}/{file}": text for file, text in texts}
    files += generated

    def part(options: Sequence[str]) -> Part:
        table = _table(order, [*options, f"-DTORCH_EXTENSION_NAME={order['name']}"])
        settings = merge([Layer(table, ("kernels", name))], Manifest(), context, tree)
        return Part(files, {}, [], "cuda", Framework(), settings, values={})

    cuda, host = part(order["cuda_flags"]), part(list(map(_for_nvcc, order["host_flags"])))
    entry, steps = Entry([], order["name"], None, bare=False), dict[str, Step]()
    build = Build(target, name, cuda, None, entry, context, tree, steps, {}, is_extension=True)
    sources = [
        Source(
            cuda if file.endswith(".cu") else host,
            file,
            [],
            {file: generated[file]} if file in generated else {},
        )
        for file in files
    ]
    return extension.from_sources(build, sources), steps
