"""A released import path; see `_moved.py`."""

from .overlay import overlay

__all__ = ["overlay"]
