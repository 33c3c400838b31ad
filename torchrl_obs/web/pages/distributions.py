"""Charts of how rewards, advantages and lengths are spread, over a run or at one step."""

import weakref

import numpy as np

from torchrl_obs import formats
from torchrl_obs.run.rollouts.distribution import Distribution, distribution
from torchrl_obs.run.rollouts.index import RolloutIndex
from torchrl_obs.run.storage.segments import EVERY_STEP, StepRange
from torchrl_obs.web.catalog import OpenRun
from torchrl_obs.web.errors import PageError
from torchrl_obs.web.figures import Bars, Figure, Heatmap, Histogram, Mark
from torchrl_obs.web.marks import onset_marks
from torchrl_obs.web.registry import chart
from torchrl_obs.web.visit import Visit

COLUMNS = {"reward": "reward_total", "advantage": "advantage", "length": "completion_len"}


def rollout_index(run: OpenRun) -> RolloutIndex:
    # A weak reference, so that a run that is closed frees its memory at once.
    version = weakref.WeakMethod(run.version)
    return run.kept("rollouts", lambda: RolloutIndex(run.run, lambda: (version() or object)()))


def rollout_count(run: OpenRun) -> int:
    """It reads no rollouts."""
    return rollout_index(run).count()


def has_values(run: OpenRun, name: str) -> bool:
    """Whether rollouts have a ``reward``, ``advantage`` or ``length``. It reads a sample."""
    return COLUMNS[name] in rollout_index(run).measures()


@chart("distribution")
def over_time(visit: Visit, name: str) -> Figure:
    if name not in COLUMNS:
        raise PageError(f"There is no distribution of {name!r}.", 404)
    index, window = rollout_index(visit.run), visit.window("steps")
    title = f"{name.capitalize()} distribution"
    found = distribution(index.blocks(), COLUMNS[name], StepRange(*window or EVERY_STEP))
    if found is None:
        empty = f"No rollout has a recorded {name}."
        return Heatmap(title=title, values=np.empty((0, 0)), x_span=(0, 1), empty=empty)
    bins, counts, start, width, not_finite = found
    with np.errstate(invalid="ignore"):
        shares = (counts / counts.sum(axis=0)).astype(np.float32)
    steps, marks = index.steps(), onset_marks(visit.run)
    if len(not_finite):
        marks.append(Mark(int(not_finite.min()), "not finite", "critical"))
    figure = Heatmap(
        title=title,
        unit="%",
        x_label="step",
        axis="steps",
        extent=(steps[0] - 0.5, steps[-1] + 0.5),
        marks=marks,
        link=visit.step_link(),
        note=_note(
            found,
            f"Share of the rollouts, {'by step' if width == 1 else f'every {width:,} steps'}.",
        ),
        empty=f"No rollout in view has a finite {name}.",
        values=shares,
        x_span=(start, start + width * shares.shape[1]),
    )
    if bins.levels is None:
        figure.y_span = bins.edges[0], bins.edges[-1]
    else:
        figure.rows, figure.values = _labels(bins.levels)[::-1], shares[::-1]
    return figure


def at_step(index: RolloutIndex, name: str, step: int) -> Figure | None:
    """``None`` if no rollout of the step has a value."""
    if (found := distribution(index.blocks(step), COLUMNS[name])) is None:
        return None
    title, note, counts = f"{name.capitalize()} histogram", _note(found), found.counts.sum(axis=1)
    if (levels := found.bins.levels) is not None:
        labels, values = _labels(levels)[::-1], counts[np.newaxis, ::-1]
        return Bars(title=title, note=note, labels=labels, names=["rollouts"], values=values)
    edges = found.bins.edges
    return Histogram(
        title=title, note=note, unit="rollouts", x_label=name, edges=edges, counts=counts
    )


def _labels(levels: np.ndarray) -> list[str]:
    """With all their digits, where a few would make two look the same."""
    labels = [formats.number(level) for level in levels.tolist()]
    return labels if len(set(labels)) == len(labels) else list(map(repr, levels.tolist()))


def _note(found: Distribution, *sentences: str) -> str:
    if found.bins.clipped:
        sentences += ("Outliers count in the outermost bins.",)
    if count := len(found.not_finite):
        sentences += (f"{count:,} left out as NaN or infinite.",)
    return " ".join(sentences)
