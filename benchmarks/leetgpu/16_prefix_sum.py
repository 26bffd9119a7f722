import triton
import triton.language as tl


@triton.jit
def scan(source, target, N: tl.constexpr, BLOCK: tl.constexpr):
    span, carried = tl.arange(0, BLOCK), tl.zeros((1,), tl.float64)
    for at in range(0, N, BLOCK):
        values = tl.load(source + at + span, at + span < N, 0).to(tl.float64)
        tl.store(target + at + span, carried + tl.cumsum(values), at + span < N)
        carried += tl.sum(values)


def solve(source, target, n):
    scan[(1,)](source, target, n, 2048)
