"""Pictures and files: reading and finding them, and writing so that nothing is lost."""
