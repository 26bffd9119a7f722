import triton
import triton.language as tl


@triton.jit
def softmax(source, target, N: tl.constexpr, BLOCK: tl.constexpr):
    span, top, total = tl.arange(0, BLOCK), -float("inf"), 0.0
    for at in range(0, N, BLOCK):
        values = tl.load(source + at + span, at + span < N, -float("inf"))
        higher = tl.maximum(top, tl.max(values))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(values - higher))
        top = higher
    for at in range(0, N, BLOCK):
        values = tl.load(source + at + span, at + span < N, 0)
        tl.store(target + at + span, tl.exp(values - top) / total, at + span < N)


def solve(source, target, n):
    softmax[(1,)](source, target, n, 4096)
