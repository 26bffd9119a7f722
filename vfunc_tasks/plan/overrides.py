"""Applies the command line's files and nvcc options, by changing the manifest to say the same."""

import posixpath
from collections.abc import Sequence
from typing import TypeVar

from pydantic import ValidationError

from ..errors import UsageError
from ..manifest.model import Harness, Kernel, Manifest, Profile, Project, Table, Target
from ..model.build_paths import ADHOC, PROBLEM
from . import flags, scan
from .context import Context, NamedFiles, Tree
from .sources import COMPILED, short_names

_Table = TypeVar("_Table", bound=Table)


def apply_overrides(manifest: Manifest, context: Context, tree: Tree) -> Manifest:
    named, options, sweep = context.overrides.named, context.overrides.flags, dict[str, list[int | str]]()
    if named and named.problem and (context.tuning.searching or context.tuning.trial):
        sweep, options = flags.repeated_defines(options)
    if options:
        manifest = manifest.model_copy(update={"project": _with_flags(manifest.project, options, context)})
    if not named or not named.files:
        return manifest
    if named.problem:
        names = short_names(list(named.files), set()) if sweep else {}
        kernels = {name: _valid(Kernel, source=file, defines=sweep) for file, name in names.items()}
        target = _valid(Target, kernels=list(kernels or named.files), problem=named.problem)
        return manifest.model_copy(
            update={"kernels": kernels or manifest.kernels, "targets": {PROBLEM: target}}
        )
    if not context.source_targets:
        return _standalone(manifest, named, tree)
    targets = dict(manifest.targets)
    for name in targets.keys() & context.source_targets:
        target = targets[name]
        to_root = "" if target.dir == "." else "../" * len(target.dir.split("/"))
        added = _valid(Target, kernels=[posixpath.join(to_root, file) for file in named.files])
        targets[name] = target.model_copy(update={"kernels": [*target.kernels, *added.kernels]})
    return manifest.model_copy(update={"targets": targets})


def _valid(table: type[_Table], **keys: object) -> _Table:
    try:
        return table.model_validate(keys)
    except ValidationError as invalid:
        raise UsageError(invalid.errors()[0]["msg"].removeprefix("Value error, ")) from None


def _with_flags(project: Project, options: Sequence[str], context: Context) -> Project:
    """The options add to the project's lists, but replace its `archs`, `std` and `rdc`."""
    try:
        given = flags.settings(options)
    except ValueError as error:
        raise UsageError(*str(error).split("; ")) from None
    if "archs" in given and context.archs:
        raise UsageError("the arch is given twice, by --arch and by an nvcc option")
    keys = project.model_dump(exclude_unset=True)
    for key, value in given.items():
        keys[key] = keys.get(key, []) + value if isinstance(value, list) and key != "archs" else value
    return _valid(Project, **keys)


def _standalone(manifest: Manifest, named: NamedFiles, tree: Tree) -> Manifest:
    """A manifest whose only target is the named files. The project's settings still apply."""
    files, driver = named.files, named.harness
    mains = [file for file in files if file.endswith(COMPILED) and tree.defines(file, "main")]
    programs = {file: [file] for file in files}
    if len(mains) == 1 and not any(file.endswith(".py") for file in files):  # they make one program
        programs = {mains[0]: list(dict.fromkeys([*mains, *files]))}
    kernels = {}
    for file, name in short_names(list(programs), set()).items():
        sources = [*programs[file], driver] if driver else programs[file]
        headers = tree.uses(sources, manifest.project.include, sorted(scan.LIBRARIES))
        # The driver may #include the kernel rather than link with it.
        own = [driver] if driver and tree.includes(driver, file) else programs[file]
        libs = [scan.LIBRARIES[header] for header in headers]
        if tree.uses(sources, manifest.project.include, ["cuda.h"]) and any(map(tree.calls_driver, sources)):
            libs.append("cuda")
        kernels[name] = _valid(Kernel, source=own, libs=libs)
    linked = driver and not all(kernel.source == [posixpath.normpath(driver)] for kernel in kernels.values())
    profiles = {"default": _valid(Profile, **named.profile)} if named.profile else {}
    harnesses = {ADHOC: _valid(Harness, source=driver)} if linked else {}
    # Not validated, since a kernel's name may hold what a path may not.
    target = Target.model_construct(
        kernels=[*kernels], harness=ADHOC if linked else None, profiles=[*profiles]
    )
    tables = {"kernels": kernels, "harnesses": harnesses, "targets": {ADHOC: target}, "profiles": profiles}
    return manifest.model_copy(update=tables)
