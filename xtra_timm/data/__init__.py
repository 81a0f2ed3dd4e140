"""Pictures for training: folders, tar files and shards, and their augmentations."""
