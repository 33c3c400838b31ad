"""TensorBoard: one event for each call, a layout, and curves that survive a resume."""

import html
import json
import os
import time
from collections.abc import Iterable
from multiprocessing.util import Finalize
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import summary as summaries
from torchrl.record.loggers import TensorboardLogger

from torchrl_obs.guard import Guard
from torchrl_obs.logger.backends.base import HISTOGRAM_BINS, Backend
from torchrl_obs.logger.backends.tensorboard_layout import layout
from torchrl_obs.logger.backends.tensorboard_resume import purge_events, values_at
from torchrl_obs.logger.batch.samples import Sample
from torchrl_obs.logger.tensors import Floats, Metrics

_REOPEN_INTERVAL_S = 10.0


def tensorboard_backend(logger: Any) -> Backend:
    remote = TensorBoardService(logger)
    return remote if remote.experiment is None else TensorBoardBackend(logger)


class TensorBoardService(Backend):
    """A TensorBoard logger in another process, whose writer is out of reach."""

    # Its log_hparams takes only flat configs, and adds an empty run for them.
    unsupported = frozenset({"log_hparams", "log_str"})


class TensorBoardBackend(Backend):
    """Writes events through the logger's own ``SummaryWriter``."""

    cure = "Check that its folder exists and that the disk has room."
    buffers = True

    def __init__(self, logger: Any) -> None:
        super().__init__(logger)
        self._pid = os.getpid()
        self._reopen_at = 0.0
        self._start_step = 0
        self._purged: dict[str, Summary.Value] = {}
        self._flush_at_exit()

    def start(self, step: int) -> None:
        self._write(Event(summary=summaries.custom_scalars(layout(self.prefix))))
        if step:
            self.flush()
            self._start_step, self._purged = step, values_at(self.experiment.log_dir, step)
            for event in purge_events(step):
                self._write(event)

    def scalars(self, metrics: Metrics, step: int) -> None:
        if not self.is_stock(TensorboardLogger):
            self._note_written((self.prefix + name for name in metrics), step)
            self._adopt_after_fork()
            return super().scalars(metrics, step)
        event = Event(step=step)
        add = event.summary.value.add
        for name, value in metrics.items():
            add(tag=name, simple_value=value)
        return self._write_summary(event)

    def histogram(self, name: str, values: Floats, step: int) -> None:
        summary = summaries.histogram(self.prefix + name, values, HISTOGRAM_BINS)
        self._write_summary(Event(step=step, summary=summary))

    def text(self, name: str, text: str, step: int) -> None:
        self._markup(name, _verbatim(text), step)

    def samples(self, name: str, samples: list[Sample], step: int) -> None:
        rows = "".join(
            f"<tr><td>{sample.heading().replace(', ', '<br>')}</td>"
            f"<td>{_wrapped(sample.prompt)}</td><td>{_wrapped(sample.response)}</td></tr>"
            for sample in samples
        )
        head = "<thead><tr><th></th><th>Prompt</th><th>Response</th></tr></thead>"
        self._markup(name, f"<table>{head}<tbody>{rows}</tbody></table>", step)

    def config(self, config: dict[str, Any]) -> None:
        self.text("config", json.dumps(config, indent=2, ensure_ascii=False), self._start_step)

    def flush(self) -> None:
        self._restore_purged()
        if self._pid == os.getpid():
            self.experiment.flush()

    def _markup(self, name: str, markup: str, step: int) -> None:
        self._write_summary(Event(step=step, summary=summaries.text(self.prefix + name, markup)))

    def _write_summary(self, event: Event) -> None:
        if self._purged:
            self._note_written((value.tag for value in event.summary.value), event.step)
        self._write(event)

    def _note_written(self, tags: Iterable[str], step: int) -> None:
        if step > self._start_step:
            self._restore_purged()
        elif step == self._start_step:
            for tag in tags:
                self._purged.pop(tag, None)

    def _restore_purged(self) -> None:
        """Bring back the checkpoint's own step, such as its loss, which no resume logs again."""
        values, self._purged = list(self._purged.values()), {}
        if values:
            self._write(Event(step=self._start_step, summary=Summary(value=values)))

    def _adopt_after_fork(self) -> None:
        if self._pid != os.getpid():  # A fork has the writer's queue, but not its thread.
            self._pid = os.getpid()
            self.experiment.file_writer = self.experiment.all_writers = None
            self._flush_at_exit()

    def _write(self, event: Event) -> None:
        self._adopt_after_fork()
        writer = self.experiment
        if writer.file_writer is None and time.monotonic() < self._reopen_at:
            raise OSError("the event file could not be reopened")
        try:
            writer._get_file_writer().add_event(event)
        except Exception:
            # After one failed write the writer's thread is gone for good. Start a new file.
            writer.file_writer = writer.all_writers = None
            self._reopen_at = time.monotonic() + _REOPEN_INTERVAL_S
            writer._get_file_writer().add_event(event)
            self._reopen_at = 0.0
            raise

    def _flush_at_exit(self) -> None:
        # Unlike atexit, this also runs in a multiprocessing child.
        Finalize(None, _flush_writer, args=(self.experiment,), exitpriority=0)


def _flush_writer(writer: Any) -> None:
    with Guard()("the last events to TensorBoard", TensorBoardBackend.cure):
        writer.flush()


def _verbatim(text: str) -> str:
    return f"<pre>{_escaped(text)}</pre>"


def _wrapped(text: str) -> str:
    return _escaped(text).replace("&#10;", "<br>").replace("  ", " &nbsp;")


def _escaped(text: str) -> str:
    # TensorBoard renders Markdown, but leaves a block of HTML on one line alone.
    return html.escape(text).replace("\n", "&#10;")
