"""Trackio."""

from torchrl.record.loggers.trackio import TrackioLogger

from torchrl_obs.logger.backends.base import Backend
from torchrl_obs.logger.batch.samples import Sample
from torchrl_obs.logger.tensors import Metrics


class TrackioBackend(Backend):
    buffers = True

    def scalars(self, metrics: Metrics, step: int) -> None:
        if self.is_stock(TrackioLogger):
            self.experiment.log(dict(metrics), step=step)  # One row, not one for each metric.
        else:
            super().scalars(metrics, step)

    def samples(self, name: str, samples: list[Sample], step: int) -> None:
        if self.experiment is None:
            super().samples(name, samples, step)
        else:
            import trackio

            table = trackio.Table(columns=list(Sample._fields), data=[list(s) for s in samples])
            self.experiment.log({self.prefix + name: table}, step=step)
