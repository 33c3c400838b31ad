"""What a run shows in the terminal."""

import logging
import statistics
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import transformers
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

SUMMARY_ROUNDS = 10


def quiet_libraries() -> None:
    transformers.logging.disable_progress_bar()
    logging.getLogger("torchrl").setLevel(logging.WARNING)
    # TorchRL scores tokens with a deprecated argument of cross_entropy.
    warnings.filterwarnings("ignore", "size_average and reduce args")


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


@contextmanager
def warnings_above_the_bar() -> Iterator[None]:
    """tqdm redirects the handlers that are configured, but not the one used where none is."""
    plain, logging.lastResort = logging.lastResort, _AboveTheBar(logging.WARNING)
    try:
        with logging_redirect_tqdm():
            yield
    finally:
        logging.lastResort = plain


class RewardBar(tqdm):  # type: ignore[type-arg]
    """A progress bar over rounds that remembers their mean rewards."""

    def __init__(self, name: str, first_round: int, rounds: int) -> None:
        super().__init__(desc=name, initial=first_round, total=rounds, unit="round", mininterval=1)
        self.rewards: list[float] = []

    def finish_round(self, reward: float | None) -> None:
        if reward is not None:
            self.rewards.append(reward)
            self.set_postfix(reward=f"{reward:.2f}", refresh=False)
        with suppress(BrokenPipeError):  # Ctrl-C ends a `| tee`, and a checkpoint is yet to come.
            self.update()

    def summary(self) -> str:
        if not self.rewards:
            return "No round gave a reward."
        window = max(1, min(SUMMARY_ROUNDS, len(self.rewards) // 4))
        first = statistics.fmean(self.rewards[:window])
        last = statistics.fmean(self.rewards[-window:])
        return (
            f"Mean reward: {first:.2f} -> {last:.2f} ({last - first:+.2f}), "
            f"from the first {window} to the last {window} of {len(self.rewards)} rounds."
        )
