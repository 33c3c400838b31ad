"""The logger that a training loop calls."""

import dataclasses
import functools
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self, get_args

import torch

from torchrl_obs.arguments import (
    ImpliedStep,
    one_of,
    optional,
    real_number,
    step_or_latest,
    whole_number,
)
from torchrl_obs.config import plain_config
from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.backends import Backends
from torchrl_obs.logger.batch.keys import NestedKey, Reduction
from torchrl_obs.logger.batch.rollouts import UUID_VERSIONS, VERSION_SITE, Reading
from torchrl_obs.logger.batch_reporter import BatchReporter
from torchrl_obs.logger.buffer import buffer_metrics
from torchrl_obs.logger.fields import fields_of, loss_metrics, numeric_fields
from torchrl_obs.logger.legacy import LegacyKeys, legacy_metrics, warn_of_removal
from torchrl_obs.logger.policy import policy_metrics
from torchrl_obs.logger.tensors import Metrics
from torchrl_obs.logger.training import GradNormSchedule, Throughput
from torchrl_obs.recording.recorder import MAX_TEXTS_PER_STEP, Recorder
from torchrl_obs.text import printable


class PostTrainingLogger:
    """Turns the losses, batches and log-probabilities of a training loop into metrics.

    Each metric call sends its numbers to every backend and returns them as a plain dict. A metric
    or a backend that fails costs only itself, and gives one warning. A run has one x axis, the
    training step: ``step=None`` means the latest step given to :meth:`log_training_step`, or
    ``start_step`` before that.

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
        legacy_keys: ``"grpo"`` or ``"ei"``, to also log the names of TorchRL's own recipes.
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
        legacy_keys: LegacyKeys | None = None,
        strict: bool = False,
    ) -> None:
        count = functools.partial(whole_number, minimum=1)
        self._guard = Guard(one_of("strict", strict, (False, True)))
        self._backends = Backends(logger, self._guard)
        self._step = whole_number("start_step", start_step, minimum=0) or ImpliedStep(0)
        # A resumed run's optimizer steps are unknown until it has logged a training step.
        self._accumulation = None if self._step else 1
        self._grad_norms = GradNormSchedule()
        self._throughput = Throughput(optional(real_number, "start_time", start_time), self._step)
        self._legacy_keys = one_of("legacy_keys", legacy_keys, (None, *get_args(LegacyKeys)))
        self._batches = BatchReporter(
            self._backends,
            self._guard,
            Reading(
                reward_reduction=one_of(
                    "reward_reduction", reward_reduction, (None, *get_args(Reduction))
                )
            ),
            max_new_tokens=optional(count, "max_new_tokens", max_new_tokens),
            group_size=optional(count, "group_size", group_size),
            success_threshold=optional(real_number, "success_threshold", success_threshold),
            shown_rollouts=whole_number("shown_rollouts", shown_rollouts, minimum=0),
        )
        settings = {} if config is None else plain_config(config)
        total_steps = optional(count, "total_steps", total_steps)
        if legacy_keys:
            warn_of_removal()

        # Last, so that a wrong argument starts no attempt.
        self._recorder = None
        if run_dir is not None:
            distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
            self._recorder = Recorder(
                run_dir,
                algorithm=name if isinstance(name := settings.get("algorithm"), str) else None,
                trainer_config=settings,
                rank=torch.distributed.get_rank() if distributed else None,
                join=join,
                start_step=int(self._step),
                job_url=job_url,
                total_steps=total_steps,
                max_texts_per_step=max_texts_per_step,
                strict=strict,
            )
            self._backends.add(self._recorder)
        self._backends.start(0 if join else int(self._step))
        if settings:
            self._backends.config(settings)

    def set_keys(self, **keys: NestedKey | None) -> None:
        """Say where batches keep their values. ``None`` restores a default.

        Examples:
            >>> from torchrl_obs import PostTrainingLogger
            >>> obs = PostTrainingLogger()
            >>> obs.set_keys(reward="score")
            >>> obs.log_rollouts({"score": [0.0, 1.0]})["rollout/reward_mean"]
            0.5
        """
        reading = self._batches.reading
        self._batches.reading = dataclasses.replace(reading, keys=reading.keys.updated(**keys))

    def log_training_step(
        self,
        loss: Any,
        step: int,
        *,
        grad_norm: float | torch.Tensor | None = None,
        gradient_accumulation_steps: int = 1,
        weight: float | None = None,
        mask: Any = None,
    ) -> Metrics:
        """Log ``training/<field>`` for each numeric field of a loss, and the step counters.

        Args:
            loss: A TensorClass, TensorDict, mapping, dataclass, namedtuple or plain object, or a
                bare tensor. Fields with several elements are averaged.
            step: The number of finished micro-batches, counted from 1.
            grad_norm: Logged only where ``step`` is a multiple of the next argument.
            gradient_accumulation_steps: Micro-batches per optimizer step.
            weight: This rank's share in a mean over ranks. It changes nothing in one process.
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
        step = self._step = self._resolve(step)
        metrics = {}
        with self._guard("training/*", "Pass the output of a loss, or a tensor."):
            metrics = loss_metrics(loss, mask, self._guard)
        counters: Metrics = {"training/gradient_steps": int(step)}
        with self._guard("training/optim_steps and training/grad_norm", "Pass a whole number."):
            self._accumulation = accumulation = whole_number(
                "gradient_accumulation_steps", gradient_accumulation_steps, minimum=1
            )
            counters["training/optim_steps"] = step // accumulation
            if step % accumulation == 0:
                metrics |= numeric_fields({"grad_norm": grad_norm}, "training/", self._guard)
            else:
                metrics.pop("training/grad_norm", None)  # The loss may have a field of that name.
            with self._guard("training/grad_norm"):
                self._grad_norms.check(step, accumulation, has_norm=grad_norm is not None)
        return self._emit(metrics | counters, step)

    def log_collection_step(
        self,
        batch: Any,
        *,
        replay_buffer: Any = None,
        collector: Any = None,
        policy_version: int | None = None,
        data_read_count: int | None = None,
        step: int | None = None,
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

        Examples:
            >>> from torchrl_obs import PostTrainingLogger
            >>> batch = {"next": {"reward": [0.0, 1.0], "policy_version": [3, 5]}}
            >>> metrics = PostTrainingLogger().log_collection_step(batch, policy_version=5)
            >>> metrics["batch/reward_mean"], metrics["batch/staleness_max"]
            (0.5, 2.0)
        """
        step = self._resolve(step)
        version = self._policy_version(collector, policy_version)
        metrics, tokens = self._batches.report(batch, version, step, fresh=False)
        if replay_buffer is not None:
            with self._guard(
                "buffer/*", "Pass a TorchRL replay buffer, or an object with stats()."
            ):
                stats = buffer_metrics(replay_buffer, version, self._batches.reading, self._guard)
                metrics |= numeric_fields(stats, "buffer/", self._guard)
        counters = {"buffer/data_read_count": data_read_count, "inference/policy_version": version}
        metrics |= numeric_fields(counters, "", self._guard)
        writes = metrics.get("buffer/write_count")
        with self._guard("throughput/*", "Check the step and the buffer's write_count."):
            metrics |= self._throughput.advance(step, self._accumulation, tokens, writes)
        return self._emit(metrics, step)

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
        step = self._resolve(step)
        version = self._policy_version(collector, policy_version)
        metrics, _ = self._batches.report(rollouts, version, step, fresh=True)
        return self._emit(metrics, step)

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
        metrics = {}
        with self._guard("policy/*", "Pass tensors of one shape."):
            metrics = policy_metrics(log_probs, mask, others, clip_epsilon, self._guard)
        return self._emit({f"policy/{k}": v for k, v in metrics.items()}, self._resolve(step))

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
        found = {}
        with self._guard("the metrics given to log_metrics", "Pass a mapping of names to numbers."):
            if fields_of(metrics) is None:
                raise TypeError(f"a {type(metrics).__name__} has no named fields")
            found = numeric_fields(metrics, "", self._guard)
        return self._emit(found, self._resolve(step))

    def log_text(self, name: str, text: str, step: int | None = None) -> None:
        """Show ``text`` as it is, in the backends that can show text."""
        step = self._resolve(step)
        with self._guard("the text given to log_text", "Pass a name and a text as strings."):
            self._backends.text(printable(name), printable(str(text)), step)

    def log_event(self, kind: str, step: int | None = None, message: str = "") -> None:
        """Mark a moment, such as a checkpoint, as text under ``events/<kind>``."""
        text = "" if message is None else str(message)
        self._backends.event(str(kind), text, self._resolve(step))

    @contextmanager
    def phase(self, name: str, step: int | None = None) -> Iterator[None]:
        """Log the wall time of a block as ``time/<name>_s``, and record it as a span.

        With no ``step`` it belongs to the latest one when the block starts. It does not wait for a
        GPU, so queued kernels count towards the phase that next does.

        Examples:
            >>> from torchrl_obs import PostTrainingLogger
            >>> with PostTrainingLogger().phase("generate"):
            ...     rollouts = ["..."]
        """
        step, start = self._resolve(step), time.perf_counter()
        try:
            with ExitStack() as spans:
                for recorder in self._backends.recorders:
                    spans.enter_context(recorder.span(name, step))
                yield
        finally:
            self.log_metrics({f"time/{name}_s": time.perf_counter() - start}, step)

    def flush(self) -> None:
        """Have the backends write what they hold."""
        self._backends.flush()

    def close(self) -> None:
        """Flush, and end the recording in ``run_dir``. Backends stay open, for their owner."""
        self.__exit__(*sys.exc_info())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        try:
            self.flush()
        finally:
            if self._recorder:
                self._recorder.__exit__(*exception)

    def _resolve(self, step: Any) -> int:
        return step_or_latest(step, self._step, self._guard)

    def _policy_version(self, collector: Any, version: Any) -> float | None:
        cure = "Pass a collector with an integer policy_version, or pass policy_version itself."
        with self._guard("inference/policy_version and staleness", cure, site=VERSION_SITE):
            if version is None and collector is not None:
                version = collector.policy_version
            if isinstance(version, str):
                raise MetricError(UUID_VERSIONS)
            return optional(real_number, "policy_version", version)
        return None

    def _emit(self, metrics: Metrics, step: int) -> Metrics:
        if self._legacy_keys:
            metrics |= legacy_metrics(metrics, self._legacy_keys)
        if metrics:
            self._backends.scalars(metrics, step)
        return metrics
