import torch

KEPT = {}


def scale(x, w, alpha):
    return alpha * x * w


def ignores_output(x, w, y, alpha, m, n):
    return alpha * x * w


def keeps_output(x, w, alpha):
    return torch.mul(alpha * x, w, out=KEPT.setdefault(x.shape, torch.empty_like(x)))


def remember(x, w, y, alpha, m, n):
    KEPT["alpha"] = alpha
    return x, w, y


def with_state(state, x, w, y, alpha, m, n):
    torch.mul(KEPT["alpha"] * state[0], state[1], out=state[2])
