"""The tokens that each expert got, from msprobe's dumps of grouped matrix multiplications."""
