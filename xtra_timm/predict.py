"""A released import path; see `_moved.py`."""

from ._moved import forward

__all__, __getattr__ = forward(__name__)
