from typing import Any

import numpy as np


def gemm(a: Any, b: Any) -> Any:
    return (a.astype(np.float64) @ b.T).astype(np.float32)


def softmax(x: Any) -> Any:
    powers = np.exp(x.astype(np.float64))
    return (powers / powers.sum(axis=1, keepdims=True)).astype(np.float32)
