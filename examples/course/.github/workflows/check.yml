# Grades each push. The runner has no GPU, so nvcc compiles and the CPU runs the kernels.
name: check
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - name: Install vfunc and NVIDIA's compiler
        run: pip install -r requirements.txt
      - name: Grade
        run: vfunc grade --on cpu
