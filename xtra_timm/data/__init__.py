"""Reading pictures and annotations."""
