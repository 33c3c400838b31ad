"""The tables of events and of phases that ``export`` writes."""

from torchrl_obs.importers.cells import as_number, as_step, as_time, is_blank
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.tables.delimited import unescaped
from torchrl_obs.importers.tables.layout import Table


def holds_events(table: Table) -> bool:
    return table.filled.keys() >= {"time", "kind", "writer"}


def holds_phases(table: Table) -> bool:
    return table.filled.keys() >= {"name", "duration_s", "depth"}


def add_events(log: Log, table: Table) -> None:
    for row in table.rows:
        step = None if is_blank(row.get("step")) else as_step(row["step"])
        kind, message = (unescaped(str(row.get(key) or "")) for key in ("kind", "message"))
        log.add_event(kind, step, message, as_time(row.get("time")))


def add_phases(log: Log, table: Table) -> None:
    for step, row in table.by_step(["step"], log):
        if (seconds := as_number(row.get("duration_s"))) is not None:
            parent = str(row["parent"]) if row.get("parent") else None
            log.add_phase(step, str(row.get("name")), seconds, parent)
