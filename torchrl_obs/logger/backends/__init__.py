"""Send metrics to TorchRL's loggers, and to anything else with ``log_metrics``."""

import functools
from collections.abc import Sequence
from typing import Any

from torchrl.record.loggers import (
    CSVLogger,
    MLFlowLogger,
    TensorboardLogger,
    WandbLogger,
)
from torchrl.record.loggers.trackio import TrackioLogger

from torchrl_obs.guard import Guard
from torchrl_obs.logger.backends.base import Backend
from torchrl_obs.logger.backends.csv import CSVBackend
from torchrl_obs.logger.backends.mlflow import MLflowBackend
from torchrl_obs.logger.backends.queued import QueuedCalls
from torchrl_obs.logger.backends.trackio import TrackioBackend
from torchrl_obs.logger.backends.wandb import WandbBackend
from torchrl_obs.logger.batch.samples import Sample
from torchrl_obs.logger.tensors import Floats, Metrics


class Backends:
    """Hands each piece of output to every backend. One that fails costs only itself."""

    def __init__(self, loggers: Sequence[Any], guard: Guard) -> None:
        self._guard = guard
        self._backends = list(map(_backend_for, loggers))
        self._queues = {b: QueuedCalls(b.name, guard) for b in self._backends if not b.is_in_line}

    def __bool__(self) -> bool:
        return bool(self._backends)

    @property
    def has_queues(self) -> bool:
        return bool(self._queues)

    def start(self, step: int) -> None:
        self._send("the start of the run", "start", step)

    def config(self, config: dict[str, Any]) -> None:
        self._send("the config", "config", config)

    def scalars(self, metrics: Metrics, step: int) -> None:
        first, more = next(iter(metrics)), len(metrics) - 1
        names = f"{first} and {more} more" if more else first
        self._send(names, "scalars", dict(metrics) if self._queues else metrics, int(step))

    def histogram(self, name: str, values: Floats, step: int) -> None:
        self._send(name, "histogram", name, values, int(step))

    def text(self, name: str, text: str, step: int) -> None:
        self._send(name, "text", name, text, int(step))

    def event(self, kind: str, message: str, step: int) -> None:
        self._send(f"events/{kind}", "event", kind, message, int(step))

    def samples(self, name: str, samples: list[Sample], step: int) -> None:
        self._send(name, "samples", name, samples, int(step))

    def flush(self) -> None:
        self._send("the latest metrics", "flush")
        for backend, queue in self._queues.items():
            queue.outbox.drain()
            self._report_failures(backend, queue)

    def _send(self, what: str, method: str, *arguments: Any) -> None:
        for backend in self._backends:
            if queue := self._queues.get(backend):
                queue(what, functools.partial(getattr(backend, method), *arguments))
                self._report_failures(backend, queue)
                continue
            try:
                getattr(backend, method)(*arguments)
            except Exception as error:  # noqa: BLE001
                self._report(backend, what, error)

    def _report_failures(self, backend: Backend, queue: QueuedCalls) -> None:
        while queue.failures:
            self._report(backend, *queue.failures.popleft())

    def _report(self, backend: Backend, what: str, error: BaseException) -> None:
        # By type, so that a refused histogram cannot hide a full disk later.
        site = f"backend {id(backend)} {type(error).__name__}"
        with self._guard(f"{what} to {backend.name}", backend.cure, site=site):
            raise error


def _backend_for(logger: Any) -> Backend:
    if isinstance(logger, type) or not callable(getattr(logger, "log_metrics", None)):
        raise TypeError(
            "logger must be a TorchRL Logger, an object with log_metrics(metrics, step=), a list "
            f"of them, or None. Got {logger!r}."
        )
    # TorchRL makes isinstance see through its prefix, process and Ray wrappers.
    if isinstance(logger, TensorboardLogger):
        from torchrl_obs.logger.backends.tensorboard import tensorboard_backend

        return tensorboard_backend(logger)
    for logger_class, backend_class in (
        (WandbLogger, WandbBackend),
        (CSVLogger, CSVBackend),
        (MLFlowLogger, MLflowBackend),
        (TrackioLogger, TrackioBackend),
    ):
        if isinstance(logger, logger_class):
            return backend_class(logger)
    return Backend(logger)
