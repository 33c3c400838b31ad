"""Print plain data on a ``Screen``."""
