"""Runs checked kernels as torch operators, for `Project.load` and in exported wheels.

A wheel holds a copy of this folder and of the few modules of vfunc that it imports, without their
`__init__.py` files. None of them may need any package but torch.
"""
