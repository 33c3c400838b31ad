"""One file of metrics."""

from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

import msgspec

from torchrl_obs.recording.metric_frames import WALL_TIME, MetricDecoder, Series, concatenate
from torchrl_obs.recording.seal import NAMES_KEY
from torchrl_obs.recording.sealed_file import SealedFile
from torchrl_obs.run.storage.merge import SharedSteps
from torchrl_obs.run.storage.segments import EVERY_STEP, NO_STEPS, Room, Segment, StepRange


class MetricSegment(Segment):
    """Keeps a journal's series, and those of a sealed file while there is room."""

    def __init__(self, path: Path, report: Callable[[str], None], room: Room) -> None:
        super().__init__(path, report, room)
        self._decoder = MetricDecoder()
        self._journal: defaultdict[str, list[Series]] = defaultdict(list)
        self._journal_steps = NO_STEPS
        self._row_groups: dict[str, int] = {}
        self._kept: dict[str, Series] = {}
        # A reader that goes through the run in windows finds the rest of the file here.
        self._begun: dict[str, Series] = {}
        self._steps = SharedSteps()

    def names(self) -> Collection[str]:
        return self._row_groups if self._sealed else self._journal

    def read(self, names: Collection[str] | None, steps: StepRange) -> dict[str, Series]:
        """The series with these names, but for some that lie outside ``steps``."""
        wanted = [name for name in self.names() if names is None or name in names]
        if self._sealed:
            return self._read_sealed(self._sealed, wanted, steps)
        if not steps.overlaps(self._journal_steps):
            return {}
        found = {name: concatenate(self._journal[name]) for name in wanted}
        self._journal.update({name: [series] for name, series in found.items()})
        return found

    def _read_sealed(
        self, sealed: SealedFile, names: list[str], steps: StepRange
    ) -> dict[str, Series]:
        ranges = {name: self._ranges[self._row_groups[name]] for name in names}
        wanted = [name for name in names if steps.overlaps(ranges[name])]
        known = self._kept | self._begun
        if missing := [name for name in wanted if name not in known]:
            known |= self._load(sealed, missing)
        found = {name: known[name] for name in wanted if name in known}
        self._begun = {n: s for n, s in found.items() if steps.low < steps.high < ranges[n].high}
        return found

    def _load(self, sealed: SealedFile, names: list[str]) -> dict[str, Series]:
        loaded = {}
        with self._reporting_damage("The records"), sealed.open() as file:
            for name in names:
                row_group = self._row_groups[name]
                if sealed.damaged_columns(row_group, ("step", "value")):
                    self._report(f"Skipped the damaged values of {name} in {self.path}.")
                    continue
                table = file.read_row_group(row_group, use_threads=False)
                # Arrow's buffers are larger than their values, and its pool is slow to free them.
                steps, values = (column.to_numpy().copy() for column in table.columns)
                loaded[name] = Series(shared := self._steps.like(steps), values)
                if self._room.take(values.nbytes * (2 if shared is steps else 1)):
                    self._kept[name] = loaded[name]
        return loaded

    def _add(self, payloads: list[bytes]) -> None:
        for name, series in self._decoder.decode(payloads).items():
            self._journal[name].append(series)
            if name == WALL_TIME:
                low, high = int(series.steps.min()), int(series.steps.max())
                self._journal_steps = self._journal_steps.widened(low, high)

    def _check_end(self, written: int) -> None:
        super()._check_end(written)
        if count := len(self._decoder.nameless):
            self._report(f"Skipped {count} records whose metric names are damaged in {self.path}.")

    def _open_sealed(self, sealed: SealedFile) -> None:
        names = msgspec.json.decode(sealed.metadata.metadata[NAMES_KEY])
        self._row_groups = {name: index for index, name in enumerate(names)}
        self._journal.clear()
        super()._open_sealed(sealed)


def logged_steps(path: Path) -> list[int]:
    """The step of each row in a segment of metrics, in the order of writing."""
    segment = MetricSegment(path, lambda problem: None, Room(0))
    segment.refresh(may_grow=True)
    series = segment.read([WALL_TIME], EVERY_STEP).get(WALL_TIME)
    return series.steps.tolist() if series else []
