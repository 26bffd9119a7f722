import triton
import triton.language as tl


@triton.jit
def reverse(values, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    moves = i < n // 2
    front, back = tl.load(values + i, moves), tl.load(values + n - 1 - i, moves)
    tl.debug_barrier()  # another thread may store what this one loads
    tl.store(values + i, back, moves)
    tl.store(values + n - 1 - i, front, moves)


def solve(values, n):
    reverse[(n // 2048 + 1,)](values, n, 1024)
