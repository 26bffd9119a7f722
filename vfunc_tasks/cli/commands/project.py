"""The commands that read or tidy a project, and run no kernel or compiler themselves."""

import contextlib
import os
import subprocess
from argparse import Namespace
from collections.abc import Iterator
from typing import TypedDict

from ...api.session import Session
from ...engine.builds import exports, outputs
from ...engine.builds.steps import Builds
from ...engine.project.selection import TargetSelection, select
from ...errors import UsageError, VfuncError
from ...model.commands import BUILD, TEST
from ...model.plan import CaseSet, Values, artifacts_of
from ...model.request import Selection
from ..output.names import plural
from ..output.report import Report
from ..request import path_of, request_for

_HARNESSES = {"none": "programs", "driver": "with a driver", "declared": "with a declared harness"}
_EXPORTERS = {"ninja": exports.ninja, "compdb": exports.compdb}


class _CaseListing(TypedDict):
    label: str
    values: Values


class _TargetListing(TypedDict):
    name: str
    harness: str
    baseline: str | None
    kernels: list[str]
    test: list[_CaseListing]
    bench: list[_CaseListing]


@contextlib.contextmanager
def _opened(options: Namespace, report: Report, only_looks: bool = True) -> Iterator[Builds]:
    request = request_for(options)._replace(explain=only_looks)
    with Session() as session, session.open(request, report.show) as context:
        yield Builds(context, session.processes)


def _listing(selected: TargetSelection) -> _TargetListing:
    def cases(case_set: CaseSet) -> list[_CaseListing]:
        found = (selected.target["cases"][index] for index in selected.cases)
        return [{"label": c["label"], "values": c["values"]} for c in found if case_set in c["sets"]]

    return _TargetListing(
        name=selected.name,
        harness=selected.target["harness"],
        baseline=selected.target["baseline"],
        kernels=[variant["name"] for variant in selected.variants],
        test=cases("test"),
        bench=cases("bench"),
    )


def list_targets(options: Namespace, report: Report) -> int:
    with _opened(options, report) as builds:
        context = builds.context
        listings = list(map(_listing, select(context.plan, context.request, context.project.root, BUILD)))
    for target in listings if report.form == "text" else ():
        report.out.write(f"{report.out.paint(target['name'], 'bold')} ({_HARNESSES[target['harness']]})\n")
        kernels = [f"{name} (baseline)" if name == target["baseline"] else name for name in target["kernels"]]
        labels = {key: [case["label"] for case in target[key] if case["label"]] for key in ("test", "bench")}
        for title, names in {"kernels": kernels, **labels}.items():
            if names:
                report.out.status(title, "\n".join(names), "dim")
    return report.finish(code=0, targets=listings)


def check(options: Namespace, report: Report) -> int:
    with _opened(options, report) as builds:
        context = builds.context
        everything = context.request._replace(selection=Selection(list(context.plan["targets"])))
        targets = select(context.plan, everything, context.project.root, BUILD)
        problems = {
            f"{target.name}/{variant['name']}: {obstacle.message}": obstacle.status
            for target in targets
            for variant in target.variants
            for artifact in target.artifacts(variant)
            if (obstacle := outputs.obstacle(builds, artifact))
        }
    for problem, status in problems.items():
        if status != "skipped":
            raise VfuncError(problem)
        report.warn(f"{problem}, so it will be skipped")
    kernels, cases = sum(len(each.variants) for each in targets), sum(len(each.cases) for each in targets)
    counts = {"target": len(targets), "kernel": kernels, "case": cases}
    report.err.status("Checked", "vfunc.toml: " + ", ".join(f"{n} {plural(n, w)}" for w, n in counts.items()))
    return report.finish(code=0, targets=list(map(_listing, targets)))


def clean(options: Namespace, report: Report) -> int:
    """Remove only what vfunc put in build/, since another tool may use that folder too."""
    with _opened(options, report) as builds:
        project, programs = builds.context.project, []
        with contextlib.suppress(VfuncError):  # a broken manifest must not keep anyone from cleaning
            programs = [artifact["stem"] for artifact in artifacts_of(builds.context.plan)]
        removed = project.build.clean(programs)
    shown = (f"vfunc's files in {p}" if os.path.isdir(f"{project.root}/{p}") else p for p in removed)
    report.err.status("Removed", ", ".join(shown) or "nothing")
    return report.finish(code=0, paths=removed)


def _export_wheel(options: Namespace, report: Report) -> int:
    from ...api.shipping import export_wheel

    if options.case:
        raise UsageError("a wheel's kernels are checked in all of their test cases", "leave out --case")
    report.command = TEST
    path = export_wheel(request_for(options), path_of(options, options.output), report.show)
    report.err.status("Wrote", path)
    return report.finish(code=0, paths=[path])


def export(options: Namespace, report: Report) -> int:
    if options.what == "wheel":
        return _export_wheel(options, report)
    if options.output:
        raise UsageError("--output is for `vfunc export wheel`")
    with _opened(options, report, only_looks=False) as builds:
        path = _EXPORTERS[options.what](builds)
    report.err.status("Wrote", path)
    return report.finish(code=0, paths=[path])


def run_ninja(options: Namespace, report: Report) -> int:
    import ninja

    with _opened(options, report, only_looks=False) as builds:
        exports.ninja(builds)
    packaged = os.path.join(ninja.BIN_DIR, "ninja")
    return subprocess.call([packaged, "-C", f"{builds.context.project.root}/build", *options.passed])


def init(options: Namespace, report: Report) -> int:
    from ...importers.init import initialize

    paths, notes = initialize(options.directory, options.course)
    for path in paths:
        report.err.status("Wrote", path)
    for note in notes:
        report.err.note(note)
    return report.finish(code=0, paths=paths)
