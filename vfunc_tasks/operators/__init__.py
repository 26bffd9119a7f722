"""Runs checked kernels as torch operators, for `Project.load` and in exported wheels.

A wheel holds a copy of this folder and of the few modules of `model/` that it imports, so nothing here may
import any other part of vfunc, or any package but torch.
"""
