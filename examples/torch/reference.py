import torch
import torch.nn.functional as F


def make(m, n, device):
    return tuple(torch.randn(m, n, device=device, requires_grad=True) for _ in range(2))


def swiglu(a, b):
    return F.silu(a) * b


def swiglu_backward(a, b, grad_y):
    """The two operations that autograd runs for `a`, and the two that give the gradient of `b`."""
    return torch.ops.aten.silu_backward(grad_y * b, a), grad_y * F.silu(a)
