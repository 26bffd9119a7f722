"""Builds the extensions that Python kernels ask for while they run, as steps of the same cache."""

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from ...measure.measurement import Candidate, Measurement
from ...model.plan import Artifact, ExtensionOrder
from ...runtime.messages import BuiltExtension
from ..actions import CaseRun
from ..builds import outputs
from ..builds.steps import Builds
from ..project import plan_cache, planning


class Extensions:
    """For one case run. The libraries are staged in `folder`."""

    def __init__(self, builds: Builds, run: CaseRun, folder: str) -> None:
        self._builds, self._run, self._folder = builds, run, folder
        self._project = builds.context.project
        self._read: dict[str, list[str]] = defaultdict(list)  # by kernel: the files behind its extensions

    def build(self, candidate: Candidate, order: ExtensionOrder) -> BuiltExtension:
        """The candidate notes the library, for its next runner and for its time as the previous version."""
        builds = self._builds
        assert candidate.extensions is not None
        self._read[candidate.name] += order["files"]
        try:
            artifact = self._planned(candidate, order)
        except ValueError as error:
            return {
                "status": "build_failed",
                "message": f"the extension `{order['name']}`: {error}",
                "path": "",
            }
        steps = builds.closure(outputs.step_names(builds, artifact))
        with ThreadPoolExecutor(builds.processes.jobs) as pool:
            list(pool.map(builds.run, [step for step in steps if not step.inputs]))
        for step in steps:
            builds.run(step)
        if failure := outputs.failure(builds, artifact):
            return {"status": failure.status, "message": failure.message, "path": ""}
        sources = (
            path for path in builds.sources_read(artifact["steps"][0]) if not path.startswith("build/.gen/")
        )
        self._read[candidate.name] += map(self._project.files.absolute, sources)
        path = candidate.extensions[order["key"]] = builds.stage(artifact["steps"][0], self._folder)
        return {"status": "passed", "message": "", "path": path}

    def _planned(self, candidate: Candidate, order: ExtensionOrder) -> Artifact:
        from ...plan import ordered_extensions

        project, builds = self._project, self._builds
        files = [
            os.path.relpath(path, project.root) if self._is_inside(path) else path for path in order["files"]
        ]
        include = [
            os.path.relpath(path, project.root) if self._is_inside(path) else path
            for path in order["include"]
        ]
        context = planning.context_for(project.request, builds.context.machine)._replace(emit=[])
        name = builds.name_for(f"{candidate.name}/{order['name']}", repr(order | {"key": ""}))
        artifact, steps = ordered_extensions.plan(
            order | {"files": files, "include": include},
            self._run.target_name,
            name,
            context,
            plan_cache.tree_of(project, context),
        )
        for step in steps.values():
            builds.add(step)
        builds.ordered.append(artifact)
        return artifact

    def _is_inside(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self._project.root}/")

    def with_reads(self, name: str, measurement: Measurement) -> Measurement:
        """Add what the compilers read for the kernel, and for the baseline that it was compared with."""
        measurement, baseline = measurement.copy(), self._run.baseline
        if own := self._read[name]:
            measurement["read"] = [*(measurement.get("read") or ()), *own]
        if baseline and (read := measurement.get("baseline_read")) is not None:
            measurement["baseline_read"] = [*read, *self._read[baseline.name]]
        return measurement
