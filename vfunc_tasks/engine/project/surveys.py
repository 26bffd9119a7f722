"""Learns the tests of a LeetGPU challenge, which only its own code can tell. The answer is cached."""

import json
from typing import cast

from ...cache.store import key_of
from ...errors import VfuncError
from ...model import environment
from ...model.plan import Survey
from ...toolchain import interpreter
from .state import ProjectState


def survey(project: ProjectState, paths: list[str], python: str | None) -> Survey | str:
    """Text says why there is no answer. `python` is the interpreter that the manifest names."""
    files, store = project.files, project.store
    name = f"probes/{key_of(['survey', list(map(files.digest, paths)), project.vfunc_digest])}"
    if known := store.load(name):
        return cast(Survey, known)
    if project.request.explain:
        return "its tests are not known until it has been built or tested"
    found = interpreter.describe(files, store, interpreter.choose(files, python)[0])
    if found.lacks("torch"):
        return f"needs `torch` here, to list the challenge's tests: {found.how_to_install(['torch'])}"
    from ...measure.channel import command
    from ...toolchain.probe import ask

    argv = command(found.path, "problems.survey", list(map(files.absolute, paths)))
    answer = json.loads(ask(argv, environment.for_run(), quiet=True).splitlines()[-1])
    if isinstance(answer, str):
        raise VfuncError(f"the tests of {paths[0]} cannot be made: {answer}")
    store.save(name, answer)
    return cast(Survey, answer)
