"""Annotated pictures, for teaching, scoring and fine-tuning alike.

`sources` finds the label files. `coco`, `labelme`, `yolo` and `masks` each turn them into records. `matching` gives
each record its picture, and `labels` makes samples of the two. `layouts` adds the splits of published data sets.
"""
