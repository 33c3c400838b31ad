"""TorchRL's CSV logger: a file of ``step,value`` lines for each metric."""

from torchrl_obs.logger.backends.base import Backend, relative_path
from torchrl_obs.logger.tensors import Metrics


class CSVBackend(Backend):
    buffers = True
    unsupported = frozenset({"log_histogram", "log_str"})

    def scalars(self, metrics: Metrics, step: int) -> None:
        failure = None
        for name, value in metrics.items():
            try:
                super().scalars({relative_path(name): value}, step)
            except OSError as error:  # One file that cannot be written must not cost the rest.
                failure = failure or error
        if failure:
            raise failure
