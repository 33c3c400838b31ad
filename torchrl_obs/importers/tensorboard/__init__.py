"""TensorBoard event files: one file, or a folder of them. Needs the ``tensorboard`` extra.

- Every scalar is read, as ``simple_value`` or as a tensor, with no TensorFlow and no sampling.
- A folder's files are one run, in the order of their first events. Each folder in it is another.
- A purge (``purge_step``, or a resume of ``PostTrainingLogger``) starts a new attempt. So does a
  later file that logs the run's main metrics again. Other repeated steps are combined and reported.
- The config is the JSON in the text ``args`` (Transformers) or ``config`` (ours). The status is
  ``finished`` after Transformers' ``train/train_loss``, and otherwise unknown.
- Checksums are verified. A damaged record costs itself and a half-written one is left out. Both are
  reported.
- Other text, histograms and images are passed over, as is a record of more than 64 MiB.
"""

import re
from pathlib import Path

from torchrl_obs.extras import require_extra
from torchrl_obs.importers.base import Source
from torchrl_obs.importers.held_out import mark_by_name
from torchrl_obs.importers.log import Log

FORMAT = "TensorBoard events"

# Not the hidden twins that macOS and rsync make, nor the markers of the profiler and of SageMaker.
_EVENT_FILE = re.compile(r"(?!\.).*\btfevents\b(?!.*\.(profile-empty|sagemaker-uploaded)$)", re.I)
# A record's length, its checksum, and the event with the file's version.
_FIRST_RECORD = re.compile(rb"..\0{6}.{4,24}brain\.Event:", re.DOTALL)


def recognises(source: Source) -> bool:
    return bool(_event_files(source))


def owns(source: Source, name: str) -> bool:
    return bool(_EVENT_FILE.match(name))


def read(source: Source) -> Log:
    require_extra("tensorboard", "tensorboard", "google_crc32c")
    from torchrl_obs.importers.tensorboard.events import read_events

    log = read_events(_event_files(source))
    mark_by_name(log, source.path.absolute() if source.entries else source.path.absolute().parent)
    return log


def _event_files(source: Source) -> list[Path]:
    if _FIRST_RECORD.match(source.head) or (source.head and _EVENT_FILE.match(source.path.name)):
        return [source.path]
    paths = (source.path / name for name in source.entries if _EVENT_FILE.match(name))
    return [path for path in paths if path.is_file()]
