"""The settings in which two runs differ."""

from collections.abc import Iterator, Mapping
from typing import Any

from torchrl_obs.run.strict_json import to_json


def config_differences(
    a: dict[str, Any], b: dict[str, Any], prefix: str = ""
) -> list[dict[str, Any]]:
    """Each has a dotted ``key``, and the value under ``a`` or ``b`` for the runs that set it.

    >>> config_differences({"loss": {"kl": 0.1, "clip": 1}}, {"loss": {"kl": 0, "clip": 1.0}})
    [{'key': 'loss.kl', 'a': 0.1, 'b': 0}]
    """
    differences = []
    for key in a | b:
        values = {side: config[key] for side, config in (("a", a), ("b", b)) if key in config}
        if len(values) == 2 and all(isinstance(value, dict) for value in values.values()):
            differences += config_differences(a[key], b[key], f"{prefix}{key}.")
        elif len(values) == 1 or (a[key] != b[key] and to_json(a[key]) != to_json(b[key])):
            differences.append({"key": prefix + key, **values})
    return differences


def leaves(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted key.

    >>> dict(leaves({"loss": {"kl": 0.1}, "tags": {}}))
    {'loss.kl': 0.1, 'tags': {}}
    """
    for key, value in config.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
