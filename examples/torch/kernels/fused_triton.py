import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def forward_kernel(a, b, y, size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate, value = tl.load(a + i, mask=i < size), tl.load(b + i, mask=i < size)
    tl.store(y + i, gate * tl.sigmoid(gate) * value, mask=i < size)


@triton.jit
def backward_kernel(a, b, grad_y, grad_a, grad_b, size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate, value = tl.load(a + i, mask=i < size), tl.load(b + i, mask=i < size)
    grad, sigmoid = tl.load(grad_y + i, mask=i < size), tl.sigmoid(gate)
    tl.store(grad_a + i, grad * value * sigmoid * (1 + gate * (1 - sigmoid)), mask=i < size)
    tl.store(grad_b + i, grad * gate * sigmoid, mask=i < size)


def swiglu(a, b):
    y = torch.empty_like(a)
    forward_kernel[(triton.cdiv(a.numel(), BLOCK),)](a, b, y, a.numel(), BLOCK)
    return y


def swiglu_backward(a, b, grad_y):
    grad_a, grad_b = torch.empty_like(a), torch.empty_like(b)
    backward_kernel[(triton.cdiv(a.numel(), BLOCK),)](a, b, grad_y, grad_a, grad_b, a.numel(), BLOCK)
    return grad_a, grad_b


class SwiGLU(torch.autograd.Function):
    """For the target `layer`. A loaded operator needs no such class, and is always given dense tensors."""

    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a := a.contiguous(), b := b.contiguous())
        return swiglu(a, b)

    @staticmethod
    def backward(ctx, grad_y):
        return swiglu_backward(*ctx.saved_tensors, grad_y.contiguous())


def differentiable(a, b):
    return SwiGLU.apply(a, b)
