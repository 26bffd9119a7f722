"""What the kernels should compute."""

import numpy as np


def gemm(a, b):
    return (a.astype(np.float64) @ b).astype(np.float32)


def pi():
    return np.array([np.pi], np.float32)
