import triton
import triton.language as tl


@triton.jit
def multiply(a, b, c, rows, INNER: tl.constexpr, columns, TILE: tl.constexpr):
    span = tl.arange(0, TILE)
    row, column = tl.program_id(0) * TILE + span[:, None], tl.program_id(1) * TILE + span[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for at in range(0, INNER, TILE):
        across, down = at + span[None, :], at + span[:, None]
        left = tl.load(a + row * INNER + across, (row < rows) & (across < INNER), 0)
        right = tl.load(b + down * columns + column, (down < INNER) & (column < columns), 0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(c + row * columns + column, total, (row < rows) & (column < columns))


def solve(a, b, c, rows, inner, columns):
    multiply[triton.cdiv(rows, 32), triton.cdiv(columns, 32)](a, b, c, rows, inner, columns, 32)
