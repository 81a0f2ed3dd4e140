"""The one training loop and its tasks, reached through the `xtra` command."""
