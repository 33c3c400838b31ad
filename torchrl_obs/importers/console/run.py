"""Hand what a console log holds to the reader of its trainer."""

from collections.abc import Iterable

from torchrl_obs.importers.console.scanner import (
    Bar,
    Ended,
    Item,
    Problem,
    Setting,
    TrlRow,
    VerlRow,
)
from torchrl_obs.importers.console.trl import TrlReader
from torchrl_obs.importers.console.verl import VerlReader
from torchrl_obs.importers.log import Log


def read_run(items: Iterable[Item]) -> Log:
    log = Log()
    trl, verl = TrlReader(log), VerlReader(log)
    for item in items:
        match item:
            case VerlRow():
                verl.add_row(item)
            case TrlRow():
                trl.add_row(item)
            case Bar():
                trl.add_bar(item)
            case Ended():
                trl.add_ending(item)
                verl.outcome.note(item)
            case Setting("logging_steps", steps):
                trl.logging_steps = steps or None
            case Setting("total_steps", steps):
                log.total_steps = steps or None
            case Problem(message):
                log.report(message)
    if log.last_step is None:
        trl.finish()
    else:
        verl.outcome.apply(log)
        if trl.has_rows:
            log.report("It has rows of both verl and TRL. Only verl's are read.")
    return log
