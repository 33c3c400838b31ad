"""One line for what went wrong in an actor."""

from collections.abc import Iterator
from contextlib import contextmanager

from ray.exceptions import RayActorError, RayError, RayTaskError

from post_training.errors import RunError


@contextmanager
def explain_failure(actor: str) -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:
        cause = error.cause
        if isinstance(cause, RunError):
            raise type(cause)(f"{actor}: {cause}") from error
        if isinstance(cause, RayActorError):  # The only actor that an actor calls.
            raise RunError(f"the buffer died: {_reason(cause)}") from error
        raise  # A bug, for which the actor's traceback is the best message.
    except RayError as error:
        raise RunError(f"{actor} died: {_reason(error)}") from error


def _reason(error: RayError) -> str:
    """Ray indents ids and tracebacks. The last other line has the cause, then general advice."""
    lines = [line for line in str(error).splitlines() if line and not line[0].isspace()]
    reason = lines[-1] if lines else type(error).__name__
    return reason.partition(" Some common causes")[0].removeprefix("post_training.errors.")
