"""The one place where a logging failure becomes a warning."""

import logging
from collections.abc import Iterator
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
    """

    def __init__(self, strict: bool = False) -> None:
        self._strict = strict
        self._reported: set[str] = set()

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
            self.fail(site or key, _explain(key, error, cure))

    @contextmanager
    def in_background(self, key: str) -> Iterator[None]:
        """Likewise, where there is no caller to raise to."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            self.warn(key, _explain(key, error))

    def fail(self, site: str, message: str) -> None:
        """Report a failure that is already put into words."""
        if self._strict:
            raise MetricError(message)
        self.warn(site, message)

    def warn(self, site: str, message: str) -> None:
        """Report a site once. Called directly, it is for what is no failure even when strict."""
        if site not in self._reported:
            self._reported.add(site)
            log.warning("torchrl_obs: %s (Shown once.)", printable(message).strip())

    def tell(self, message: str) -> None:
        """Report what is news each time, such as a count of lost calls."""
        log.warning("torchrl_obs: %s", printable(message))


def _explain(key: str, error: Exception, cure: str = "") -> str:
    cause = shorten(str(error), _MAX_CAUSE_LENGTH)
    if not isinstance(error, MetricError):
        cause = f"{type(error).__name__}: {cause.rstrip('.')}. {cure}"
    return f"Could not log {key}. {cause}"


class DeferredGuard(Guard):
    """Holds its reports, for work that is done before anyone has asked for its result."""

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[str, tuple[bool, str]] = {}

    def fail(self, site: str, message: str) -> None:
        self._held.setdefault(site, (True, message))

    def warn(self, site: str, message: str) -> None:
        self._held.setdefault(site, (False, message))

    def hand_over(self, guard: Guard) -> None:
        while self._held:
            site, (failed, message) = self._held.popitem()
            (guard.fail if failed else guard.warn)(site, message)
