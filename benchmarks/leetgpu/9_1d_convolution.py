import triton
import triton.language as tl


@triton.jit
def convolve(source, taps, target, count, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for tap in range(WIDTH):
        total += tl.load(source + i + tap, i < count, 0) * tl.load(taps + tap)
    tl.store(target + i, total, i < count)


def solve(source, taps, target, size, width):
    count = size - width + 1
    convolve[(triton.cdiv(count, 1024),)](source, taps, target, count, width, 1024)
