"""The importers, ours and those of other packages, and reading a source with the right one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, cast

from torchrl_obs.guard import log
from torchrl_obs.importers.base import Importer, Source
from torchrl_obs.importers.search import owned_entries, search
from torchrl_obs.recording.layout import RecordingError

if TYPE_CHECKING:
    from torchrl_obs.importers.log import Log

ENTRY_POINT_GROUP = "torchrl_obs.importers"

# The first to recognise a source reads it, so the particular ones come before the general ones.
_BUILT_IN = (
    "rlprobe",
    "ray_tune",
    "trainer_state",
    "wandb_offline",
    "tensorboard",
    "torchrl_csv",
    "wandb_chart",
    "table",
    "console",
)


@cache
def importers() -> list[Importer]:
    """In the order in which they are asked. Those of other packages come first."""
    found = []
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            found.append(entry_point.load())
        except Exception as error:  # noqa: BLE001  One broken package must not close every log.
            log.error("torchrl_obs: Skipped the importer %s: %r", entry_point.value, error)
    names = (f"{__package__}.{name}" for name in _BUILT_IN)
    return found + [cast(Importer, import_module(name)) for name in names]


def importer_of(source: Source) -> Importer | None:
    return next((importer for importer in importers() if importer.recognises(source)), None)


def run_names(importer: Importer, source: Source) -> list[str]:
    """Empty for a source that is one run with no name."""
    with _naming(importer, source):
        return list(importer.run_names(source)) if hasattr(importer, "run_names") else []


def read(importer: Importer, source: Source) -> "Log":
    """Read a source. The message of a ``RecordingError`` always names it."""
    with _naming(importer, source):
        log = importer.read(source)
    if len(owned_entries(importer, source)) < len(source.entries):
        inside = search(source.path, links_out=[])
        others = (found.path for found in inside if found.path != source.path)
        if other := next(others, None):
            log.report(f"The folder holds other logs too, such as {other}. Open them by name.")
    if not any(a.last_step is not None or a.events or a.phases or a.error for a in log.attempts):
        cause = " ".join(["It holds no metrics or rollouts.", *log.problems[:2]])
        raise _unreadable(importer, source, cause)
    return log


@contextmanager
def _naming(importer: Importer, source: Source) -> Iterator[None]:
    try:
        yield
    except RecordingError as error:
        if str(source.path) in str(error):
            raise
        raise _unreadable(importer, source, str(error)) from None


def _unreadable(importer: Importer, source: Source, cause: str) -> RecordingError:
    return RecordingError(f"Cannot read {source.path} as {importer.FORMAT}. {cause}")
