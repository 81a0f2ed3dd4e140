"""Saving models for others to load."""

from .folder import save_model

__all__ = ["save_model"]
