"""What TRL, Transformers or verl printed: a Slurm output, ``nohup.out``, or a pasted terminal.

Progress bars, colour, prefixes of Ray, ranks and loggers, and any other output are passed over.
Numbers may be quoted, ``nan`` or ``np.float64(...)``. They have the digits that were printed: four
significant ones in Transformers 5, and three decimals in older verl, where a learning rate is 0.

**TRL's rows**, such as ``{'loss': 0.1, 'epoch': 0.2}``, name no step. It is taken from:

1. The row's own ``step`` or ``global_step``, if it has one.
2. The progress bar, which is redrawn for each row. Buffered output that arrives late is matched.
3. Counting. Rows are ``logging_steps`` apart, if the log prints that setting or its closing summary
   implies it, and otherwise 1, which is reported. ``epoch`` places a resume and missing rows.

**verl's rows** are ``step:1 - name:value - ...``. ``timing_s/*`` also gives phases, nested as verl
times them. They have a length and no start.

Steps that go back start a new attempt. An attempt is ``finished`` after TRL's summary or verl's
final validation. Otherwise a traceback after its last row makes it ``failed``, and Ctrl-C or
Slurm's notice ``cancelled``. A row that is cut off is reported. No config is read.

The file is streamed, so memory grows only with the numbers in it. Limits:

- Of a line longer than 1 Mi characters, only the last 1 Mi are read. A carriage return ends a line.
- The first row must be within the first 256 Mi characters. A search of a folder looks at the first
  4 Mi of files that end in ``.log``, ``.out``, ``.err``, ``.txt`` or ``.md``, or in a job number.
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
