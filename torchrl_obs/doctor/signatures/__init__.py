"""The built-in signatures, by what they look at. Importing a module registers its functions."""

from torchrl_obs.doctor.signatures import optimization, reward

__all__ = ["optimization", "reward"]
