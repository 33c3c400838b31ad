"""``preprocess_captures``: let ``torch_npu`` analyse the raw Ascend captures, one by one."""

import os
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Unpack

from torchrl_obs.profile.files import as_root, natural_order
from torchrl_obs.profile.identity import ASCEND_OUTPUT
from torchrl_obs.profile.parallel import Failure, Where, map_files
from torchrl_obs.profile.problems import ProfileError, problem
from torchrl_obs.profile.report import Entry, Report

_MAX_DEPTH = 8
_TERMINATED = 128 + signal.SIGTERM  # How the command itself exits on that signal.


def preprocess_captures(folder: str | os.PathLike[str], **where: Unpack[Where]) -> Report:
    """Write ``ASCEND_PROFILER_OUTPUT`` into each capture in and below ``folder`` that lacks it.

    A capture that fails is among the report's ``problems``, and the others go on.

    Args:
        where: ``workers`` or ``ray``. By default one capture is analysed at a time, since
            ``torch_npu`` spreads each over processes of its own.

    Raises:
        ProfileError: There is no capture.
        ImportError: There is work to do, and no ``torch_npu``.
    """
    root = as_root(folder)
    if not root.is_dir():
        raise ProfileError(f"{folder} is a file. Name the folder of the captures.")
    captures = _captures(root, _MAX_DEPTH) or _folders_in(root)
    if not captures:
        raise ProfileError(f"{root} holds no Ascend capture.")
    raw = [capture for capture in captures if not _output_of(capture)]
    if raw and where.get("ray") is None:
        _analysis()
    where["workers"] = where.get("workers") or 1
    outcomes = dict(zip(raw, map_files(_analyse, raw, **where) if raw else [], strict=True))
    entries = []
    for capture in captures:
        path, outcome = problem(root, capture, "").path, outcomes.get(capture, "already analysed")
        if isinstance(outcome, Failure):
            entries.append(Entry(path, "failed", [outcome.message]))
        elif (output := _output_of(capture)) and not (output / "trace_view.json").exists():
            entries.append(Entry(path, f"{outcome}, without trace_view.json", []))
        else:
            entries.append(Entry(path, outcome, []))
    return Report("Preprocessing", "capture", root, entries)


def _analyse(capture: Path) -> str:
    try:
        with redirect_stdout(sys.stderr):  # Its log is not the command's result.
            _analysis()(os.path.realpath(capture))  # It refuses a link.
    except BaseException as error:
        # Or the next run would take what this one left for an analysis.
        shutil.rmtree(capture / ASCEND_OUTPUT, ignore_errors=True)
        if isinstance(error, SystemExit) and error.code != _TERMINATED:
            raise ProfileError(f"torch_npu exited with status {error.code}.") from None
        raise
    if _output_of(capture):
        return "analysed"
    if _has_raw_data(capture):  # It logs most of its failures, and does not raise them.
        raise ProfileError(f"torch_npu wrote no {ASCEND_OUTPUT}. Its own messages say why.")
    return "no raw data"


def _analysis() -> Callable[[str], object]:
    try:
        with redirect_stdout(sys.stderr):
            analyse = import_module("torch_npu.profiler.profiler").analyse
            return partial(analyse, export_type=import_module("torch_npu.profiler").ExportType.Text)
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise ImportError(
            f"Preprocessing needs torch_npu, which cannot be imported ({cause}). Run it on a "
            "machine that has torch_npu and the CANN toolkit."
        ) from None


def _captures(folder: Path, depth: int) -> list[Path]:
    is_analysed = (folder / ASCEND_OUTPUT).is_dir()
    if folder.name.endswith("_ascend_pt") or is_analysed or _has_raw_data(folder):
        return [folder]
    below = _folders_in(folder) if depth else []
    return [capture for child in below for capture in _captures(child, depth - 1)]


def _folders_in(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("[!.]*") if path.is_dir())
    return sorted(found, key=lambda path: natural_order(path.name))


def _has_raw_data(folder: Path) -> bool:
    return (folder / "FRAMEWORK").is_dir() or any(folder.glob("PROF_*"))


def _output_of(folder: Path) -> Path | None:
    found = [*folder.glob(ASCEND_OUTPUT), *folder.glob(f"*/{ASCEND_OUTPUT}")]
    return found[0] if found else None
