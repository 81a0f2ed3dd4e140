"""Pictures of the parts."""

from .overlay import overlay

__all__ = ["overlay"]
