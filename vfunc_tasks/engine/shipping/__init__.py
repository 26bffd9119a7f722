"""Checks kernels, and bundles their code for `Project.load` and for wheels."""
