"""Rounds that keep nothing take no step, so the live checks, which go by steps, miss them."""

import logging

from post_training.halting import DoctorOptions
from torchrl_obs.doctor.findings import Finding

SIGNATURE = "no_learning"
ROUNDS_TO_WARN, ROUNDS_TO_HALT = 20, 40

log = logging.getLogger(__name__)


class Standstill:
    """Counts idle rounds in a row."""

    def __init__(self, doctor: DoctorOptions) -> None:
        self._halt = SIGNATURE not in doctor.config.disabled and doctor.halt
        self._rounds = 0

    def see_round(self, is_idle: bool, step: int, reward_mean: float | None) -> Finding | None:
        """The finding to halt for, once there is one."""
        self._rounds = self._rounds + 1 if is_idle else 0
        if self._rounds not in (ROUNDS_TO_WARN, ROUNDS_TO_HALT):
            return None
        finding = self._describe(step, reward_mean)
        if self._rounds == ROUNDS_TO_WARN:
            log.warning(finding.explanation)
            return None
        return finding if self._halt and self._halt.counts(finding) else None

    def _describe(self, step: int, reward_mean: float | None) -> Finding:
        if reward_mean is None:
            cause = "The last round's rewards are all missing."
            action = "Find out why the reward function returns None or NaN."
        else:
            cause = (
                f"The mean reward is {reward_mean:.3g}. Either the task is solved, or the reward "
                "no longer tells responses apart."
            )
            action = "Use harder prompts, a finer reward or a higher rollout.temperature."
        return Finding(
            signature=SIGNATURE,
            severity="critical",
            onset_step=step,
            confidence=1.0,
            explanation=f"{self._rounds} rounds in a row have kept nothing to train on, so the "
            f"run stands at step {step}. {cause}",
            actions=(action,),
        )
