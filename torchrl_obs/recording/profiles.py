"""Where a run keeps the Torch Profiler's captures: ``profiles/step-N/ROLE/FILE``."""

import re
from contextlib import suppress
from pathlib import Path

PROFILES = "profiles"
REPLACED = "replaced"
PROFILE_EVENT = "profile"
PROFILER_PHASE = "profiler"
_STEP_FOLDER = re.compile(r"step-(0|[1-9][0-9]*)")
_TRACE = re.compile(r"prof_rank-[0-9]+_([0-9]+)\.json\.gz")
_TRACES = "*/prof_rank-*.json.gz"


def capture_folder(run_dir: Path, step: int) -> Path:
    return run_dir / PROFILES / f"step-{step}"


def trace_path(run_dir: Path, step: int, role: str, rank: int, time_ns: int) -> Path:
    return capture_folder(run_dir, step) / role / f"prof_rank-{rank}_{time_ns}.json.gz"


def traces(run_dir: Path, step: int) -> list[Path]:
    """The files of a step's capture. One that is still being written has another name."""
    return sorted(capture_folder(run_dir, step).glob(_TRACES))


def captured_steps(run_dir: Path) -> list[int]:
    matches = (_STEP_FOLDER.fullmatch(path.name) for path in (run_dir / PROFILES).glob("step-*"))
    return sorted(int(match[1]) for match in matches if match and traces(run_dir, int(match[1])))


def began(trace: Path) -> float | None:
    """The Unix time at which a capture began."""
    return int(match[1]) / 1e9 if (match := _TRACE.fullmatch(trace.name)) else None


def set_aside(trace: Path) -> None:
    """Move a file to ``profiles/replaced/step-N/ROLE``, unless another rank has done so."""
    profiles = trace.parents[2]
    destination = profiles / REPLACED / trace.relative_to(profiles)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        trace.rename(destination)
