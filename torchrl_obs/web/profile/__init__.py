"""Pages and pictures of profiler dumps, with a module for each ``profile`` command."""
