"""The steps that build vfunc's own native parts. All projects share their cached outputs."""

from ..model.step import Step


def _step(name: str, argv: list[str], source: str, output: str, archs: list[str]) -> Step:
    source = f"${{vfunc}}/{source}"
    argv = [*argv, source, "-o", f"${{out}}/{output}"]
    return Step(f"vfunc's {name}", "compile", argv, output, [source], {}, {}, [], archs, "", "")


_HOST = ["${cxx}", "-std=c++17", "-fPIC"]
# The first timing on a machine waits for the tracer, and -O2 would only make it compile for longer.
_TRACER = [*_HOST, "-O1", "-shared", "-fvisibility=hidden", "${cupti_headers}", "-Wl,--no-as-needed", "-ldl"]
_EMULATOR = [*_HOST, "-O2", "-pthread", "-I${vfunc}/emulator/include", "-c"]

TRACER = _step("tracer", _TRACER, "runtime/native/tracer.cpp", "tracer.so", [])


def _runtime(name: str, *defines: str) -> Step:
    return _step(name, [*_EMULATOR, *defines], "emulator/runtime/runtime.cpp", "runtime.o", [])


EMULATOR_RUNTIME = _runtime("emulator", "-DVFEMU_PLAIN")
COUNTING_RUNTIME = _runtime("counting emulator", "-DVFEMU_PLAIN", "-DVFEMU_COUNTER")
# For each of those, the one that also has graphs and textures. It is built only when a link needs it.
WHOLE_RUNTIMES = {
    EMULATOR_RUNTIME.name: _runtime("emulator with graphs and textures"),
    COUNTING_RUNTIME.name: _runtime("counting emulator with graphs and textures", "-DVFEMU_COUNTER"),
}


def harness_kernels(arch: str) -> Step:
    kind = "cubin" if arch.startswith("sm_") else "ptx"
    argv = ["${nvcc}", "-O3", "-gencode", f"arch={arch.replace('sm_', 'compute_')},code={arch}", f"-{kind}"]
    return _step("harness kernels", argv, "runtime/native/support.cu", f"support.{kind}", [arch])
