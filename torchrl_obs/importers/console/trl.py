"""TRL's rows, split into calls of ``train()``. The log's end may tell their steps."""

from array import array

from torchrl_obs.importers.console.outcome import Outcome
from torchrl_obs.importers.console.rows import are_alike
from torchrl_obs.importers.console.scanner import Bar, Ended, TrlRow
from torchrl_obs.importers.console.training import Training
from torchrl_obs.importers.console.trl_steps import steps_of
from torchrl_obs.importers.log import Log, check_attempt_count, check_name_count


class TrlReader:
    """
    Attributes:
        logging_steps: The setting, if the log prints it.
    """

    def __init__(self, log: Log) -> None:
        self.logging_steps: int | None = None
        self._log = log
        self._trainings = [Training()]
        self._outcomes = [Outcome()]
        self._previous: TrlRow | None = None
        self._layouts: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._known_names: set[str] = set()
        self._names: list[tuple[str, ...]] = []  # Of each row.
        self._values = array("d")  # Of all rows, end to end.

    @property
    def has_rows(self) -> bool:
        return bool(self._known_names)

    def add_row(self, row: TrlRow) -> None:
        if _is_echo(row, self._previous):
            return
        self._previous = row
        if self._trainings[-1].is_over_at(row):
            self._start_training()
        self._trainings[-1].add_row(row)
        if row.role == "train":
            self._outcomes[-1].clear()
        elif row.role == "summary":
            self._outcomes[-1].note(Ended("finished"))
        metrics = row.metrics.copy()
        for name in ("step", "global_step"):
            metrics.pop(name, None)
        self._names.append(self._layout(tuple(metrics)))
        self._values.fromlist(list(metrics.values()))

    def add_bar(self, bar: Bar) -> None:
        if self._trainings[-1].starts_over_at(bar):
            self._start_training()
        self._trainings[-1].add_bar(bar)

    def add_ending(self, ending: Ended) -> None:
        self._outcomes[-1].note(ending)
        self._trainings[-1].seems_over = True

    def finish(self) -> None:
        log, names, offset = self._log, iter(self._names), 0
        all_steps = steps_of(self._trainings, self.logging_steps, log.report)
        last_trained = -1
        for training, outcome, steps in zip(
            self._trainings, self._outcomes, all_steps, strict=True
        ):
            trained = steps[training.has_role("train")]
            if len(trained) and (trained[0] <= last_trained or log.attempts[-1].ending):
                # A resume may begin by evaluating its checkpoint, whose training metrics stay.
                log.restart(start_step=int(steps[0]) if steps[0] < trained[0] else 0)
            for step, row_names in zip(steps.tolist(), names, strict=False):
                values = self._values[offset : (offset := offset + len(row_names))]
                log.add_row(step, dict(zip(row_names, values, strict=True)))
            if len(steps):
                outcome.apply(log)
            last_trained = trained[-1] if len(trained) else last_trained
            log.total_steps = training.total or log.total_steps

    def _start_training(self) -> None:
        if self._trainings[-1].roles:
            self._trainings.append(Training())
            self._outcomes.append(Outcome())
        else:
            self._trainings[-1] = Training()
        check_attempt_count(len(self._trainings))

    def _layout(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if names not in self._layouts:
            self._layouts[names] = names
            self._known_names.update(names)
            check_name_count(len(self._known_names))
        return self._layouts[names]


def _is_echo(row: TrlRow, previous: TrlRow | None) -> bool:
    """Each node prints the same row. Only steps that learn nothing can be alike by chance."""
    metrics = row.metrics
    if not previous or not (metrics.get("loss", bool(metrics)) or "num_tokens" in metrics):
        return False
    return row.role == previous.role and are_alike(metrics, previous.metrics)
