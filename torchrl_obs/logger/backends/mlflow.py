"""MLflow, which refuses a whole call over one character in a name."""

import re
from typing import Any

from torchrl.record.loggers import MLFlowLogger

from torchrl_obs.logger.backends.base import Backend, relative_path
from torchrl_obs.logger.tensors import Metrics

_REFUSED = re.compile(r"[^/\w.\- ]")


class MLflowBackend(Backend):
    unsupported = frozenset({"log_histogram", "log_str"})

    def scalars(self, metrics: Metrics, step: int) -> None:
        super().scalars({_accepted(name): value for name, value in metrics.items()}, step)

    def config(self, config: dict[str, Any]) -> None:
        params = {_accepted(name): value for name, value in config.items()}
        if self.is_stock(MLFlowLogger):  # Its log_hparams needs OmegaConf, even for a dict.
            import mlflow

            mlflow.log_params(params, run_id=self.experiment.info.run_id)
        else:
            super().config(params)


def _accepted(name: str) -> str:
    return relative_path(_REFUSED.sub("_", name.replace("@", "_at_")))
