"""Where a batch keeps what the logger reads."""

import dataclasses
from typing import Literal, Self

NestedKey = str | tuple["NestedKey", ...]
Key = tuple[str, ...]
Reduction = Literal["sum", "mean", "last"]


@dataclasses.dataclass(frozen=True)
class BatchKeys:
    """The names that ``set_keys`` takes, with the keys that TorchRL uses."""

    reward: Key = ("next", "reward")
    task_reward: Key = ("next", "task_reward")
    reward_components: Key = ("next", "reward_components")
    advantage: Key = ("advantage",)
    done: Key = ("next", "done")
    policy_version: Key = ("next", "policy_version")
    step_count: Key = ("next", "step_count")
    kl_penalty: Key = ("next", "kl_penalty")
    group_id: Key = ("group_id",)
    prompt: Key = ("query",)
    prompt_tokens: Key = ("tokens", "prompt")
    response_tokens: Key = ("tokens", "response")
    padded: Key = ("tokens", "padded")
    attention_mask: Key = ("masks", "all_attention_mask")
    assistant_mask: Key = ("masks", "all_assistant_mask")
    prompt_text: Key = ("text", "prompt")
    response_text: Key = ("text", "response")
    history: Key = ("history", "full")

    def updated(self, **keys: NestedKey | None) -> Self:
        """A copy with these keys changed. ``None`` restores a default."""
        defaults = vars(DEFAULT_KEYS)
        if unknown := [name for name in keys if name not in defaults]:
            raise ValueError(f"{unknown[0]} is not an accepted key. Use: {', '.join(defaults)}.")
        changes = {
            name: defaults[name] if key is None else _flatten(key) for name, key in keys.items()
        }
        return dataclasses.replace(self, **changes)

    def overridden(self) -> dict[str, Key]:
        """The keys that differ from their defaults."""
        return {name: key for name, key in vars(self).items() if key != getattr(DEFAULT_KEYS, name)}


DEFAULT_KEYS = BatchKeys()


def _flatten(key: NestedKey) -> Key:
    if isinstance(key, str):
        return (key,)
    if not isinstance(key, tuple) or not key:
        raise TypeError(f"A key is a string or a tuple of strings, got {key!r}.")
    return tuple(name for part in key for name in _flatten(part))
