"""The trial's mean return over its iterations, and a small chart of it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.results import results_file
from torchrl_obs.recording.layout import RecordingError

Colour = tuple[int, int, int]

# Pillow draws lines with hard edges, so they are drawn this much larger and then reduced.
_OVERSAMPLING = 4
_LATER_OPACITY = 110


class RewardCurve:
    """The finite values of a run's ``reward_mean``."""

    def __init__(self, trial: Path, warn: Callable[[str], None]) -> None:
        from torchrl_obs.run.run import Run  # It imports Arrow, which other films do without.

        try:
            run = Run(results_file(trial) or trial)
            table = run.signals()
        except RecordingError as error:
            raise MontageError(f"--show_reward needs the trial's results. {error}") from None
        for problem in run.problems:
            warn(problem)
        has_reward = "reward_mean" in table.column_names
        returns = np.array(table["reward_mean"].to_pylist() if has_reward else [], float)
        if not (is_finite := np.isfinite(returns)).any():
            raise MontageError(f"--show_reward finds no mean return in {run.path}.")
        self._iterations = np.array(table["step"].to_pylist())[is_finite]
        self._returns = returns[is_finite]

    def at(self, iteration: int) -> float | None:
        return next(iter(self._returns[self._iterations == iteration].tolist()), None)

    def draw(self, iteration: int, size: tuple[int, int], colour: Colour) -> Image.Image:
        """The curve is faint beyond the iteration, which has a rule, and a dot for its value."""
        width, height = (side * _OVERSAMPLING for side in size)
        radius = max(height / 13, _OVERSAMPLING)
        line = max(round(radius / 2.5), _OVERSAMPLING)
        # The iteration comes last, since it may lie beyond the curve.
        *xs, x = radius + _shares(np.append(self._iterations, iteration)) * (width - 2 * radius)
        ys = height - radius - _shares(self._returns) * (height - 2 * radius)
        points = list(zip(xs, ys, strict=True))
        so_far = points[: np.searchsorted(self._iterations, iteration, side="right")]

        image = Image.new("RGBA", (width, height))
        pen, faint = ImageDraw.Draw(image), (*colour, _LATER_OPACITY)
        pen.line([(x, 0), (x, height)], faint, _OVERSAMPLING)
        pen.line(points, faint, line)
        pen.line(so_far, colour, line)
        if self.at(iteration) is not None:
            pen.circle(so_far[-1], radius, colour)
        return image.reduce(_OVERSAMPLING)


def caption(mean_return: float | None) -> str:
    """The chart's title.

    >>> [caption(value) for value in (21.456, -12345.6, None)]
    ['mean return 21.46', 'mean return -12,346', 'mean return unknown']
    """
    if mean_return is None:
        return "mean return unknown"
    return f"mean return {mean_return:{',.0f' if 1e3 <= abs(mean_return) < 1e7 else '.4g'}}"


def _shares(values: np.ndarray) -> np.ndarray:
    """From 0 for the lowest to 1 for the highest."""
    halves = values / 2  # So that their span cannot overflow.
    span = np.ptp(halves)
    return (halves - halves.min()) / span if span else np.full(len(values), 0.5)
