"""Annotated pictures, for teaching, scoring and fine-tuning alike.

`sources` finds the label files. `coco`, `labelme`, `yolo` and `masks` each turn them into records. `locator`,
`namesakes`, `matching` and `orientation` put each record on its picture, and `labels` makes samples of the two.
`layouts` adds the splits of data sets.
"""
