"""Segmentation and detection on a feature pyramid. `load_run` is public; training is `xtra finetune`."""

from .jobs import load_run

__all__ = ["load_run"]
