"""Spare a command's process the work that its libraries do for other kinds of program."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder

_ALLOCATIONS_BETWEEN_COLLECTIONS = 10_000


def configure_libraries() -> None:
    """Call this before NumPy is imported. What the user has set stays."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Nothing here multiplies matrices.
    # The libraries' own objects are no garbage, yet each collection would go through them.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def keep_arrow_from_pandas() -> None:
    """Arrow imports pandas to check the type of its first array, which outlasts most commands.

    Arrow looks only once. Code that needs pandas can still import it.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
