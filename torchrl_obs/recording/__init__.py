"""The run directory: its format, and the Recorder that writes it. See ``docs/format.md``."""
