"""Send metrics to TorchRL's loggers, and to anything else with ``log_metrics``."""

from collections.abc import Callable, Sequence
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
from torchrl_obs.logger.backends.recorder import RecorderBackend
from torchrl_obs.logger.backends.trackio import TrackioBackend
from torchrl_obs.logger.backends.wandb import WandbBackend
from torchrl_obs.logger.batch.samples import Sample
from torchrl_obs.logger.tensors import Floats, Metrics
from torchrl_obs.recording.recorder import Recorder


class Backends:
    """Hands each piece of output to every backend. One that fails costs only itself."""

    def __init__(self, loggers: Any, guard: Guard) -> None:
        if isinstance(loggers, str) or hasattr(loggers, "log_metrics"):
            loggers = [loggers]
        elif not isinstance(loggers, Sequence):
            loggers = [] if loggers is None else [loggers]
        self._guard = guard
        self._backends: list[Backend] = []
        self.recorders: list[Recorder] = []
        for logger in loggers:
            self.add(logger)

    def add(self, logger: Any) -> None:
        self._backends.append(_backend_for(logger))
        if isinstance(logger, Recorder):
            self.recorders.append(logger)

    def __bool__(self) -> bool:
        return bool(self._backends)

    def start(self, step: int) -> None:
        self._send("the start of the run", lambda backend: backend.start(step))

    def config(self, config: dict[str, Any]) -> None:
        self._send("the config", lambda backend: backend.config(config))

    def scalars(self, metrics: Metrics, step: int) -> None:
        first, more = next(iter(metrics)), len(metrics) - 1
        names = f"{first} and {more} more" if more else first
        self._send(names, lambda backend: backend.scalars(metrics, backend.x(step)))

    def histogram(self, name: str, values: Floats, step: int) -> None:
        self._send(name, lambda backend: backend.histogram(name, values, backend.x(step)))

    def text(self, name: str, text: str, step: int) -> None:
        self._send(name, lambda backend: backend.text(name, text, backend.x(step)))

    def event(self, kind: str, message: str, step: int) -> None:
        self._send(f"events/{kind}", lambda backend: backend.event(kind, message, backend.x(step)))

    def samples(self, name: str, samples: list[Sample], step: int) -> None:
        self._send(name, lambda backend: backend.samples(name, samples, backend.x(step)))

    def flush(self) -> None:
        self._send("the latest metrics", lambda backend: backend.flush())

    def _send(self, what: str, write: Callable[[Backend], None]) -> None:
        for index, backend in enumerate(self._backends):
            try:
                write(backend)
            except Exception as error:
                # By type, so that a refused histogram cannot hide a full disk later.
                site = f"backend {index} {type(error).__name__}"
                with self._guard(f"{what} to {backend.name}", backend.cure, site=site):
                    raise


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
        (Recorder, RecorderBackend),
        (WandbLogger, WandbBackend),
        (CSVLogger, CSVBackend),
        (MLFlowLogger, MLflowBackend),
        (TrackioLogger, TrackioBackend),
    ):
        if isinstance(logger, logger_class):
            return backend_class(logger)
    return Backend(logger)
