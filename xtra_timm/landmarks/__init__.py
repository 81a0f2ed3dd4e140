"""Placing a user's landmarks. Start reading at `placer.py`.

A point is a complex number, x + iy, so that turning and scaling are one product. One that is unknown is NaN.
"""
