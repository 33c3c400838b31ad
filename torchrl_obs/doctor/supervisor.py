"""The doctor inside a training loop: it speaks up, and never ends the run by failing."""

from collections.abc import Mapping

from torchrl_obs.doctor.config import Config, ConfigSource, load_config
from torchrl_obs.doctor.findings import Finding
from torchrl_obs.doctor.halt import HaltPolicy
from torchrl_obs.doctor.live import LiveChecker
from torchrl_obs.guard import Guard

HALT_EVENT = "auto_halt"


def halt_policy(halt: bool | HaltPolicy, config: Config) -> HaltPolicy | None:
    if not isinstance(halt, bool | HaltPolicy):
        raise TypeError(f"halt must be True, False or a HaltPolicy, got {halt!r}.")
    return config.halt if halt is True else halt or None


class Supervisor:
    """Prints each new critical finding once, and knows when the run is to be halted.

    Args:
        halt: ``True`` for the policy of ``config``, a policy, or ``False`` never to halt.
        config: Thresholds, as for :func:`~torchrl_obs.diagnose`.
        guard: Prints the findings, and reports a check that fails.
    """

    def __init__(self, halt: bool | HaltPolicy, config: ConfigSource, guard: Guard) -> None:
        config = load_config(config)
        policy = halt_policy(halt, config)
        self.may_halt = policy is not None
        self._checker, self._guard = LiveChecker(policy, config), guard

    @property
    def halted_by(self) -> Finding | None:
        return self._checker.halted_by

    def observe(self, step: int, metrics: Mapping[str, float]) -> None:
        try:
            findings = self._checker.observe(int(step), metrics)
        except Exception:
            with self._guard("the doctor's live checks", "Training goes on without this one."):
                raise
            return
        for finding in findings:
            self._guard.tell(f"At step {step} the doctor finds {finding}")
