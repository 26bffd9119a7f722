"""vfunc inside other tools: Jupyter and pytest. Both show results as the command does."""

DEVICE_PROPERTY = "vfunc_device"  # of a test in pytest's reports: where its kernel ran
