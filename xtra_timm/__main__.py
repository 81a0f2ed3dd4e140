"""`python -m xtra_timm` is the `xtra` command, in the form that torchrun takes."""

import sys

from .cli import main

sys.exit(main())
