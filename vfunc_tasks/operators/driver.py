"""The few calls of the CUDA driver that operators need, through ctypes, so that a wheel needs no package."""

import ctypes
import functools
from typing import Any


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_uint64), ("value", ctypes.c_uint * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("geometry", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("attribute_count", ctypes.c_uint),
    )


@functools.cache
def library() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def error_name(code: int) -> str:
    name = ctypes.c_char_p()
    library().cuGetErrorName(code, ctypes.byref(name))
    return name.value.decode() if name.value else f"error {code}"


def call(failure: str, function: str, *arguments: Any) -> None:
    """`failure` begins the message if the driver refuses."""
    if code := library()[function](*arguments):
        raise RuntimeError(f"{failure}: {error_name(code)}")


def make(failure: str, function: str, *arguments: Any) -> ctypes.c_void_p:
    """Call a function whose first parameter receives a handle."""
    call(failure, function, ctypes.byref(handle := ctypes.c_void_p()), *arguments)
    return handle


def ensure_context(index: int) -> None:
    """torch may not yet have given this thread the context of its current GPU."""
    failure = f"GPU {index} cannot be used"
    if not make(failure, "cuCtxGetCurrent"):
        call(failure, "cuDeviceGet", ctypes.byref(device := ctypes.c_int()), index)
        call(failure, "cuCtxSetCurrent", make(failure, "cuDevicePrimaryCtxRetain", device))
