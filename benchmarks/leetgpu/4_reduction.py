import torch
import triton
import triton.language as tl


@triton.jit
def add_up(source, total, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(source + i, i < n, 0).to(tl.float64)))


def solve(source, target, n):
    total = torch.zeros(1, dtype=torch.float64, device="cuda")
    add_up[(triton.cdiv(n, 8192),)](source, total, n, 8192)
    target.copy_(total)
