"""The doctor's live checks in a TRL trainer, and the halt of all its processes at one step."""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from tqdm.auto import tqdm

from torchrl_obs.doctor.config import Config
from torchrl_obs.doctor.diagnosis import diagnose
from torchrl_obs.doctor.findings import Finding
from torchrl_obs.doctor.halt import HaltPolicy
from torchrl_obs.doctor.supervisor import Supervisor
from torchrl_obs.guard import Guard
from torchrl_obs.integrations.trl_checkpoints import delete_old_checkpoints, last_checkpoint
from torchrl_obs.recording.recorder import Recorder
from torchrl_obs.relay.default_store import open_mailbox
from torchrl_obs.relay.halting import HaltAgreement


class GuardAboveTheBar(Guard):
    """Prints on lines of its own, and not into the trainer's progress bar."""

    def warn(self, site: str, message: str) -> None:
        if site not in self._reported:
            with tqdm.external_write_mode(sys.stderr):
                super().warn(site, message)

    def tell(self, message: str) -> None:
        with tqdm.external_write_mode(sys.stderr):
            super().tell(message)


class TrainingWatch:
    """Watches one ``train()``. Only the first process judges, since TRL's logs differ by rank."""

    def __init__(
        self, args: Any, run_dir: str, halt: bool | HaltPolicy, config: Config, guard: Guard
    ) -> None:
        self.halted_by: Finding | None = None
        self._args, self._run_dir, self._config, self._guard = args, run_dir, config, guard
        self._supervisor = Supervisor(halt, config, guard)
        self._save_total_limit = args.save_total_limit
        self._has_lifted_limit = False
        self._agreement: HaltAgreement | None = None
        if halt and args.world_size > 1:
            with guard("a halt to the other processes", "This training will not be halted."):
                self._agreement = HaltAgreement(open_mailbox("trl"), guard)

    def observe(self, step: int, logs: Mapping[str, Any]) -> None:
        if self._args.process_index == 0:
            self._supervisor.observe(step, logs)

    def halt_if_lost(self, step: int, control: Any) -> Finding | None:
        """Call it at the end of each optimizer step, on every process."""
        if self._args.world_size == 1:
            self.halted_by = self._supervisor.halted_by
        elif self._agreement:
            self.halted_by = self._agreement.reached(step, self._supervisor.halted_by)
        if self.halted_by:
            control.should_save = control.should_training_stop = True
            # With save_strategy="best", an evaluation would overrule should_save.
            control.should_evaluate = False
            if self._args.process_index == 0:
                self._announce(step, self.halted_by)
        return self.halted_by

    def before_saving(self, state: Any, control: Any) -> None:
        """While a halt may come, the trainer deletes nothing: the last good checkpoint is old."""
        # The trials of a search save to folders that a callback is not told.
        goes_on = not (control.should_training_stop or state.is_hyper_param_search)
        self._lift_limit(bool(self.halted_by) or (self._supervisor.may_halt and goes_on))

    def after_saving(self, state: Any, recorder: Recorder | None) -> None:
        limit = self._save_total_limit or 0
        if self._has_lifted_limit and limit > 0 and self._args.should_save and not self.halted_by:
            with self._guard("which checkpoints are old", "They are kept."):
                onsets = partial(self._onsets, recorder)
                delete_old_checkpoints(self._args.output_dir, limit, state, onsets)

    def end(self) -> None:
        self._lift_limit(False)

    def _lift_limit(self, lifted: bool) -> None:
        if lifted != self._has_lifted_limit:
            self._has_lifted_limit = lifted
            self._args.save_total_limit = None if lifted else self._save_total_limit

    def _onsets(self, recorder: Recorder | None) -> list[int]:
        with self._guard("which checkpoints predate a failure", "Old ones are deleted as usual."):
            if recorder:
                recorder.flush()
                findings = diagnose(self._run_dir, self._config)
                return [finding.onset_step for finding in findings if finding.end_step is None]
        return []

    def _announce(self, step: int, finding: Finding) -> None:
        way_back = "No checkpoint from before the onset is on disk."
        with self._guard("the last good checkpoint"):
            if folder := last_checkpoint(self._args.output_dir, before=finding.onset_step):
                way_back = f"The last checkpoint before the onset is {folder}."
        self._guard.tell(f"Halting at step {step}, for {finding} {way_back}")
