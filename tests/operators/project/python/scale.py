import triton
import triton.language as tl
from support import WIDTH


@triton.jit
def forward(x, w, y, alpha, size, n, WIDTH: tl.constexpr):
    i = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(y + i, alpha * tl.load(x + i, mask=i < size) * tl.load(w + i % n), mask=i < size)


def scale(x, w, y, alpha, m, n):
    assert x.is_cuda
    forward[(triton.cdiv(m * n, WIDTH),)](x, w, y, alpha, m * n, n, WIDTH)


def scale_backward(x, w, grad_y, alpha):
    return {"grad_w": alpha * (grad_y * x).sum(0), "grad_x": alpha * grad_y * w}
