"""Videos of RLlib's checkpoints. Only :mod:`callback` and :mod:`player` import Ray."""
