"""Takes checked kernels out of a project: as operators in this process, or as a wheel."""

import atexit
import contextlib
import functools
import importlib.metadata
import os
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..cache.disk import write_atomic
from ..cache.store import key_of
from ..engine import pipeline
from ..engine.shipping.shipment import Shipment
from ..errors import VfuncError
from ..model.commands import BUILD, TEST
from ..model.digests import digest_of
from ..model.events import Emit, Event, Notice
from ..model.request import CPU, HERE, Request
from ..system.scratch import Scratch
from .session import LocalPipeline, Session

if TYPE_CHECKING:
    from ..operators.registration import Operator

OpenSession = Callable[[], contextlib.AbstractContextManager[Session]]


def _carry_out(session: Session, request: Request, work: LocalPipeline, emit: Emit) -> None:
    session.local_pipeline = work
    try:
        with contextlib.closing(session.events(request, ticks=True)) as events:
            for event in events:
                emit(event)
    finally:
        session.local_pipeline = pipeline.carry_out


def _for_shipping(request: Request, on: str) -> Request:
    """Kernels are checked on this machine, since it is this machine's builds that are shipped."""
    return request._replace(command=TEST, on=on, selection=request.selection._replace(every_winner=True))


def export_wheel(request: Request, folder: str | None, emit: Emit) -> str:
    """Returns the wheel's path."""
    from ..engine.shipping import wheel

    shipment, request = Shipment(), _for_shipping(request, HERE)
    with Session(request.jobs) as session:
        with session.open(request._replace(command=BUILD, explain=True), emit) as context:
            wheel.package_name(context.project, context.plan)  # refuse a bad name before the slow work
            wheel.declared_version(context.plan)
        _carry_out(session, request, shipment.check, emit)
        shipment.require_checked(but_for_hardware=True)
        _carry_out(session, request._replace(command=BUILD), shipment.build, emit)
        file, data = wheel.pack(shipment)
        for shipped, archs in wheel.contents(shipment):
            message = f"{shipped.title} is built for {archs}, and {wheel.how_checked(shipment, shipped)}"
            emit(Notice("note" if shipment.device and shipped.passed else "warning", message))
        for message in shipment.omissions():
            emit(Notice("warning", message))
        if libraries := wheel.outside_libraries(shipment.bundle()):
            emit(Notice("warning", f"the wheel needs {', '.join(libraries)}, and does not hold them"))
        with session.open(request, emit) as context:
            return wheel.write(context.project, folder, file, data)


@functools.cache
def _scratch() -> Scratch:
    """It lasts as long as this process, since a kernel's files are opened when a call first needs them."""
    scratch, owner = Scratch(), os.getpid()
    atexit.register(lambda: scratch.close() if os.getpid() == owner else None)
    return scratch


def _unpack(bundle: dict[str, bytes]) -> str:
    folder = _scratch().new()
    for path, data in bundle.items():
        write_atomic(f"{folder}/{path}", data)
    return folder


def _checked(open_session: OpenSession, request: Request, shipment: Shipment) -> Shipment:
    messages = []

    def collect(event: Event) -> None:
        if isinstance(event, Notice) and event.level == "warning":
            messages.append(event.message)

    with open_session() as session:
        _carry_out(session, request, shipment.check, collect)
    shipment.require_checked()
    for message in (*messages, *shipment.omissions()):
        warnings.warn(message, stacklevel=4)
    return shipment


def _installed_version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "none"


class _Loaded:
    """The operators of one bundle. If that is for a GPU, their emulated code is built when first needed."""

    def __init__(self, namespace: str, bundle: dict[str, bytes], emulated: bool) -> None:
        from ..operators.registration import register

        self._folder = _unpack(bundle)
        self._emulated = self._folder if emulated else None
        self.operators = register(self._folder, namespace, self._emulated_folder)
        self.check_emulated: Callable[[], Shipment]

    def _emulated_folder(self) -> str:
        with _LOCK:
            self._emulated = self._emulated or _unpack(self.check_emulated().bundle())
        return self._emulated


_LOADED: dict[str, _Loaded] = {}  # by namespace
_LOCK = threading.RLock()


def load(open_session: OpenSession, request: Request) -> "Operator":
    try:
        import torch
    except ImportError as error:
        raise VfuncError(
            f"`load` needs torch, which cannot be imported: {error}", "pip install torch"
        ) from None
    [target] = request.selection.targets
    request = _for_shipping(request, HERE if torch.cuda.is_available() else CPU)
    shipment = _checked(open_session, request, Shipment())
    if not shipment.device:
        warnings.warn(f"{target} was checked only under emulation, since torch has no GPU here", stacklevel=3)
    for package, version in shipment.versions.items():
        if (own := _installed_version(package)) != version:
            message = f"{target} was checked with {package} {version}, but this Python has {own}"
            warnings.warn(message, stacklevel=3)
    bundle, sources = shipment.bundle(), shipment.sources
    digests = {path: digest_of(data) for path, data in bundle.items()}
    # Other code gets another name, so that earlier operators stay as they are and torch's caches stay right.
    namespace = f"vfunc_{key_of([shipment.project.root, digests])[:12]}"
    with _LOCK:
        if namespace not in _LOADED:
            _LOADED[namespace] = _Loaded(namespace, bundle, emulated=not shipment.device)
        loaded = _LOADED[namespace]
        loaded.check_emulated = lambda: _checked(open_session, request._replace(on=CPU), Shipment(sources))
    return loaded.operators[target]
