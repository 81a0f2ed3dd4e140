"""Annotated pictures, from published data sets and from labelling tools."""
