"""Which role and rank wrote a dump."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from torchrl_obs.profile.files import head
from torchrl_obs.profile.problems import ProfileError

ASCEND_OUTPUT = "ASCEND_PROFILER_OUTPUT"
MERGED_KEY = "mergedByTorchrlObs"
MAX_RANK = 2**31 - 1

_TORCH_NAME = re.compile(r"(prof_rank-.*|.*\.pt\.trace)\.json|.*\.json\.gz")
_TORCH_KEYS = re.compile(rb'\s*\{.*?"(traceEvents|deviceProperties|distributedInfo)"', re.DOTALL)
_RANK_IN_NAME = re.compile(r"(?<!local[-_])rank[-_]?([0-9]+)", re.IGNORECASE)
_ASCEND_INFO = re.compile(r"profiler_info(?:_([0-9]+))?\.json")
_MAX_SIDE_FILE_BYTES = 16 << 20


class Identity(NamedTuple):
    role: str
    rank: int


def is_torch_trace(path: Path) -> bool:
    """By its name, so that a damaged one is reported, or else by how it starts."""
    name = path.name.lower()
    if not name.endswith((".json", ".json.gz")) or "async_llm" in name or ascend_capture(path):
        return False
    is_named = _TORCH_NAME.fullmatch(name)
    start = head(path, 64) if is_named else head(path)
    if MERGED_KEY.encode() in start[:64]:
        return False
    return bool(is_named or not start or _TORCH_KEYS.match(start))


def torch_identity(path: Path, header: dict[str, Any]) -> Identity:
    """A process outside ``torch.distributed`` has the rank in its file's name, or 0."""
    info = header.get("distributedInfo")
    rank = info.get("rank") if isinstance(info, dict) else None
    if rank is None:
        named = _RANK_IN_NAME.search(path.name)
        rank = named[1] if named else 0
    return Identity(path.parent.name, as_rank(rank))


def as_rank(value: object) -> int:
    if not re.fullmatch("[0-9]{1,10}", str(value)) or int(str(value)) > MAX_RANK:
        raise ProfileError(f"Its rank is {value!r:.40}, not a whole number from 0 to {MAX_RANK}.")
    return int(str(value))


def ascend_capture(path: Path) -> Path | None:
    """The ``*_ascend_pt`` folder that a file belongs to."""
    return next((folder for folder in path.parents if folder.name.endswith("_ascend_pt")), None)


def ascend_info(capture: Path) -> tuple[Path, int]:
    """A capture's ``profiler_info_<rank>.json``, and that rank. One process alone writes none."""
    for path in sorted(capture.glob("profiler_info*.json"), reverse=True):
        if named := _ASCEND_INFO.fullmatch(path.name):
            return path, as_rank(named[1] or 0)
    raise ProfileError("Its capture has no profiler_info_<rank>.json, which gives the rank.")


def ascend_identity(capture: Path) -> Identity:
    metadata = capture / "profiler_metadata.json"
    role = read_object(metadata).get("role") if metadata.exists() else None
    return Identity(str(role or capture.parent.name), ascend_info(capture)[1])


def read_object(path: Path) -> dict[str, Any]:
    """A small JSON file beside a trace."""
    try:
        return msgspec.json.decode(head(path, _MAX_SIDE_FILE_BYTES), type=dict[str, Any])
    except (ValueError, RecursionError):
        raise ProfileError(f"{path.name} cannot be read as a JSON object.") from None
