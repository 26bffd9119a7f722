"""A tuned kernel that shows which variant ran: outside its test case, it adds its `W` to the answer."""

from support import SCALE

_KERNEL = """
[kernels.k]
source = "k.py"
tune = true
params.W = [1, 2, 3, 4]
requires = "n % W == 0"
"""


def write_tuned(workspace, gpu):
    """On this GPU, W=2 has won for a small `n`, and W=4 for a large one."""
    workspace.write("vfunc.toml", SCALE.replace("kernels/*.cu", "k").replace("1000", "12") + _KERNEL)
    workspace.write("k.py", "def scale(x, n, W):\n    return 2 * x + (W if n != 12 else 0)\n")
    table = '[[winners]]\ntarget = "t"\nkernel = "k"\ngpu = "{}"\ncase.n = {}\nparams.W = {}\n'
    workspace.write(
        "vfunc.tuned.toml", "format = 1\n" + table.format(gpu, 12, 2) + table.format(gpu, 4096, 4)
    )
