"""Write what a logger publishes to its recordings, each process's records under its own name."""

from collections.abc import Sequence
from typing import Any

from torchrl_obs.logger.batch.records import rollout_records
from torchrl_obs.logger.batch.table import Label, RolloutTable
from torchrl_obs.logger.remote.letters import Sender
from torchrl_obs.recording.recorder import Recorder
from torchrl_obs.recording.state import Ending


class Recorders:
    """The logger's own recordings, and a guest in each for every process that it hears from."""

    def __init__(self, recorders: list[Recorder]) -> None:
        self.own = recorders
        self._guests: dict[str, list[Recorder]] = {}
        self._groups_seen = 0

    def of(self, sender: Sender | None) -> list[Recorder]:
        """The recorders for a sender's records. ``None`` is this process."""
        if sender is None:
            return self.own
        if sender.id not in self._guests:
            self._guests[sender.id] = [recorder.for_guest(sender.guest) for recorder in self.own]
        return self._guests[sender.id]

    def log_rollouts(
        self,
        table: RolloutTable,
        groups: Sequence[Sequence[int]],
        sources: Sequence[tuple[Sender | None, int]],
        step: int,
        max_new_tokens: int | None,
    ) -> None:
        """``sources`` says who sent how many of the table's rollouts, in order."""
        records = rollout_records(table, self._group_ids(table, groups, step), max_new_tokens)
        load_text = table.texts if callable(table.texts) else None
        if isinstance(table.texts, dict):
            for index, record in enumerate(records):
                left_out: dict[str, Any] = {"text_left_out": True}
                record.update(table.text(index) if index in table.texts else left_out)
        start = 0
        for sender, count in sources:
            for recorder in self.of(sender):
                recorder.log_samples(step, records[start : start + count], load_text=load_text)
            start += count

    def end_guest(self, sender_id: str, ending: Ending, error: str | None) -> None:
        for recorder in self._guests.get(sender_id, ()):
            recorder.close(ending, error)

    def end_guests(self) -> None:
        for sender_id in list(self._guests):
            self.end_guest(sender_id, "finished", None)

    def _group_ids(
        self, table: RolloutTable, groups: Sequence[Sequence[int]], step: int
    ) -> Sequence[Label]:
        if table.group_ids:
            return table.group_ids
        ids: list[Label] = [None] * table.count
        for number, group in enumerate(groups, self._groups_seen):
            for rollout in group:
                ids[rollout] = f"{step}.{number}"
        self._groups_seen += len(groups)
        return ids
