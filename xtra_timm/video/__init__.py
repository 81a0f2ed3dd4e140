"""Following objects through a video. Start reading at `tracker.py`."""
