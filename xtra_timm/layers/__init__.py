"""Layers. `AggregationBlock` is public; the others belong to the models."""

from .aggregation import Aggregated, AggregationBlock

__all__ = ["Aggregated", "AggregationBlock"]
