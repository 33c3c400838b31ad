"""The one place where a logging failure becomes a warning."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torchrl_obs.text import printable, shorten

log = logging.getLogger("torchrl_obs")

_MAX_CAUSE_LENGTH = 600


class MetricError(ValueError):
    """Input that a metric cannot be computed from. The message holds the cause and the cure."""


class Guard:
    """Confines a failure to its site, and reports each site once.

    Args:
        strict: Raise failures instead.
        reported: Sites that someone else reports.
    """

    def __init__(self, strict: bool = False, reported: Iterable[str] = ()) -> None:
        self._strict = strict
        self._reported = set(reported)

    @contextmanager
    def __call__(self, key: str, cure: str = "", *, site: str | None = None) -> Iterator[None]:
        """Run a block that produces or sends ``key``.

        Args:
            key: What is lost if the block fails.
            cure: What to do about an error that is not a :class:`MetricError`.
            site: Blocks with the same site share one warning. Defaults to ``key``.
        """
        try:
            yield
        except Exception as error:
            if self._strict:
                error.add_note(f"While logging {key}.")
                raise
            cause = shorten(str(error), _MAX_CAUSE_LENGTH)
            if not isinstance(error, MetricError):
                cause = f"{type(error).__name__}: {cause.rstrip('.')}. {cure}"
            self.warn(site or key, f"Could not log {key}. {cause}")

    def warn(self, site: str, message: str) -> None:
        """Report a site once. Called directly, it is for what is no failure even when strict."""
        if site not in self._reported:
            self._reported.add(site)
            log.warning("torchrl_obs: %s (Shown once.)", printable(message).strip())
