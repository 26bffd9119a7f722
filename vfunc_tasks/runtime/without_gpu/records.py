"""Reports from Python kernels through the trace, in the records that the CUDA emulator writes there."""

import json
import os
import sys
from types import FrameType
from typing import NoReturn

from ...system.installed import is_installed


class NeedsGpu(RuntimeError):
    pass


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (file.startswith("<") or is_installed(file))


def place() -> tuple[str, int]:
    """The innermost line of the user's code on the stack."""
    frame: FrameType | None = sys._getframe()
    while frame and not is_users(frame):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def write(record_type: str, message: str, **fields: object) -> None:
    with open(os.environ.get("VFUNC_TRACE") or os.devnull, "a") as trace:
        print(json.dumps({"type": record_type, "message": message, **fields}), file=trace)


def needs_gpu(what: str, at: tuple[str, int] | None = None) -> NoReturn:
    """The kernel is skipped, whatever becomes of the exception."""
    file, line = at or place()
    write("needs_gpu", message := f"needs a GPU: {what}" + (f" ({file}:{line})" if file else ""))
    raise NeedsGpu(message)
