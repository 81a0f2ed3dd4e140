"""A frozen backbone's features, cached on disk."""
