"""The one training loop and its tasks, reached through the `xtra` command."""

from .._moved import forward

__all__, __getattr__ = forward(__name__)
