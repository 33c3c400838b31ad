"""Stands in for ``log_training_metrics`` of TorchRL's GRPO scripts."""

from typing import Any

from torchrl_obs.recipes.script_logger import log_script_step


def log_training_metrics(
    wandb_logger: Any,
    replay_buffer: Any,
    batch: Any,
    loss: Any,
    grad_norm: Any,
    global_step: int,
    data_read_count: int,
    collector: Any,
    start_time: float,
    gradient_accumulation_steps: int,
    history_str: str | None = None,
    use_kl_to_ref: bool = True,
    *,
    merge_ranks: bool = True,
) -> dict[str, float]:
    """Log a step under the keys of ``grpo_utils.py`` and under their replacements, and return them.

    ``wandb_logger`` may be any backend. Rates start at the first call, not at ``start_time``, as
    the step that a script resumed from is unknown here. ``use_kl_to_ref`` is not needed either:
    the KL terms are logged wherever the loss and the buffer have them.
    """
    return log_script_step(
        "grpo",
        wandb_logger,
        replay_buffer=replay_buffer,
        batch=batch,
        loss=loss,
        grad_norm=grad_norm,
        step=global_step,
        data_read_count=data_read_count,
        collector=collector,
        accumulation=gradient_accumulation_steps,
        history=history_str,
        merge_ranks=merge_ranks,
    )
