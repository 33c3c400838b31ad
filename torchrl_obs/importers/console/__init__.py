"""What TRL, Transformers or verl printed: a Slurm output, ``nohup.out``, or a pasted terminal.

The file is streamed, so memory grows only with the numbers in it. ``scanner`` finds the lines that
matter, ``trl`` and ``verl`` make a run of them, and ``trl_steps`` works out the steps that TRL does
not print. ``docs/importers.md`` has the rules and the limits.
"""

import re

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.console.run import read_run
from torchrl_obs.importers.console.scanner import TrlRow, VerlRow, blocks, scan
from torchrl_obs.importers.log import Log

FORMAT = "a console log of TRL or verl"

_NAMED_CHARACTERS = 256 << 20
_SEARCHED_CHARACTERS = 4 << 20
_LOG_SUFFIX = re.compile(r"\.(log|out|err|txt|md|o?[0-9]+)", re.IGNORECASE)


def recognises(source: Source) -> bool:
    if not source.head or not (source.named or _LOG_SUFFIX.fullmatch(source.path.suffix)):
        return False
    with source.open_text() as file:
        text = blocks(file, _NAMED_CHARACTERS if source.named else _SEARCHED_CHARACTERS)
        return any(isinstance(item, TrlRow | VerlRow) and item.metrics for item in scan(text))


def read(source: Source) -> Log:
    with source.open_text() as file:
        return read_run(scan(blocks(file)))
