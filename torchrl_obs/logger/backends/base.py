"""What any backend gets, through the methods of TorchRL's ``Logger``."""

import re
from typing import Any

from torchrl_obs.logger.batch.samples import Sample
from torchrl_obs.logger.tensors import Floats, Metrics
from torchrl_obs.text import printable

HISTOGRAM_BINS = 32

# Empty, "." and ".." parts of a path.
_PATH_TRICKS = re.compile(r"(?<![^/])\.{0,2}(?![^/])")


class Backend:
    """Any object with ``log_metrics``. Its other methods are used if it has them.

    Attributes:
        buffers: In this process, the logger writes to a file or to a queue of its own.
        unsupported: The optional methods not to call.
    """

    cure = "Check that it is still open, and that its disk or server can be written to."
    buffers = False
    unsupported: frozenset[str] = frozenset()

    def __init__(self, logger: Any) -> None:
        self.logger = logger
        self.name = type(logger).__name__
        # A logger in another process shows only its log_* methods.
        self.experiment: Any = None
        if getattr(logger, "service_backend", None) == "direct":
            self.experiment = logger.experiment
        prefix = getattr(logger, "prefix", None)
        self.prefix = f"{prefix}/" if prefix else ""

    @property
    def is_in_line(self) -> bool:
        """Whether it is called with no queue: it is known never to wait on the network."""
        asked = getattr(self.logger, "log_in_line", None) is True
        return asked or (self.buffers and self.experiment is not None)

    def start(self, step: int) -> None:
        """Prepare for a run that starts or resumes at ``step``."""

    def scalars(self, metrics: Metrics, step: int) -> None:
        self.logger.log_metrics(dict(metrics), step=step)

    def histogram(self, name: str, values: Floats, step: int) -> None:
        self._optional("log_histogram", name, values, step=step, bins=HISTOGRAM_BINS)

    def text(self, name: str, text: str, step: int) -> None:
        self._optional("log_str", name, text, step=step)

    def event(self, kind: str, message: str, step: int) -> None:
        self.text(printable(f"events/{kind}"), printable(message or kind), step)

    def samples(self, name: str, samples: list[Sample], step: int) -> None:
        blocks = [f"[{s.heading()}]\n{s.prompt}\n--- response ---\n{s.response}" for s in samples]
        self.text(name, "\n\n".join(blocks), step)

    def config(self, config: dict[str, Any]) -> None:
        self._optional("log_hparams", config)

    def flush(self) -> None:
        self._optional("flush")

    def is_stock(self, logger_class: type) -> bool:
        """Whether scalars may take a short cut, as no subclass or wrapper wants to see them."""
        return self.experiment is not None and all(
            getattr(getattr(self.logger, name), "__func__", None) is getattr(logger_class, name)
            for name in ("log_metrics", "log_scalar")
        )

    def _optional(self, method: str, *args: Any, **kwargs: Any) -> None:
        if method not in self.unsupported and hasattr(self.logger, method):
            try:
                getattr(self.logger, method)(*args, **kwargs)
            except NotImplementedError:  # How a TorchRL logger says that it cannot show this.
                self.unsupported |= {method}


def relative_path(name: str) -> str:
    """A metric name that stays in its folder, for backends that store names as paths.

    >>> relative_path("/../eval/acc")
    '_/_/eval/acc'
    """
    return _PATH_TRICKS.sub("_", name)
