"""Record a TRL trainer's scalars, config, checkpoints and rollouts, and halt it if it is lost."""

import functools
import os
from collections.abc import Callable
from typing import Any

from torchrl_obs.arguments import optional, whole_number
from torchrl_obs.config import plain_config
from torchrl_obs.doctor.config import ConfigSource, load_config
from torchrl_obs.doctor.findings import Finding
from torchrl_obs.doctor.halt import HaltPolicy
from torchrl_obs.doctor.supervisor import HALT_EVENT, halt_policy
from torchrl_obs.extras import require_extra
from torchrl_obs.integrations.trl_rollouts import RolloutTap
from torchrl_obs.recording.endings import ending_of
from torchrl_obs.recording.recorder import MAX_TEXTS_PER_STEP, Recorder
from torchrl_obs.recording.state import Ending
from torchrl_obs.signals.trl import with_nans

require_extra("trl", "trl")

from transformers import Trainer, TrainerCallback  # noqa: E402

from torchrl_obs.integrations.trl_halting import GuardAboveTheBar, TrainingWatch  # noqa: E402


def attach(
    trainer: Trainer,
    run_dir: str | os.PathLike[str],
    halt: bool | HaltPolicy = False,
    *,
    doctor_config: ConfigSource = None,
    max_texts_per_step: int | None = MAX_TEXTS_PER_STEP,
) -> "RecordingCallback":
    """Record ``trainer`` into ``run_dir``. Call it on every process, before ``trainer.train()``.

    A failure to record costs a warning, never the training. A second call on the same trainer
    gives the same callback, with the new arguments from the next ``train()`` on.

    Args:
        trainer: Any TRL trainer. Those of GRPO and RLOO also give their rollouts.
        run_dir: Each ``train()`` is a new attempt of this run, which continues from its checkpoint.
        halt: ``True`` or a :class:`~torchrl_obs.HaltPolicy`, to save a checkpoint and stop once the
            run is lost. Critical findings are printed in any case.
        doctor_config: Thresholds of the doctor's live checks, as for :func:`~torchrl_obs.diagnose`.
        max_texts_per_step: Of how many rollouts a step to keep the text. ``None`` keeps all.
    """
    if not isinstance(trainer, Trainer):
        raise TypeError(f"trainer must be a TRL trainer, got {type(trainer).__name__}.")
    config = load_config(doctor_config)
    halt = halt_policy(halt, config) or False
    folder = os.path.abspath(os.path.expanduser(run_dir))
    count = functools.partial(whole_number, minimum=0)
    max_texts_per_step = optional(count, "max_texts_per_step", max_texts_per_step)
    callbacks = trainer.callback_handler.callbacks
    callback = next((old for old in callbacks if isinstance(old, RecordingCallback)), None)
    if callback is None:
        callback = RecordingCallback(trainer)
        trainer.add_callback(callback)
    callback.new_recorder = functools.partial(
        Recorder,
        folder,
        _algorithm(trainer),
        rank=trainer.args.process_index,
        max_texts_per_step=max_texts_per_step,
    )
    callback.new_watch = functools.partial(TrainingWatch, run_dir=folder, halt=halt, config=config)
    return callback


class RecordingCallback(TrainerCallback):
    """What :func:`attach` adds to a trainer.

    Attributes:
        recorder: That of the latest ``train()``, for metrics and events of your own. It is ``None``
            before training, and on every process but the first.
    """

    new_recorder: Callable[..., Recorder]
    new_watch: Callable[..., TrainingWatch]

    def __init__(self, trainer: Trainer) -> None:
        self.recorder: Recorder | None = None
        self._trainer = trainer
        self._guard = GuardAboveTheBar()
        self._training = False
        self._watch: TrainingWatch | None = None
        self._rollouts = RolloutTap(trainer, self._guard)
        self._report_failures_of_train()

    @property
    def halted_by(self) -> Finding | None:
        """The finding that halted the latest ``train()``. It is the same on every process."""
        return self._watch.halted_by if self._watch else None

    @property
    def should_halt(self) -> bool:
        return self.halted_by is not None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Still open where auto_find_batch_size starts over.
        self._end("failed", "The trainer started again.")
        self._training = True
        self._watch = self.new_watch(args, guard=self._guard)
        if state.is_world_process_zero:
            self.recorder = self._open(
                trainer_config=self._config(),
                start_step=state.global_step,
                total_steps=max(state.max_steps, 0),
            )
            self._rollouts.send_to(self.recorder)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._rollouts.warn_if_silent()
        if not self._watch:
            return
        finding = self._watch.halt_if_lost(state.global_step, control)
        self._watch.before_saving(state, control)
        if finding and self.recorder:
            self.recorder.log_event(HALT_EVENT, state.global_step, str(finding))

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.should_halt:  # Stopping ends the epoch too, and this step is saved already.
            control.should_save = control.should_evaluate = False

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        logs = with_nans(kwargs.get("logs") or {})
        if self._watch and self._training:
            self._watch.observe(state.global_step, logs)
        if self.recorder:
            with self._guard("the trainer's metrics"):
                self.recorder.log_step(state.global_step, **logs)
        # An evaluation before training must not start an attempt, which would hide older ones.
        elif state.is_world_process_zero and not self._training and (own := self._open(join=True)):
            own.log_metrics(logs, state.global_step)
            own.close("finished")

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.recorder:
            folder = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
            self.recorder.log_event("checkpoint", state.global_step, os.path.abspath(folder))
        if self._watch:
            self._watch.after_saving(state, self.recorder)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.halted_by:
            self._end("halted", str(self.halted_by))
        else:
            self._end("finished", None)

    def _report_failures_of_train(self) -> None:
        """Callbacks hear of no exception, and a notebook or Hydra keeps it from exit handlers."""
        train = self._trainer.train

        @functools.wraps(train)
        def recorded_train(*args: Any, **kwargs: Any) -> Any:
            self.recorder = self._watch = None
            try:
                return train(*args, **kwargs)
            except BaseException as error:
                self._end(*ending_of(error))
                # It may fail before it begins. And another rank's error is often the first cause.
                joins = self._trainer.args.process_index > 0
                if not self.recorder and (own := self._open(join=joins)):
                    own.close(*ending_of(error))
                raise

        self._trainer.train = recorded_train  # type: ignore[method-assign]

    def _open(self, **options: Any) -> Recorder | None:
        with self._guard("this run", "Training goes on. Check that run_dir can be written to."):
            return self.new_recorder(**options)
        return None

    def _end(self, status: Ending, error: str | None) -> None:
        was_training, self._training = self._training, False
        if self._watch and was_training:
            self._watch.end()
        if self.recorder and was_training:
            with self._guard("how the run ended"):
                self.recorder.close(status, error)

    def _config(self) -> dict[str, Any] | None:
        with self._guard("the trainer's config"):
            model = getattr(self._trainer.model, "name_or_path", None)
            return plain_config({"model": model or None, **self._trainer.args.to_dict()})
        return None


def _algorithm(trainer: Trainer) -> str | None:
    """``"grpo"`` for ``GRPOTrainer`` and for a user's subclass of it."""
    classes = (cls for cls in type(trainer).__mro__ if cls.__module__.startswith("trl."))
    return next((cls.__name__.removesuffix("Trainer").lower() for cls in classes), None)
