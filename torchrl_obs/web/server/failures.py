"""What to tell the user of an exception."""

import traceback

from torchrl_obs.guard import Guard
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.web.errors import PageError


def explain(error: Exception, what: str, guard: Guard) -> PageError:
    """A fault of the dashboard itself is logged, and only once, since pages ask again and again."""
    match error:
        case PageError():
            return error
        case RecordingError():
            return PageError(str(error), 404)
        case FileNotFoundError() | NotADirectoryError():
            return PageError(f"{error.filename or 'A file'} was deleted or moved.", 404)
        case PermissionError():
            return PageError(f"{error.filename or 'A file'} cannot be read: no permission.", 403)
        case ImportError():  # It names the extra that is missing.
            return PageError(str(error), 501)
    lines = [line for _, line in traceback.walk_tb(error.__traceback__)]
    details = "".join(traceback.format_exception(error))
    guard.warn(f"{type(error)} {lines}", f"The dashboard could not show {what}.\n{details}")
    return PageError("Something went wrong here. The dashboard's log has the details.", 500)
