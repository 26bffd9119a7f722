from typing import Any

import ml_dtypes
import numpy as np


def gemm(a: Any, b: Any) -> Any:
    return (a.astype(np.float64) @ b.T).astype(np.float32)


def softmax(x: Any) -> Any:
    powers = np.exp(x.astype(np.float64))
    return (powers / powers.sum(axis=1, keepdims=True)).astype(np.float32)


def quantize(x: Any) -> Any:
    narrow = np.clip(x, -448, 448).astype(ml_dtypes.float8_e4m3fn)
    return narrow, narrow.astype(np.float32)
