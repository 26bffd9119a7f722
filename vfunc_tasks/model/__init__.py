"""The records and vocabulary that all layers share. Standard library only."""

import os

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))  # where vfunc itself is installed
