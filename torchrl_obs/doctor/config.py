"""Thresholds and the halt policy, from a TOML file."""

import dataclasses
import difflib
import os
import tomllib
from collections.abc import Collection, Mapping
from typing import Any

from torchrl_obs.arguments import real_number, whole_number
from torchrl_obs.doctor.halt import HaltPolicy
from torchrl_obs.doctor.registry import signatures

_HALT = "halt"
_ENABLED = "enabled"
_MAX_BYTES = 1 << 20


class ConfigError(ValueError):
    """A config that cannot be used. The message holds the cause and the cure."""


@dataclasses.dataclass(frozen=True)
class Config:
    """What a user has changed. :func:`load_config` makes one and checks it.

    Attributes:
        thresholds: By signature, then by name.
        disabled: The signatures to skip.
        halt: The policy of a replay.
    """

    thresholds: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)
    disabled: frozenset[str] = frozenset()
    halt: HaltPolicy = dataclasses.field(default_factory=HaltPolicy)


ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def load_config(source: ConfigSource) -> Config:
    """From the path of a TOML file, or from its tables. ``None`` gives the defaults.

    Raises:
        ConfigError: The file cannot be read, or a name or a value is wrong.

    >>> load_config({"reward_collapse": {"depth": 0.5}}).thresholds
    {'reward_collapse': {'depth': 0.5}}
    """
    if source is None or isinstance(source, Config):
        return source or Config()
    is_file = not isinstance(source, Mapping)
    try:
        return _checked(source if isinstance(source, Mapping) else _read(source))
    except OSError as error:
        raise ConfigError(f"Cannot read the config {source}: {error.strerror}.") from error
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ConfigError(f"{source}: {error}" if is_file else str(error)) from error


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    with open(os.path.expanduser(path), "rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise ValueError("A config may have at most 1 MiB.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("TOML must be UTF-8. Save the file in that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"This is not TOML. {error}.") from None


def _checked(tables: Mapping[str, Any]) -> Config:
    known = signatures()
    thresholds, disabled, halt = {}, set(), HaltPolicy()
    for name, table in tables.items():
        if not isinstance(table, Mapping):
            raise ValueError(f"{name} must be in a table, such as [kl_blowup] or [{_HALT}].")
        _check_name(name, [*known, _HALT], "There is no signature")
        if name == _HALT:
            for key in table:
                _check_name(key, dataclasses.asdict(halt), f"[{_HALT}] has no setting")
            halt = HaltPolicy(**table)
            continue
        defaults, values = known[name].thresholds, dict(table)
        for key in values:
            _check_name(key, [*defaults, _ENABLED], f"[{name}] has no threshold")
        if not isinstance(enabled := values.pop(_ENABLED, True), bool):
            raise ValueError(f"{name}.{_ENABLED} must be true or false, got {enabled!r}.")
        if not enabled:
            disabled.add(name)
        thresholds[name] = {k: _threshold(f"{name}.{k}", values[k], defaults[k]) for k in values}
    return Config(thresholds, frozenset(disabled), halt)


def _threshold(name: str, value: Any, default: float) -> float:
    if isinstance(default, int):
        return whole_number(name, value, minimum=min(default, 1))
    if real_number(name, value) <= 0 < default:
        raise ValueError(f"{name} must be above 0, got {value!r}.")
    return float(value)


def _check_name(name: str, known: Collection[str], problem: str) -> None:
    if name not in known:
        alike = difflib.get_close_matches(name.lower(), known, n=1)
        cure = f"Did you mean {alike[0]}?" if alike else f"Use: {', '.join(known)}."
        raise ValueError(f"{problem} {name!r}. {cure}")
