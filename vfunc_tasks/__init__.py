"""vfunc, the build system for GPU kernels. The names in `__all__` are the public Python interface."""

__all__ = [
    "App",
    "ArtifactCheckpoint",
    "ArtifactOutput",
    "ArtifactRef",
    "ArtifactTreeUploadError",
    "ArtifactUploadProgress",
    "Client",
    "ClientConfig",
    "CudaCompilationError",
    "CudaError",
    "CudaProcessError",
    "CudaSource",
    "Diagnostic",
    "Finding",
    "Function",
    "GfaasError",
    "Grade",
    "Image",
    "Launch",
    "ManifestError",
    "Progress",
    "Project",
    "RemoteResult",
    "Result",
    "SerializationError",
    "UnsupportedGpuPoolError",
    "UsageError",
    "VfuncError",
    "compile_and_run",
    "doit_tasks",
    "scratch_path",
]

TYPE_CHECKING = False  # importing `typing` costs more than a whole run with nothing to do
if TYPE_CHECKING:
    from .api.dodo import doit_tasks
    from .client.app import App, Function
    from .client.artifacts import (
        ArtifactCheckpoint,
        ArtifactOutput,
        ArtifactRef,
        ArtifactUploadProgress,
        scratch_path,
    )
    from .client.calls import Client, ClientConfig, RemoteResult
    from .client.cuda import CudaSource, compile_and_run
    from .client.submission import Image
    from .errors import (
        ArtifactTreeUploadError,
        CudaCompilationError,
        CudaError,
        CudaProcessError,
        GfaasError,
        ManifestError,
        SerializationError,
        UnsupportedGpuPoolError,
        UsageError,
        VfuncError,
    )
    from .project import Project
    from .results.models import Diagnostic, Finding, Grade, Launch, Progress, Result
    from .version import __version__ as __version__

_HOMES = {
    "__version__": "version",
    "App": "client.app",
    "ArtifactCheckpoint": "client.artifacts",
    "ArtifactOutput": "client.artifacts",
    "ArtifactRef": "client.artifacts",
    "ArtifactTreeUploadError": "errors",
    "ArtifactUploadProgress": "client.artifacts",
    "Client": "client.calls",
    "ClientConfig": "client.calls",
    "CudaCompilationError": "errors",
    "CudaError": "errors",
    "CudaProcessError": "errors",
    "CudaSource": "client.cuda",
    "Diagnostic": "results.models",
    "Finding": "results.models",
    "Function": "client.app",
    "GfaasError": "errors",
    "Grade": "results.models",
    "Image": "client.submission",
    "Launch": "results.models",
    "ManifestError": "errors",
    "Progress": "results.models",
    "Project": "project",
    "RemoteResult": "client.calls",
    "Result": "results.models",
    "SerializationError": "errors",
    "UnsupportedGpuPoolError": "errors",
    "UsageError": "errors",
    "VfuncError": "errors",
    "compile_and_run": "client.cuda",
    "doit_tasks": "api.dodo",
    "load_ipython_extension": "integrations.magic",
    "scratch_path": "client.artifacts",
    "unload_ipython_extension": "integrations.magic",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
