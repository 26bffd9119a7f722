"""Runs Thrust, CUB, libcu++, cuRAND and cuBLAS from NVIDIA's own headers, which the user's toolkit has."""
