"""Merges the build settings of the project, a target, a harness, a framework and a kernel."""

import posixpath
import re
from typing import NamedTuple, cast

from ..manifest import Place, Problem
from ..manifest.expressions import template
from ..manifest.fields import check_flag, split_flags
from ..manifest.model import BuildSettings, Manifest
from ..model import archs as arch_names
from ..model.expressions import as_text, evaluate, names_in
from ..model.plan import Values
from .context import Context, Tree
from .problems import reported_at, require_known
from .sweeps import Table, crossed, tables_of


class Layer(NamedTuple):
    settings: BuildSettings
    place: Place
    base: str = "."  # the folder that its paths are relative to


class Settings(NamedTuple):
    archs: list[str]
    archs_restrict: bool  # they say what the kernel can run on, and are not just the project's default
    declared_archs: list[str]  # before --arch is applied
    std: str | None
    flags: list[str]
    defines: Table  # of one variant; empty until `for_variant`
    include: list[str]
    preinclude: list[str]
    libs: list[str]
    link_flags: list[str]
    rdc: bool
    deps: dict[str, list[str]]  # by dep: the folders of it that are searched
    define_tables: list[Table]
    templates: dict[str, Place]  # the flags and link flags that hold `{{ }}`

    def for_variant(self, defines: Table, values: Values) -> "Settings":
        """With these defines, and with the templates in the flags filled in."""
        if not self.templates:
            return self._replace(defines=defines)
        flags, link_flags = (self._filled(each, values) for each in (self.flags, self.link_flags))
        std = None if _sets_std(flags) else self.std
        return self._replace(
            defines=defines, flags=_with_default_flags(flags), link_flags=link_flags, std=std
        )

    def names_in_flags(self) -> set[str]:
        return {name for flag in self.templates for name in names_in(template(flag))}

    def _filled(self, flags: list[str], values: Values) -> list[str]:
        """A template may give several options, or none."""
        filled = []
        for flag in flags:
            if flag not in self.templates:
                filled.append(flag)
                continue
            with reported_at(self.templates[flag], values):
                words = split_flags(as_text(evaluate(template(flag), values)))
                filled += map(check_flag, cast(list[str], words))
        return filled


def _sets_std(flags: list[str]) -> bool:
    return any(re.match(r"--?std\b", flag) for flag in flags)


def join(base: str, path: str) -> str:
    joined = posixpath.normpath(posixpath.join(base, path))
    return f"./{joined}" if joined[0] in "-@" else joined


def _with_default_flags(given: list[str]) -> list[str]:
    """Add -O3 and -lineinfo unless overridden. nvcc warns of a repeated -O, so only the last one stays."""
    # What follows an option such as -Xptxas is for another tool.
    own = [index for index in range(len(given)) if not index or not given[index - 1].startswith("-X")]
    levels = [index for index in own if re.fullmatch(r"-O\d", given[index])]
    flags = [flag for index, flag in enumerate(given) if index not in levels and flag != "-lineinfo"]
    debug = {"-G", "--device-debug", "--generate-line-info"} & set(flags)
    return [given[levels[-1]] if levels else "-O3", *([] if debug else ["-lineinfo"]), *flags]


def _dep_folders(name: str, place: Place, manifest: Manifest, tree: Tree) -> list[str]:
    require_known(name, manifest.deps, place, f"unknown dep `{name}`")
    dep = manifest.deps[name]
    if not dep.path:
        return [f"${{dep:{name}}}/{folder}".removesuffix("/.") for folder in dep.include]
    if not tree.is_folder(dep.path):
        raise Problem(("deps", name, "path"), f"there is no folder `{dep.path}`")
    return [join(dep.path, folder) for folder in dep.include]


def merge(layers: list[Layer], manifest: Manifest, context: Context, tree: Tree) -> Settings:
    """Lists add up. For other keys, a later layer overrides an earlier one."""
    declared, restrict = ["native"], False
    std, rdc = "c++20" if context.cuda_major >= 12 else "c++17", False
    defines: list[Table] = [{}]
    templates: dict[str, Place] = {}
    include, preinclude, deps = [], [], {}
    for own, place, base in layers:
        if own.archs is not None:
            declared, restrict = own.archs, place != ("project",)
            if not declared:
                raise Problem((*place, "archs"), "`archs` is empty")
        std, rdc = own.std or std, rdc if own.rdc is None else own.rdc
        defines = crossed(defines, tables_of(own.defines, (*place, "defines")), (*place, "defines"))
        for key, given in (("flags", own.flags), ("link_flags", own.link_flags)):
            templates |= {flag: (*place, key) for flag in given if "{{" in flag}
        include += [join(base, folder) for folder in own.include]
        # A header that is not in `base` is left for the compiler to find on the include path.
        preinclude += [
            join(base, name) if tree.is_file(join(base, name)) else name for name in own.preinclude
        ]
        for index, name in enumerate(own.deps):
            deps[name] = _dep_folders(name, (*place, "deps", index), manifest, tree)
            include += deps[name]

    def resolved(names: list[str]) -> list[str]:
        native = arch_names.native(context.capability, context.supported)
        return list(dict.fromkeys(native if name == "native" else name for name in names))

    archs = resolved(declared)
    if context.archs:  # --arch replaces the project's list, but only selects from a list that restricts
        restrict = restrict and "native" not in declared
        archs = [arch for arch in resolved(context.archs) if arch in archs or not restrict]
    flags = _with_default_flags([flag for layer in layers for flag in layer.settings.flags])
    return Settings(
        archs=archs,
        archs_restrict=restrict,
        declared_archs=resolved(declared),
        std=None if _sets_std(flags) else std,
        flags=flags,
        defines={},
        include=list(dict.fromkeys(include)),
        preinclude=list(dict.fromkeys(preinclude)),
        libs=list(dict.fromkeys(lib for layer in layers for lib in layer.settings.libs)),
        link_flags=[flag for layer in layers for flag in layer.settings.link_flags],
        rdc=rdc,
        deps=deps,
        define_tables=defines,
        templates=templates,
    )
