"""The text of one rollout of a batch."""

from typing import Any

from tensordict import is_tensor_collection

from torchrl_obs.logger.batch.layout import Batch
from torchrl_obs.logger.batch.rollouts import Rollouts


def rollout_text(rollouts: Rollouts, rollout: int) -> dict[str, Any]:
    """A rollout's ``turns``, or else its ``prompt_text`` and ``completion_text``."""
    batch, keys, row = rollouts.batch, rollouts.keys, rollouts.last_rows[rollout]
    # The history has no template tokens, and padding does not garble it as it does the text.
    history = None if "response_text" in keys.overridden() else batch.item(keys.history, row)
    if history is not None and (turns := _messages(history)):
        return {"turns": turns}
    prompts = (batch.item(key, row) for key in (keys.prompt_text, keys.prompt))
    return {
        "prompt_text": next((prompt for prompt in prompts if isinstance(prompt, str)), None),
        "completion_text": batch.item(keys.response_text, row),
    }


def _messages(history: Any) -> list[Any]:
    """Chat messages, from a list of them or from TorchRL's ``History`` in any container."""
    if isinstance(history, list | tuple):
        return list(history)
    messages = Batch(history)
    names = [name for name in messages.names(()) if name != "is_complete"]
    turns = [{name: messages.item((name,), row) for name in names} for row in range(messages.size)]
    # TorchRL stacks the lists in a message, such as its tool calls.
    return [{k: v.tolist() if is_tensor_collection(v) else v for k, v in t.items()} for t in turns]
