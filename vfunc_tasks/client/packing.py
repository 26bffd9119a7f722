"""Packs a function's file and its arguments for a worker, and unpacks the value that it returns."""

import gzip
import inspect
import io
import json
import pickle
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import GfaasError, SerializationError
from ..model import PACKAGE
from .artifacts import BYTES_MEDIA_TYPE, ArtifactRef, Json

CLOUDPICKLE = "application/vnd.gfunc.cloudpickle"
_PICKLES = (CLOUDPICKLE, "application/vnd.python.pickle", BYTES_MEDIA_TYPE)
_MOST_ARTIFACTS = 32
# The SDK is `client/` and what that imports. It needs only the standard library until a request is made.
_SDK = (
    *("__init__", "errors", "version", "client/*", "model/__init__", "model/image_recipe"),
    # Objects that an earlier version pickled name their classes by these modules.
    *("remote/__init__", "remote/artifacts", "remote/cuda", "remote/submission", "remote/transport"),
)


def locate(function: Callable[..., Any], source_file: Path | str | None) -> tuple[Path, str]:
    """The file that a worker imports, and the name that it looks up there."""
    plain = inspect.unwrap(function)
    name = getattr(plain, "__qualname__", "")
    if not name.isidentifier():
        help = "define it with `def` at the top level of a file"
        raise ValueError(f"{name or function} cannot be sent: {help}")
    path = Path(source_file or inspect.getsourcefile(plain) or "")
    if not path.is_file():
        raise ValueError(f"{name} cannot be sent: it is in no file, as happens in a notebook")
    return path, name


def bundle(script: Path | None) -> bytes:
    """The script and the SDK. The same files always give the same bytes, so a service stores them once."""
    if not script:  # the module is in the image, and our SDK must not hide any that it imports there
        files = {".gfaas-empty": b""}
    elif "." in script.stem or script.stem in ("__main__", "__init__", "vfunc_tasks"):
        raise ValueError(f"a worker cannot import a file called {script.name}: rename it")
    else:
        files = {f"{script.stem}.py": script.read_bytes()}
        for path in sorted(path for module in _SDK for path in Path(PACKAGE).glob(f"{module}.py")):
            if not path.name.startswith("."):  # an editor's lock file
                files[f"vfunc_tasks/{path.relative_to(PACKAGE)}"] = path.read_bytes()
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(packed.getvalue(), 6, mtime=0)


def arguments(args: tuple[object, ...], kwargs: dict[str, Any]) -> tuple[bytes, list[str]]:
    """The pickle, and the ids of the Artifacts in it, which the service cannot find by itself."""
    import cloudpickle

    referred: set[str] = set()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if isinstance(value, ArtifactRef):
                referred.add(value.artifact_id)
            return super().reducer_override(value)

    pickled = io.BytesIO()
    try:
        Pickler(pickled, protocol=4).dump({"args": list(args), "kwargs": kwargs})
    except Exception as error:  # an object's own __reduce__ may raise anything
        raise SerializationError(f"the arguments cannot be pickled: {error}") from error
    if len(referred) > _MOST_ARTIFACTS:
        message = f"the arguments refer to {len(referred)} Artifacts, and a Call takes {_MOST_ARTIFACTS}"
        raise SerializationError(message, "upload a folder as one Artifact")
    return pickled.getvalue(), sorted(referred)


def value(call_id: str, result: Json, download: Callable[[str], tuple[bytes, str]]) -> Any:
    """What the function of an ended Call returned. Raises GfaasError if it did not return."""
    if (outcome := str(result.get("outcome"))) != "succeeded":
        why = (result.get("error") or {}).get("message")
        ending = {"cancelled": "was cancelled", "timed_out": "timed out"}.get(outcome, "failed")
        message = f"{call_id} {ending}: {why}" if why else f"{call_id} {ending}"
        raise GfaasError(message, f"`vfunc call logs {call_id}` shows its output", code=outcome)
    output = result.get("output")
    if not output or output.get("storage") == "inline":
        return output and output.get("value")
    data, served_as = download(output["artifact_id"])
    media_type = output.get("media_type") or served_as
    if media_type not in (*_PICKLES, "application/json"):
        raise SerializationError(f"the value of {call_id} is of the unknown type {media_type}")
    try:
        return pickle.loads(data) if media_type in _PICKLES else json.loads(data)
    except Exception as error:  # unpickling imports modules, which may raise anything
        help = "a value's classes must be importable here, under the same version of Python"
        raise SerializationError(f"the value of {call_id} cannot be read: {error}", help) from error
