"""The calls that a training loop makes: each measures its arguments, and submits a report."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torchrl_obs.arguments import optional, real_number, step_or_latest, whole_number
from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.actor_reads import ActorReads
from torchrl_obs.logger.batch.episodes import Episodes
from torchrl_obs.logger.batch.keys import NestedKey
from torchrl_obs.logger.batch.tabulate import Tabulation
from torchrl_obs.logger.batch.turns import UUID_VERSIONS, VERSION_SITE
from torchrl_obs.logger.buffer import read_buffer
from torchrl_obs.logger.dtensor import first_holder
from torchrl_obs.logger.fields import Fields, fields_of
from torchrl_obs.logger.policy import policy_totals
from torchrl_obs.logger.reports import (
    CollectionReport,
    EventReport,
    MetricsReport,
    PhaseReport,
    PolicyReport,
    Report,
    RolloutsReport,
    TextReport,
    TrainingReport,
)
from torchrl_obs.logger.settings import Settings
from torchrl_obs.logger.steps import Steps
from torchrl_obs.logger.summary import GRAD_NORM
from torchrl_obs.logger.tensors import Metrics
from torchrl_obs.logger.training import GradNormSchedule, Stopwatch
from torchrl_obs.recording.recorder import event_message
from torchrl_obs.recording.spans import span
from torchrl_obs.text import printable

_VERSION, _READ_COUNT = "inference/policy_version", "buffer/data_read_count"


class LoggingCalls(ABC):
    """What the logger and its handles have in common.

    Each call starts all its work on the device before it reads any result, so it synchronises once.
    """

    def __init__(
        self, settings: Settings, guard: Guard, steps: Steps, start_time: float | None
    ) -> None:
        self._settings, self._guard, self._steps = settings, guard, steps
        # A resumed run's optimizer steps are unknown until it has logged a training step.
        self._accumulation = None if steps.latest else 1
        self._grad_norms = GradNormSchedule()
        self._stopwatch = Stopwatch(start_time, steps.latest)
        self._reads = ActorReads()
        self._fresh_episodes, self._sampled_episodes = Episodes(fresh=True), Episodes()

    @abstractmethod
    def _submit(self, report: Report, step: int | None, when: float | None = None) -> Metrics:
        """Send a report on its way. With no step it belongs to the latest at ``when``, or now."""

    def _reach(self, step: int, *, is_training: bool = False) -> None:  # noqa: B027
        """What follows belongs to this step."""

    def set_keys(self, **keys: NestedKey | None) -> None:
        """Say where batches keep their values. ``None`` restores a default.

        Examples:
            >>> from torchrl_obs import PostTrainingLogger
            >>> obs = PostTrainingLogger()
            >>> obs.set_keys(reward="score")
            >>> obs.log_rollouts({"score": [0.0, 1.0]})["rollout/reward_mean"]
            0.5
        """
        reading = self._settings.reading
        reading = dataclasses.replace(reading, keys=reading.keys.updated(**keys))
        self._settings = dataclasses.replace(self._settings, reading=reading)

    def log_training_step(
        self,
        loss: Any,
        step: int,
        *,
        grad_norm: float | torch.Tensor | None = None,
        gradient_accumulation_steps: int = 1,
        weight: float | torch.Tensor | None = None,
        mask: Any = None,
    ) -> Metrics:
        """Log ``training/<field>`` for each numeric field of a loss, and the step counters.

        Args:
            loss: A TensorClass, TensorDict, mapping, dataclass, namedtuple or plain object, or a
                bare tensor. Fields with several elements are averaged.
            step: The number of finished micro-batches, counted from 1.
            grad_norm: Logged only where ``step`` is a multiple of the next argument.
            gradient_accumulation_steps: Micro-batches per optimizer step.
            weight: This rank's share in the mean over ranks, such as its number of tokens. It
                changes nothing in one process.
            mask: True on response tokens, for fields that are per token, as ``GRPOLoss`` gives
                with ``aggregation="none"``.

        Examples:
            >>> from torchrl_obs import PostTrainingLogger
            >>> loss = {"loss_objective": 0.25, "kl": {"ref": 0.5}, "note": "skipped"}
            >>> PostTrainingLogger().log_training_step(
            ...     loss, step=4, grad_norm=2.0, gradient_accumulation_steps=2
            ... )  # doctest: +NORMALIZE_WHITESPACE
            {'training/loss_objective': 0.25, 'training/kl/ref': 0.5, 'training/grad_norm': 2.0,
             'training/gradient_steps': 4, 'training/optim_steps': 2}
        """
        given = self._resolve(step)
        if given is not None:
            self._reach(given, is_training=True)
            self._steps.advance(given)
        step, fields, failed = self._steps.latest, Fields(self._guard), True
        with self._guard("training/*", "Pass the output of a loss, or a tensor."):
            fields.add_loss(loss, mask)
            failed = False
        norm, extras = Fields(self._guard), Fields(self._guard)
        counters = {"training/gradient_steps": int(step)}
        if weight is not None:
            extras.add({"weight": weight})
        is_between_updates = False
        with self._guard("training/optim_steps and training/grad_norm", "Pass a whole number."):
            self._accumulation = accumulation = whole_number(
                "gradient_accumulation_steps", gradient_accumulation_steps, minimum=1
            )
            counters["training/optim_steps"] = step // accumulation
            if not (is_between_updates := step % accumulation > 0):
                norm.add({GRAD_NORM: grad_norm})
            with self._guard(GRAD_NORM):
                self._grad_norms.check(step, accumulation, has_norm=grad_norm is not None)

        report = TrainingReport(numbers=fields.read(), counters=counters, failed=failed)
        if is_between_updates or grad_norm is not None:  # The loss may have a field of that name.
            report.numbers.values.pop(GRAD_NORM, None)
            report.numbers.pieces.pop(GRAD_NORM, None)
            given_norm = norm.read()
            report.numbers.values |= given_norm.values
            report.numbers.pieces |= given_norm.pieces
        if weight is not None:
            with self._guard("with the weight given, so 1 is used", "Pass a number."):
                share = real_number("weight", extras.read().values.get("weight"))
                if share < 0:
                    raise MetricError(f"weight must not be negative, got {share}.")
                report.weight = share
        return self._submit(report, given)

    def log_collection_step(
        self,
        batch: Any,
        *,
        replay_buffer: Any = None,
        collector: Any = None,
        policy_version: int | None = None,
        data_read_count: int | None = None,
        step: int | None = None,
        rates: bool = True,
    ) -> Metrics:
        """Log ``batch/*``, ``buffer/*``, ``inference/policy_version`` and ``throughput/*``.

        Args:
            batch: The batch that is trained on, in any layout, or ``None``.
            replay_buffer: Anything with TorchRL's ``stats()``. Unless it is a
                :class:`TrackedReplayBuffer`, its contents are scanned.
            collector: Gives the current ``policy_version``, for staleness.
            policy_version: The current version, in place of the collector's.
            data_read_count: How many rows the trainer has read so far.
            step: The x value.
            rates: With ``False`` there is no ``throughput/*``, and the next call's covers this
                batch too. Where one generation feeds several batches, take rates at the last.

        Examples:
            >>> from torchrl_obs import PostTrainingLogger
            >>> batch = {"next": {"reward": [0.0, 1.0], "policy_version": [3, 5]}}
            >>> metrics = PostTrainingLogger().log_collection_step(batch, policy_version=5)
            >>> metrics["batch/reward_mean"], metrics["batch/staleness_max"]
            (0.5, 2.0)
        """
        step = self._resolve(step)
        counters = self._counters(collector, policy_version, data_read_count)
        tabulation, buffer, interval = self._tabulation(batch, fresh=False), None, None
        if replay_buffer is not None:
            cure = "Pass a TorchRL replay buffer, or an object with stats()."
            with self._guard("buffer/*", cure):
                reading = self._settings.reading
                buffer = read_buffer(replay_buffer, reading, self._guard, self._reads)
        table, counts = tabulation.table() if tabulation else None, counters.read().values
        if rates:
            with self._guard("throughput/*", "Check the step."):
                until = self._steps.latest if step is None else step
                interval = self._stopwatch.lap(until, self._accumulation)
        elif table and table.tokens:
            self._stopwatch.tokens += table.tokens
        report = CollectionReport(
            table=table,
            policy_version=counts.get(_VERSION),
            buffer=buffer,
            data_read_count=counts.get(_READ_COUNT),
            interval=interval,
            failed=batch is not None and table is None,
            same_as=first_holder(batch),
        )
        return self._submit(report, step)

    def log_rollouts(
        self,
        rollouts: Any,
        step: int | None = None,
        *,
        collector: Any = None,
        policy_version: int | None = None,
    ) -> Metrics:
        """Log ``rollout/*`` of fresh rollouts, before any selection, and show a few of them.

        Args:
            rollouts: What the collector gave, in any layout.
            step: The x value.
            collector: Gives the current ``policy_version``, for staleness.
            policy_version: The current version, in place of the collector's.

        Examples:
            >>> from torchrl_obs import PostTrainingLogger
            >>> rollouts = {"group_id": [0, 0, 1, 1], "next": {"reward": [0.0, 0.0, 0.0, 1.0]}}
            >>> metrics = PostTrainingLogger(success_threshold=1).log_rollouts(rollouts)
            >>> metrics["rollout/zero_variance_group_frac"], metrics["rollout/pass_at_1"]
            (0.5, 0.25)
        """
        counters = self._counters(collector, policy_version)
        tabulation = self._tabulation(rollouts, fresh=True)
        table = tabulation.table() if tabulation else None
        report = RolloutsReport(
            table=table,
            policy_version=counters.read().values.get(_VERSION),
            failed=rollouts is not None and table is None,
            same_as=first_holder(rollouts),
        )
        return self._submit(report, self._resolve(step))

    def log_policy(
        self,
        log_probs: Any,
        sampling_log_probs: Any,
        mask: Any,
        step: int | None = None,
        *,
        old_log_probs: Any = None,
        ref_log_probs: Any = None,
        entropy: Any = None,
        clip_epsilon: float | tuple[float, float] | None = None,
    ) -> Metrics:
        """Log ``policy/*``, which weighs response tokens equally.

        Per-token arguments are padded tensors, nested tensors or lists of tensors, of one shape.

        Args:
            log_probs: Under the current weights.
            sampling_log_probs: As the engine that sampled gave them, or ``None``.
            mask: True on response tokens. ``None`` counts every token.
            step: The x value.
            old_log_probs: The trainer's own scores under the weights that sampled. They give
                ``mismatch_*``, and clipping is measured against them.
            ref_log_probs: Under the reference model, for ``kl_to_ref``.
            entropy: Of the policy at each token.
            clip_epsilon: The loss's clipping range, or ``(low, high)``, for ``clip_fraction``.

        Examples:
            >>> import torch
            >>> from torchrl_obs import PostTrainingLogger
            >>> current = torch.tensor([[-0.5, -1.0, -torch.inf]])
            >>> sampled = torch.tensor([[-0.5, -2.0, 0.0]])
            >>> mask = torch.tensor([[True, True, False]])
            >>> obs = PostTrainingLogger()
            >>> obs.log_policy(current, sampled, mask, clip_epsilon=0.2)["policy/clip_fraction"]
            0.5
        """
        others = {
            "sampling_log_probs": sampling_log_probs,
            "old_log_probs": old_log_probs,
            "ref_log_probs": ref_log_probs,
            "entropy": entropy,
        }
        report = PolicyReport(totals={}, failed=True)
        with self._guard("policy/*", "Pass tensors of one shape."):
            totals = policy_totals(log_probs, mask, others, clip_epsilon, self._guard)
            report = PolicyReport(totals=totals, same_as=first_holder(log_probs))
        return self._submit(report, self._resolve(step))

    def log_weight_sync(self, latency_s: float, step: int | None = None) -> Metrics:
        """Log ``weight_sync/latency_s``, the time that new weights took to reach the sampler."""
        return self.log_metrics({"weight_sync/latency_s": latency_s}, step)

    def log_metrics(self, metrics: Any, step: int | None = None) -> Metrics:
        """Log any other numbers, under their own names. Nested names join with ``/``.

        Examples:
            >>> from torchrl_obs import PostTrainingLogger
            >>> PostTrainingLogger().log_metrics({"eval": {"accuracy": 0.75}}, step=100)
            {'eval/accuracy': 0.75}
        """
        fields = Fields(self._guard)
        with self._guard("the metrics given to log_metrics", "Pass a mapping of names to numbers."):
            if fields_of(metrics) is None:
                raise TypeError(f"a {type(metrics).__name__} has no named fields")
            fields.add(metrics)
        return self._submit(MetricsReport(numbers=fields.read()), self._resolve(step))

    def log_text(self, name: str, text: str, step: int | None = None) -> None:
        """Show ``text`` as it is, in the backends that can show text."""
        step = self._resolve(step)
        with self._guard("the text given to log_text", "Pass a name and a text as strings."):
            self._submit(TextReport(name=printable(name), text=printable(str(text))), step)

    def log_event(self, kind: str, step: int | None = None, message: str = "") -> None:
        """Mark a moment, such as a checkpoint, as text under ``events/<kind>``, less secrets."""
        step = self._resolve(step)
        with self._guard("an event", "Pass strings."):
            self._submit(EventReport(kind=str(kind), message=event_message(message)), step)

    @contextmanager
    def phase(self, name: str, step: int | None = None) -> Iterator[None]:
        """Log the wall time of a block as ``time/<name>_s``, and record it as a span.

        With no ``step`` it belongs to the latest one when the block starts. It does not wait for a
        GPU, so queued kernels count towards the phase that next does. While the Torch Profiler
        runs, it is also a range in the trace.

        Examples:
            >>> from torchrl_obs import PostTrainingLogger
            >>> with PostTrainingLogger().phase("generate"):
            ...     rollouts = ["..."]
        """
        step = self._resolve(step)
        if step is not None:
            self._reach(step)
        with span(
            printable(str(name)),
            lambda phase: self._submit(PhaseReport(phase=phase), step, phase.start),
        ):
            yield

    def _resolve(self, step: Any) -> int | None:
        return step_or_latest(step, self._steps.latest if self._steps.known else None, self._guard)

    def _tabulation(self, data: Any, *, fresh: bool) -> Tabulation | None:
        if data is None:
            return None
        grouped = fresh or self._settings.group_size is not None
        episodes = self._fresh_episodes if fresh else self._sampled_episodes
        return Tabulation(data, self._settings.reading, self._guard, episodes, grouped=grouped)

    def _counters(self, collector: Any, version: Any, data_read_count: Any = None) -> Fields:
        counters = Fields(self._guard)
        cure = "Pass a collector with an integer policy_version, or pass policy_version itself."
        with self._guard(f"{_VERSION} and staleness", cure, site=VERSION_SITE):
            if version is None and collector is not None:
                version = self._reads.policy_version(collector)
            if isinstance(version, str):
                raise MetricError(UUID_VERSIONS)
            if getattr(version, "is_cpu", True):
                version = optional(real_number, "policy_version", version)
            counters.add({_VERSION: version})
        if data_read_count is not None:
            counters.add({_READ_COUNT: data_read_count})
        return counters
