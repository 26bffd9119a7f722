import triton
import triton.language as tl


@triton.jit
def transpose(source, target, rows, columns, TILE: tl.constexpr):
    span = tl.arange(0, TILE)
    row, column = tl.program_id(0) * TILE + span[:, None], tl.program_id(1) * TILE + span[None, :]
    inside = (row < rows) & (column < columns)
    tl.store(target + column * rows + row, tl.load(source + row * columns + column, inside), inside)


def solve(source, target, rows, columns):
    transpose[triton.cdiv(rows, 64), triton.cdiv(columns, 64)](source, target, rows, columns, 64)
