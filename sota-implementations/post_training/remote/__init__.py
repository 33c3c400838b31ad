"""``mode=async``: collectors and a buffer in Ray actors. Start reading at ``source.py``."""
