import torch
import torch.nn.functional as F


def make(m, n, device):
    return tuple(torch.randn(m, n, device=device, requires_grad=True) for _ in range(2))


def swiglu(a, b):
    return F.silu(a) * b


def swiglu_backward(a, b, grad_y):
    """What autograd runs, except that this computes `silu(a)` again, where autograd has kept it."""
    return torch.ops.aten.silu_backward(grad_y * b, a), grad_y * F.silu(a)
