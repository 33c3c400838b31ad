"""A recording. It gets whole rollouts, so it needs no histograms or samples of them."""

from torchrl_obs.logger.backends.base import Backend
from torchrl_obs.logger.batch.samples import Sample


class RecorderBackend(Backend):
    def x(self, step: int) -> int:
        return step  # An implied step stays one.

    def text(self, name: str, text: str, step: int) -> None:
        self.event(name, text, step)

    def event(self, kind: str, message: str, step: int) -> None:
        self.logger.log_event(kind, step, message)

    def samples(self, name: str, samples: list[Sample], step: int) -> None:
        pass
