"""`vfunc tune`: searches the sweeps of kernels for their fastest variants, through any backend."""
