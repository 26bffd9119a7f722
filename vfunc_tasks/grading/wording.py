"""Rewords vfunc's messages for a student, who cannot change the manifest or the command line."""

import re

# Each pattern is advice for a project's author, and is followed by what a student can do instead.
REWORDINGS = {
    r" \(if the kernel adds to it, its role must be `zeroed`\)": (
        ": store a value in each element, and do not add to what is there"
    ),
    r" \(rtol (\S+), atol (\S+)\)": r" by more than \2 plus \1 of the right value",
    r"if that is only rounding, as in a long sum, raise the harness's `atol`": (
        "the errors are small, so look at the precision of your arithmetic, and at the order of long sums"
    ),
    r"is all zeros and the reference is not, though the tolerance lets zeros pass": (
        "is all zeros, and the right answer is not"
    ),
    r"\(inputs change between launches; name in the harness's `fixed` those that `setup` reads\)": (
        "(the inputs change between calls, so compute the answer anew each time)"
    ),
    r"those belong to the harness": "free only what you allocate",
    r", over the harness's own": "",
    r"since its `(\w+)` is": r"since its \1 is",
    r", to match `(\w+): .*": r", for `\1`",
    r"; the signature declares a struct by its fields.*": "",
    r"what `setup` returns": "the state that your other function returns",
    r"but those of the signature have": "but the exercise passes",
    r"cannot be called as the signature says": "cannot be called with the exercise's arguments",
    r"the source must define the harness's entry, or the kernel must set `entry`": (
        "your file must define this function, as the starter does"
    ),
    r"the entry is a __global__ function: give the kernel `grid` and `block`.*": (
        "the function that the exercise calls must launch your kernel, and not be __global__ itself"
    ),
    r"the entry is not a __global__ function, so it takes no `grid`": (
        "the exercise launches your function, so it must be __global__"
    ),
    r"the entry cannot be called": "your function cannot be called",
    r"it has no main\(\): `vfunc init` drafts a harness.*": "your program has no main()",
    r", vfunc's default, while plain nvcc compiles C\+\+17: rename it, or set `std.*": ": rename it",
    r",? or set `compiler = \"nvcc\"`": "",
    r"name one in the kernel's `entry`": "export only the function that the exercise calls",
    r"it only defines things: give it a `run`, or a harness": "your file only defines things, and runs none",
    r"; give (?:it )?values with --param NAME=VALUE": "",
    r"; if it is a package: .* -m pip install .*": " where your work is graded",
    r"`timed` matches none of its kernels": "the exercise times a kernel by its name, and yours are called",
    r"^requires (.*)": r"this case does not have \1, which your kernel needs",
}
# The causes of an item that is not graded which a student can understand, or mend.
_STUDENTS_CAUSE = re.compile(
    r"needs a GPU|measured on a GPU|cannot be (?:taken|opened)|times a kernel by its name"
)
_TEACHERS_CAUSE = "vfunc could not judge this. It is not a zero: your teacher has the cause."


def for_student(message: str) -> str:
    for pattern, replacement in REWORDINGS.items():
        message = re.sub(pattern, replacement, message)
    return message


def why_not_graded(reasons: list[str]) -> list[str]:
    """Any other cause is in the course's own code, settings or machines, which its message may reveal."""
    own = [reason for reason in reasons if _STUDENTS_CAUSE.search(reason.partition("\n")[0])]
    return own or [_TEACHERS_CAUSE]
