class InputError(Exception):
    """A mistake in what the user gave. It is shown as one line, without a traceback."""
