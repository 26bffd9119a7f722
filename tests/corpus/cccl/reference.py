"""What the kernels should compute."""

import numpy as np


def scan(x):
    return np.cumsum(x, dtype=np.int32)
