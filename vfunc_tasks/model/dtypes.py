"""The types that a signature may name."""

from typing import NamedTuple


class DType(NamedTuple):
    size: int
    numpy: str
    cpp: str
    header: str = ""
    rtol: float = 0.0  # the default relative tolerance; integers must match exactly
    part: str = ""  # of a complex type: the type of its real and imaginary parts

    @property
    def is_float(self) -> bool:
        return self.rtol > 0


DTYPES = {
    "bool": DType(1, "bool", "bool"),
    "i8": DType(1, "int8", "signed char"),
    "u8": DType(1, "uint8", "unsigned char"),
    "i16": DType(2, "int16", "short"),
    "u16": DType(2, "uint16", "unsigned short"),
    "i32": DType(4, "int32", "int"),
    "u32": DType(4, "uint32", "unsigned"),
    "i64": DType(8, "int64", "long long"),
    "u64": DType(8, "uint64", "unsigned long long"),
    "f16": DType(2, "float16", "__half", "cuda_fp16.h", 2e-3),
    "bf16": DType(2, "bfloat16", "__nv_bfloat16", "cuda_bf16.h", 1.6e-2),
    "f32": DType(4, "float32", "float", "", 1e-4),
    "f64": DType(8, "float64", "double", "", 1e-10),
    "f8e4m3": DType(1, "float8_e4m3fn", "__nv_fp8_e4m3", "cuda_fp8.h", 0.13),
    "f8e5m2": DType(1, "float8_e5m2", "__nv_fp8_e5m2", "cuda_fp8.h", 0.26),
    "c64": DType(8, "complex64", "float2", "", 1e-4, "f32"),
    "c128": DType(16, "complex128", "double2", "", 1e-10, "f64"),
}
ALIASES = {"fp8": "f8e4m3", "f8": "f8e4m3", "e4m3": "f8e4m3", "e5m2": "f8e5m2"}


def canonical(name: object) -> str | None:
    """The type's name in `DTYPES`, with an alias resolved; None if there is no such type."""
    name = ALIASES.get(str(name), str(name))
    return name if name in DTYPES else None


def fits(value: object, name: str) -> bool:
    """Whether the type can hold the value. A float type takes any number, and may round it."""
    dtype = DTYPES[name]
    if not isinstance(value, int | float):
        return False
    if dtype.is_float:
        return True
    bits = 1 if name == "bool" else 8 * dtype.size
    least = -(1 << bits - 1) if name[0] == "i" else 0
    return least <= value < least + (1 << bits) and value == int(value)
