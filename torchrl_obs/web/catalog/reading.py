"""The program behind :class:`~torchrl_obs.web.catalog.digest.Reader`."""

import gc
import pickle
import sys
import time
from contextlib import suppress
from pathlib import Path

from torchrl_obs.doctor.diagnosis import examine
from torchrl_obs.guard import log
from torchrl_obs.importers.registry import importers
from torchrl_obs.run.listing import describe_status
from torchrl_obs.run.location import Location, run_names
from torchrl_obs.run.run import Run
from torchrl_obs.web.catalog.digest import Digest, describe_failure, worst_of
from torchrl_obs.web.catalog.fence import check_inside
from torchrl_obs.web.catalog.open_run import OpenRun
from torchrl_obs.web.catalog.progress import recent_pace
from torchrl_obs.web.catalog.sparkline import sparkline
from torchrl_obs.web.catalog.stamps import identity
from torchrl_obs.web.catalog.store import Store
from torchrl_obs.web.series import signal_series

# Running recordings stay open, so that the next look reads only what is new.
_running = Store(limit=16)


def _open(location: Location) -> Run:
    if location.importer:
        return Run(location)
    key = location.path, identity(location.path)
    if (run := Run(location)).status == "running":
        return _running.get(key, lambda: run)
    _running.discard(key)
    return run


def read_digest(root: Path, path: Path, kind: str | None, name: str | None) -> Digest:
    """As much as was learned before any failure."""
    digest = Digest()
    try:
        importer = next(i for i in importers() if kind == i.FORMAT) if kind else None
        location = Location(path, importer, name)
        check_inside(location, root)
        if name is None and len(names := run_names(location)) > 1:
            return Digest(names=tuple(names))
        run = _open(location._replace(run=next(iter(names), None)) if name is None else location)
        if run.format:
            digest = digest._replace(summary=describe_status(run.attempts()))
        if reward := signal_series(OpenRun("", run)).get("reward_mean"):
            digest = digest._replace(reward=float(reward.values[-1]), sparkline=sparkline(reward))
        digest = digest._replace(pace=recent_pace(run))
        report = examine(run)
        return digest._replace(
            worst=worst_of(report),
            signatures=tuple(finding.signature for finding in report.findings),
            is_examined=bool(report.findings or report.passed),
        )
    except Exception as error:  # noqa: BLE001  The list says so, and other runs go on.
        return digest._replace(error=describe_failure(error))


def _serve() -> None:
    answers, sys.stdout = sys.stdout.buffer, sys.stderr  # An importer might print.
    log.disabled = True  # A run's own page lists its problems.
    gc.freeze()
    with suppress(EOFError, BrokenPipeError), answers:
        while True:
            request, started = pickle.load(sys.stdin.buffer), time.process_time()
            digest = read_digest(*request)
            pickle.dump((digest, time.process_time() - started), answers)
            answers.flush()
            gc.collect()  # A run refers to itself, so its arrays would pile up.


if __name__ == "__main__":
    _serve()
