"""Chooses the pool and image for each target, and remembers what kind of worker a pool has."""

import math
import os
import time
from functools import cached_property

from ..cache.store import key_of
from ..engine.project.machine import DescribedMachine
from ..engine.project.planning import plan_for
from ..engine.project.selection import select, whole_kernels
from ..engine.project.state import Memory, ProjectState
from ..errors import VfuncError
from ..model.commands import BUILD
from ..model.environment import KEEP_WARM, pick
from . import recipe
from .dispatch import Answer, Dispatcher, Placement
from .job import Identity, Job, Work
from .uploads import Sent

CPU_POOL = "cpu"
CALL_SECONDS, PROBE_SECONDS = 3600, 300  # Slurm starts a short job sooner
_NOT_SENT = ("NVCC_APPEND_FLAGS", "VFUNC_THREAD_ORDER")  # people set these for one run, so they get a warning


def kind_of(identity: Identity) -> list[object]:
    """The identity without the card's own id, since the cache treats a pool's cards of one model as one."""
    gpu = [identity["gpu"].get(key) for key in ("name", "capability", "driver", "memory_bytes")]
    return [gpu, identity["cuda"], identity["others"]]


class Pool:
    """One pool of a remote, with the image that its Calls run in."""

    def __init__(
        self,
        project: ProjectState,
        dispatcher: Dispatcher,
        wanted: str | None,
        image: str,
        variables: dict[str, str],
    ) -> None:
        self._project, self._request, self.dispatcher = project, project.request, dispatcher
        self._wanted, self._image, self._variables = wanted, image, variables
        self.remote_name = dispatcher.remote.name
        self._known: tuple[Identity, float] | None = None

    @cached_property
    def _capabilities(self) -> tuple[list[str], bool]:
        """The names of the remote's pools, and whether its workers keep their caches."""
        if self._request.explain and not self.dispatcher.recall("capabilities"):
            raise VfuncError(f"nothing has run on {self.remote_name} yet, so all of it would")
        found = self.dispatcher.capabilities(anew=self._request.fresh)
        names = [pool.get("name") or pool.get("gpu_type") for pool in found.get("gpu_pools", ())]
        return names, bool(found.get("vfunc", {}).get("persistent_cache"))

    @cached_property
    def name(self) -> str:
        names = self._capabilities[0]
        if self._wanted in names or (not self._wanted and len(names) == 1):
            return self._wanted or names[0]
        from ..client.calls import choose_pool

        return choose_pool(self.dispatcher.capabilities(anew=True), self._wanted)

    def gpus(self) -> int:
        """How many Calls it can run at once."""
        pools = self.dispatcher.capabilities(anew=True).get("gpu_pools", ())
        own = (pool for pool in pools if (pool.get("name") or pool.get("gpu_type")) == self.name)
        return max((int(pool.get("connected_workers") or 1) for pool in own), default=1)

    @property
    def worker(self) -> tuple[Identity, float]:
        """Its identity, and when it reported that. A Call asks for it if it is not remembered."""
        self._known = self._known or self.dispatcher.recall(
            "identity", self.name, self._image, self._variables
        )
        if not self._known and self._request.explain:
            raise VfuncError(f"nothing has run on the pool {self.name} yet, so all of it would")
        if not self._known:
            self.call(None, {}, {}, [])
        assert self._known
        return self._known

    def facts(self) -> list[str]:
        """All on the remote's side that an outcome depends on. The image follows the selected targets."""
        worker = [self.dispatcher.account, kind_of(self.worker[0]), self.dispatcher.bundle[1]]
        return [self._image, key_of(self._variables), key_of(worker)]

    def call(
        self, work: Work | None, memory: Memory, files: dict[str, Sent], packs: list[str], warm: bool = False
    ) -> Answer:
        """Without `work`, the Call only asks for the identity. `warm` keeps its process for the next."""
        options, persistent = self._request.remote, self._capabilities[1]
        on_gpu = self.name != CPU_POOL and (self._request.command.gpu != "none" or not work)
        keep_warm = {KEEP_WARM: work["project"]} if work and warm and persistent else {}
        placement = Placement(
            pool=self.name,
            image=self._image,
            variables=self._variables | keep_warm,
            gpu_count=(options.gpu_count or 1) if on_gpu else 0,
            timeout_seconds=max(CALL_SECONDS, math.ceil(self._request.run.timeout or 0))
            if work
            else PROBE_SECONDS,
            limits=dict(options.limits or {}),
            capacity_wait=math.ceil(options.capacity_wait) if options.capacity_wait else None,
            staged=is_staged(work, on_gpu),
        )
        identity = self.worker[0] if work else None
        job = Job(work=work, identity=identity, memory=memory, on_gpu=on_gpu, persistent=persistent, token="")
        answer = self.dispatcher.call(job, files, placement, packs)
        self._learn(answer)
        return answer

    def _learn(self, answer: Answer) -> None:
        if "identity" not in answer.outcome:
            message, help, _ = answer.outcome["error"]
            raise VfuncError(f"on {self.remote_name}: {message}", help)
        identity = answer.outcome["identity"]
        gpu, cuda = identity["gpu"], identity["cuda"]
        if self.name != CPU_POOL and "missing" in gpu and self._request.command.gpu != "none":
            raise VfuncError(f"the pool {self.name} gave no GPU: {gpu['missing']}")
        if self._known and kind_of(self._known[0]) != kind_of(identity):
            now = f"{gpu.get('name', 'no GPU')} and {cuda['title'] if cuda else 'no nvcc'}"
            self._project.note(f"{self.remote_name}'s worker has changed; it has {now}")
        self._known = identity, time.time()
        self.dispatcher.remember(self._known, "identity", self.name, self._image, self._variables)


def is_staged(work: Work | None, on_gpu: bool) -> bool:
    """Compiles get a stage of their own, so that they hold no GPU."""
    return bool(on_gpu and work and work["plan"]["steps"])


def pools_for(project: ProjectState, dispatcher: Dispatcher) -> list[tuple[Pool, list[str]]]:
    """The pools that the selected targets ask for, each with the names of its targets."""
    request, remote = project.request, dispatcher.remote
    given = {"--nvcc": request.build.nvcc, "--ccbin": request.build.ccbin} | pick(_NOT_SENT)
    if unsent := [name for name, value in given.items() if value]:
        project.warn(f"{remote.name} is not given {' or '.join(unsent)}")
    # The worker is not known yet, so this plan is made without tools.
    outline = request._replace(selection=request.selection._replace(sample=None))
    if request.command.searches:
        outline = outline._replace(selection=whole_kernels(outline.selection))
    outline = outline._replace(command=BUILD._replace(searches=request.command.searches))
    plan = plan_for(project, DescribedMachine(is_remote=True), outline)
    selected = select(plan, outline, project.root, BUILD)
    python = any(
        file.endswith(".py") for each in selected for variant in each.variants for file in variant["files"]
    )
    image = request.remote.image or os.environ.get("GFAAS_IMAGE") or remote.image
    image = image or ("pytorch-cu130" if python else "cuda-nvcc")
    variables = recipe.variables(project, plan, remote, python)
    targets: dict[str | None, list[str]] = {}
    for each in selected:
        wanted = (
            request.remote.gpu_type
            or each.target["gpu_type"]
            or os.environ.get("GFAAS_GPU_TYPE")
            or remote.pool
        )
        targets.setdefault(wanted, []).append(each.name)
    return [(Pool(project, dispatcher, wanted, image, variables), names) for wanted, names in targets.items()]
