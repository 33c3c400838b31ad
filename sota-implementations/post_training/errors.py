class RunError(Exception):
    """Why a run cannot go on. It is shown as one line, without a traceback."""

    exit_status = 1


class InputError(RunError):
    """A mistake in what the user gave."""

    exit_status = 2
