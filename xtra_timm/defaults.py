"""What the command line must know before it has imported anything else."""

DEFAULT_MODEL = "xtra_vit_base_patch16"
SMALL_MODEL = "xtra_vit_small_patch16"  # the default of `xtra parts`, and for landmarks and video
MAX_COUNT = 2**32 - 1
