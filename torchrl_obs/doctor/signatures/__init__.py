"""The built-in signatures, by what they look at. Importing a module registers its functions."""

from torchrl_obs.doctor.signatures import (
    groups,
    hacking,
    off_policy,
    optimization,
    policy,
    responses,
    reward,
    speed,
)

__all__ = [
    "groups",
    "hacking",
    "off_policy",
    "optimization",
    "policy",
    "responses",
    "reward",
    "speed",
]
