"""The tests have a module of this name too."""

WIDTH = 64
