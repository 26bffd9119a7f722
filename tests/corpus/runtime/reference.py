"""What these kernels should compute."""

import numpy as np


def smooth(x, steps):
    for _ in range(steps):
        x = (x + np.roll(x, -1)) / 2
    return x


def enlarge(x):
    """Four times, with linear interpolation between the centres of pixels."""
    for axis in (0, 1):
        size = x.shape[axis]
        places = (np.arange(4 * size) + 0.5) / 4 - 0.5
        x = np.apply_along_axis(lambda line, at: np.interp(at, np.arange(len(line)), line), axis, x, places)
    return x


def row_sums(x):
    return x.sum(axis=1, dtype=float)
