"""Weights & Biases. TorchRL plots each metric against a ``<parent>/step`` that it adds."""

from torchrl_obs.logger.backends.base import Backend
from torchrl_obs.logger.batch.samples import Sample
from torchrl_obs.logger.tensors import Metrics


class WandbBackend(Backend):
    cure = "Check that the W&B run has not been finished, and that its folder can be written to."
    buffers = True

    def scalars(self, metrics: Metrics, step: int) -> None:
        super().scalars({_accepted(name): value for name, value in metrics.items()}, step)

    def text(self, name: str, text: str, step: int) -> None:
        super().text(_accepted(name), text, step)

    def samples(self, name: str, samples: list[Sample], step: int) -> None:
        if self.experiment is None:
            super().samples(name, samples, step)
        else:
            import wandb

            rows = [[step, *sample] for sample in samples]
            table = wandb.Table(columns=["step", *Sample._fields], data=rows)
            self.logger.log_metrics({name: table}, step=step)


def _accepted(name: str) -> str:
    parent, slash, leaf = name.replace("*", "_").rpartition("/")  # A star would be a pattern.
    # W&B reads a dot in the name of an axis as nesting, and a metric called "step" would replace
    # the x value of all its siblings.
    return parent.replace(".", "_") + slash + ("step_value" if leaf == "step" else leaf)
