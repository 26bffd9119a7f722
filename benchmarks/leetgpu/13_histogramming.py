import triton
import triton.language as tl


@triton.jit
def count(source, histogram, n, bins, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + i, i < n, -1)
    tl.atomic_add(histogram + values, 1, (values >= 0) & (values < bins))


def solve(source, histogram, n, bins):
    histogram.zero_()
    count[(triton.cdiv(n, 1024),)](source, histogram, n, bins, 1024)
