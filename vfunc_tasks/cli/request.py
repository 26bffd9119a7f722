"""From parsed options to a request for the engine."""

import os
import re
from argparse import Namespace

from ..errors import UsageError
from ..model.request import Budget, BuildOptions, FileOptions, RemoteOptions, Request, RunOptions, Selection
from .options import LIMITS


def path_of(options: Namespace, path: str | None) -> str:
    """Where a path on the command line leads, given `-C`. Empty for an option that was not given."""
    return os.path.normpath(os.path.join(options.directory, path)) if path else ""


def require_one_place(options: Namespace) -> None:
    if "," in (options.on or ""):
        raise UsageError(f"`vfunc {options.row.name}` runs in one place here, and --on names several")


def request_for(options: Namespace) -> Request:
    """An option that the command lacks has its default."""
    given = vars(options).get
    paths, function = given("files", []), None
    if len(paths) == 1 and (named := re.fullmatch(r"(.+\.py):(\w+)", paths[0])):
        paths, function = [named[1]], named[2]
    artifact_dir = path_of(options, given("artifact_dir"))
    return Request(
        options.command,
        options.directory,
        Selection(
            given("target", ()), given("kernel", ()), given("case", ()), given("sample"), like=given("like")
        ),
        FileOptions(paths, function, given("harness"), problem=given("problem")),
        BuildOptions(given("arch", ()), given("flags", ()), given("emit", ()), given("nvcc"), given("ccbin")),
        RunOptions(
            seed=given("seed") or 0,
            timeout=given("timeout"),
            params=dict(given("param", ())),
            timer=given("timer"),
            warm=given("warm", False),
            against=given("against"),
            fail_slower=given("fail_slower"),
            args=options.passed,
            env=dict(given("env", ())),
        ),
        RemoteOptions(
            api_base=options.api_base,
            gpu_type=given("gpu_type"),
            detach=given("detach", False),
            allow_outside=given("allow_outside", False),
            image=given("image") or None,
            gpu_count=given("gpu_count"),
            capacity_wait=given("capacity_wait"),
            limits={name: limit for name in LIMITS if (limit := given(name))},
        ),
        on=given("on"),
        jobs=given("jobs"),
        budget=given("budget") or Budget(),
        fresh=given("fresh", False),
        artifact_dir=os.path.abspath(artifact_dir) if artifact_dir else None,
    )
