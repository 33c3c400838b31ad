"""The logger that a training loop calls."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self, get_args

from torchrl_obs.arguments import one_of, optional, real_number, whole_number
from torchrl_obs.config import plain_config
from torchrl_obs.doctor.config import ConfigSource
from torchrl_obs.doctor.findings import Finding
from torchrl_obs.doctor.halt import HaltPolicy
from torchrl_obs.doctor.supervisor import HALT_EVENT, Supervisor
from torchrl_obs.guard import Guard
from torchrl_obs.logger.batch.keys import Reduction
from torchrl_obs.logger.batch.turns import Reading
from torchrl_obs.logger.calls import LoggingCalls
from torchrl_obs.logger.legacy import LegacyKeys, warn_of_removal
from torchrl_obs.logger.profiling import Hooks, StepProfiler
from torchrl_obs.logger.publisher import Publisher
from torchrl_obs.logger.remote.actors import Actors
from torchrl_obs.logger.remote.handle import Handle
from torchrl_obs.logger.remote.ranks import Ranks, group_members, is_distributed, own_rank
from torchrl_obs.logger.reports import Report, TrainingReport
from torchrl_obs.logger.settings import Settings
from torchrl_obs.logger.steps import Steps
from torchrl_obs.logger.tensors import Metrics
from torchrl_obs.recording.endings import chosen_ending, end_with_the_process, ending_of, forget
from torchrl_obs.recording.profiles import PROFILER_PHASE
from torchrl_obs.recording.recorder import MAX_TEXTS_PER_STEP, Recorder
from torchrl_obs.recording.state import Ending


class PostTrainingLogger(LoggingCalls):
    """Turns the losses, batches and log-probabilities of a training loop into metrics.

    Each metric call sends its numbers to every backend and returns them as a plain dict. A metric
    or a backend that fails costs only itself, and gives one warning. A run has one x axis, the
    training step: ``step=None`` means the latest step given to :meth:`log_training_step`, or
    ``start_step`` before that.

    Under ``torch.distributed``, make one on every rank. Rank 0's backends and ``run_dir`` get the
    metrics of the whole batch, and no collective is run.

    Args:
        logger: A TorchRL ``Logger``, any object with ``log_metrics(metrics, step=)``, a list of
            them, or ``None``.
        start_time: The ``time.time()`` at which the first interval of ``throughput/*`` starts.
            Without it, rates start at the first :meth:`log_collection_step`.
        run_dir: Record everything here too. Opening an existing run starts a new attempt.
        join: Add to the run and replace nothing, as an evaluation job does.
        start_step: The step that the run resumes from.
        total_steps: The planned last step, for progress.
        config: A mapping, OmegaConf config, dataclass or namespace, which backends store with its
            secrets removed.
        job_url: A link to the job, for the recording.
        max_new_tokens: The token limit of generation, for ``truncated_frac``.
        group_size: Rollouts per prompt. It shows which groups are whole.
        success_threshold: The least reward that counts as a success, for ``pass_at_*``.
        reward_reduction: ``"sum"``, ``"mean"`` or ``"last"``, for rewards that are per token. By
            default one that is zero except on the last response token is that value, and any other
            is averaged over the response.
        shown_rollouts: How many rollouts backends get the text of at a time. With 0 they get none.
        max_texts_per_step: Of how many rollouts a step ``run_dir`` keeps the text. ``None`` keeps
            all.
        process_group: The data-parallel ranks, among which the batch is split. Defaults to all.
        merge_ranks: With ``False``, each rank logs its own numbers to its own backends.
        merge_timeout_s: How long metrics are held back for a rank that is alive and late.
        legacy_keys: ``"grpo"`` or ``"ei"``, to also log the names of TorchRL's own recipes.
        halt: ``True`` or a :class:`HaltPolicy`, to have :attr:`should_halt` set once the run is
            lost. Critical findings are printed in any case.
        doctor_config: Thresholds of the doctor's live checks, as for :func:`diagnose`.
        profile_steps: Run the Torch Profiler while the run is at each of these steps, and keep the
            traces in ``run_dir``.
        profile_options: Arguments of ``torch.profiler.profile``, such as ``profile_memory``.
        strict: Raise on a failure, instead of warning.

    Examples:
        >>> import torch
        >>> from torchrl_obs import PostTrainingLogger
        >>> with PostTrainingLogger() as obs:
        ...     obs.log_training_step(torch.tensor(0.5), step=1)
        {'training/loss': 0.5, 'training/gradient_steps': 1, 'training/optim_steps': 1}
    """

    def __init__(
        self,
        logger: Any = None,
        start_time: float | None = None,
        *,
        run_dir: str | os.PathLike[str] | None = None,
        join: bool = False,
        start_step: int = 0,
        total_steps: int | None = None,
        config: Any = None,
        job_url: str | None = None,
        max_new_tokens: int | None = None,
        group_size: int | None = None,
        success_threshold: float | None = None,
        reward_reduction: Reduction | None = None,
        shown_rollouts: int = 4,
        max_texts_per_step: int | None = MAX_TEXTS_PER_STEP,
        process_group: Any = None,
        merge_ranks: bool = True,
        merge_timeout_s: float = 600.0,
        legacy_keys: LegacyKeys | None = None,
        halt: bool | HaltPolicy = False,
        doctor_config: ConfigSource = None,
        profile_steps: Iterable[int] = (),
        profile_options: Mapping[str, Any] | None = None,
        strict: bool = False,
    ) -> None:
        count = functools.partial(whole_number, minimum=1)
        amount = functools.partial(whole_number, minimum=0)
        reductions, key_sets = (None, *get_args(Reduction)), (None, *get_args(LegacyKeys))
        settings = Settings(
            reading=Reading(
                reward_reduction=one_of("reward_reduction", reward_reduction, reductions)
            ),
            max_new_tokens=optional(count, "max_new_tokens", max_new_tokens),
            group_size=optional(count, "group_size", group_size),
            success_threshold=optional(real_number, "success_threshold", success_threshold),
            shown_rollouts=amount("shown_rollouts", shown_rollouts),
            max_texts_per_step=optional(amount, "max_texts_per_step", max_texts_per_step),
            legacy_keys=one_of("legacy_keys", legacy_keys, key_sets),
            strict=one_of("strict", strict, (False, True)),
        )
        guard, steps = Guard(strict), Steps(amount("start_step", start_step))
        super().__init__(settings, guard, steps, optional(real_number, "start_time", start_time))
        values = {} if config is None else plain_config(config)
        open_recorder = functools.partial(
            Recorder,
            run_dir or "",
            algorithm=name if isinstance(name := values.get("algorithm"), str) else None,
            trainer_config=values,
            join=join,
            start_step=int(steps.latest),
            job_url=job_url,
            total_steps=optional(count, "total_steps", total_steps),
            max_texts_per_step=max_texts_per_step,
            strict=strict,
        )
        self._doctor = Supervisor(halt, doctor_config, guard)
        self._halted_by: Finding | None = None
        self._publisher = Publisher(
            logger,
            None if run_dir is None else open_recorder,
            settings,
            guard,
            self._doctor,
            config=values,
            start_step=0 if join else int(steps.latest),
        )
        self._new_ranks = functools.partial(
            Ranks,
            self._publisher,
            settings,
            guard,
            steps,
            members=group_members(process_group),
            purpose="joined" if join else "main",
            timeout_s=real_number("merge_timeout_s", merge_timeout_s),
        )
        self._will_merge = one_of("merge_ranks", merge_ranks, (False, True))
        self._ranks: Ranks | None = None
        self._actors: Actors | None = None
        timed = functools.partial(self.phase, PROFILER_PHASE)
        hooks = Hooks(timed, self._stopwatch.pause, self._stopwatch.resume, self.log_event)
        role, options = "joined" if join else "trainer", profile_options or {}
        profiler = StepProfiler(run_dir, role, profile_steps, options, guard, hooks)
        self._profiler = profiler if profiler.has_steps else None
        if legacy_keys:
            warn_of_removal()

        # Last, so that a wrong argument starts no attempt.
        if not (merge_ranks and is_distributed() and own_rank()):
            self._publisher.open(own_rank())
        self._join_ranks()
        if self._publisher.backends.has_queues or self._profiler:
            self._end_at_exit()
        if self._profiler:
            self._profiler.open(steps.latest)

    @property
    def halted_by(self) -> Finding | None:
        """The finding that met the ``halt`` policy. All ranks get it at the same training step."""
        if not self._ranks:  # It may have come from a handle's metrics.
            self.halt(self._doctor.halted_by)
        return self._halted_by

    @property
    def should_halt(self) -> bool:
        """Whether the loop should save a checkpoint and stop. The logger itself stops nothing."""
        return self.halted_by is not None

    def handle(self, name: str = "actor") -> Handle:
        """A picklable object through which a Ray actor or task logs to this run.

        It has this logger's calls, options and current keys. It needs no shared file system, and
        its calls never wait on the network.

        Args:
            name: What the timeline calls the processes that use it.

        Examples:
            >>> from torchrl_obs import PostTrainingLogger
            >>> PostTrainingLogger().handle("judge").log_metrics({"judge/timeouts": 0})
            {'judge/timeouts': 0}
        """
        if self._actors is None:
            self._actors = Actors(self._publisher, self._guard, self._steps, self._submit)
            self._actors.forward = self._ranks.forward if self._ranks else None
            self._end_at_exit()
        return Handle(self._actors.address, str(name), self._settings)

    def flush(self) -> None:
        """Have the backends write what they hold. It waits for a bounded time."""
        if self._actors:
            self._actors.flush()
        if self._ranks:
            self._ranks.flush()
        self._publisher.flush()

    def halt(self, finding: Finding | None) -> None:
        """Set :attr:`should_halt` for a finding of your own. Under ranks, call it on each."""
        if finding and not self._halted_by:
            self._halted_by = finding
            self.log_event(HALT_EVENT, message=str(finding))
            if not self._ranks or own_rank() == 0:
                self._guard.tell(f"Halting at step {self._steps.latest}, for {finding.signature}.")

    def close(self, status: Ending | None = None, error: str | None = None) -> None:
        """Flush, and end the recording in ``run_dir``. Backends stay open, for their owner.

        ``status`` and ``error`` are as for :meth:`Recorder.close`.
        """
        self._end(*chosen_ending(status, error))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end(*ending_of(error))

    def _submit(self, report: Report, step: int | None, when: float | None = None) -> Metrics:
        if self._will_merge:  # A process group may be made after the logger.
            self._join_ranks()
        if self._ranks and self._ranks.is_open():
            metrics = self._ranks.submit(report, step, when)
            if self._doctor.may_halt and isinstance(report, TrainingReport):
                optim_step = self._steps.latest // (self._accumulation or 1)
                self.halt(self._ranks.halt.reached(optim_step, self._doctor.halted_by))
            return metrics
        if not self._publisher.is_open:  # A rank's forked child, or a call after close().
            with self._guard("to run_dir"):
                self._publisher.open(own_rank())
        metrics = self._publisher.publish(report, self._steps.at(when) if step is None else step)
        self.halt(self._doctor.halted_by)
        return metrics

    def _reach(self, step: int, *, is_training: bool = False) -> None:
        if self._profiler:
            self._profiler.move_to(step, is_training=is_training)

    def _join_ranks(self) -> None:
        if self._will_merge and is_distributed():
            self._will_merge, self._ranks = False, self._new_ranks()
            if self._actors:
                self._actors.forward = self._ranks.forward
            self._end_at_exit()

    def _end_at_exit(self) -> None:
        forget(self._end)
        end_with_the_process(self._end, is_early=True)

    def _end(self, ending: Ending, error: str | None) -> None:
        if ending == "finished" and self._halted_by:
            ending, error = "halted", str(self._halted_by)
        try:
            if self._profiler:
                self._profiler.close(is_finished=ending == "finished")
        finally:
            self._close_outputs(ending, error)

    def _close_outputs(self, ending: Ending, error: str | None) -> None:
        try:
            if self._actors:
                self._actors.close()
            if self._ranks:
                self._ranks.close(ending, error)
        finally:
            forget(self._end)
            self._publisher.close(ending, error)
