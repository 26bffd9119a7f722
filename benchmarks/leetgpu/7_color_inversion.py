import triton
import triton.language as tl


@triton.jit
def invert(image, size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_color = (i < size) & (i % 4 != 3)
    tl.store(image + i, 255 - tl.load(image + i, is_color), is_color)


def solve(image, width, height):
    invert[(triton.cdiv(4 * width * height, 4096),)](image, 4 * width * height, 4096)
