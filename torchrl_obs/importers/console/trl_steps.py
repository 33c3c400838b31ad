"""Work out the steps of TRL's rows, which do not name them."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from torchrl_obs.importers.console.training import Training
from torchrl_obs.importers.log import MAX_STEP

Report = Callable[[str], None]


def steps_of(
    trainings: list[Training], logging_steps: int | None, report: Report
) -> Iterator[np.ndarray]:
    """For each training, the step of each row."""
    told = [_told(training) for training in trainings]
    counts = list(_counts(trainings, report, [steps is None for steps in told]))
    # A crashed training has no summary, but the one that resumed it logs as often.
    intervals = (_interval(*each) for each in zip(trainings, told, counts, strict=True))
    implied = next(filter(None, intervals), None)
    for training, steps, count in zip(trainings, told, counts, strict=True):
        if steps is None:
            interval = implied or logging_steps
            if not interval and len(count):
                report(
                    "No progress bar or setting in it tells the steps, so each row counts as one. "
                    "If logging_steps was more than 1, multiply them by it."
                )
            steps = np.full(len(training.roles), math.nan)
            steps[training.has_role("train")] = np.maximum(count * (interval or 1), 1)
        yield _filled(steps, training, report).clip(-1, 2 * MAX_STEP).astype(np.int64)


def _told(training: Training) -> np.ndarray | None:
    """The steps that the rows or the bars tell, if they do for the training rows."""
    is_train, rows = training.has_role("train"), len(training.roles)
    named, shown, redrawn = map(np.array, (training.named, training.shown, training.redrawn))
    by_order = np.full(rows, math.nan)
    by_order[: len(redrawn)] = redrawn[:rows]
    # Rows that were still in the buffer at a kill leave more wipes than rows.
    all_wiped = len(redrawn) == rows and not training.has_other_bars
    if training.has_other_bars:
        shown[~is_train] = by_order[~is_train] = math.nan
    candidates = [named, by_order, shown] if all_wiped else [named, shown, by_order]
    for steps in candidates:
        trained = steps[is_train]
        if len(trained) > 2 and np.isnan(trained[-1]):  # The log ends before the row's bar.
            trained[-1] = 2 * trained[-2] - trained[-3]
        if not np.isnan(trained).any() and (np.diff(trained) > 0).all() and (trained > 0).all():
            if steps is by_order and not _fits_epochs(trained, training):
                continue  # Something else printed through tqdm too.
            steps[is_train] = trained
            return steps
    return None


def _fits_epochs(steps: np.ndarray, training: Training) -> bool:
    """Whether the epochs rise in proportion to the steps."""
    epochs = np.array(training.epochs)[training.has_role("train")]
    steps, epochs = steps[epochs > 0], epochs[epochs > 0]
    if not len(steps):
        return True
    per_step = epochs[-1] / steps[-1]
    return bool(np.abs(epochs - steps * per_step).max() <= 2 * _rounding(epochs) + per_step / 2)


def _counts(trainings: list[Training], report: Report, needed: list[bool]) -> Iterator[np.ndarray]:
    """For each training row, how many logging intervals lie before it, going by the epochs."""
    per_row = math.nan
    for training, is_needed in zip(trainings, needed, strict=True):
        epochs = np.array(training.epochs)[training.has_role("train")]
        count = np.arange(1.0, len(epochs) + 1)
        known = np.flatnonzero(~np.isnan(epochs))
        # logging_first_step puts the first row out of rhythm.
        known = known[1:] if len(known) > 2 else known
        if not is_needed or not len(known):
            yield count
            continue
        rounding, first, last = _rounding(epochs[known]), known[0], known[-1]
        gaps = np.diff(epochs)
        usual = np.median(np.diff(epochs[known])) if last > first else 0
        if usual > 8 * rounding:
            count[1:] += np.where(gaps > 1.5 * usual, np.round(gaps / usual) - 1, 0).cumsum()
        error = 0.0
        if span := epochs[last] - epochs[first]:
            per_row = span / (count[last] - count[first])
            error = epochs[first] / per_row * 2 * rounding / span
        if per_row > 0:
            error += _rounding(epochs, near=epochs[first]) / per_row
            earlier = epochs[first] / per_row - count[first]
            if abs(earlier) > max(error, 0.5):
                count += round(earlier)
                if error > 0.5:
                    report(
                        "It resumes with no progress bar. The step is estimated from the rounded "
                        f"epoch, and may be off by {math.ceil(error):,} rows."
                    )
        yield count


def _interval(training: Training, told: np.ndarray | None, count: np.ndarray) -> int | None:
    """``logging_steps``, if this training leaves only one value for it."""
    if told is not None:
        gaps = np.diff(told[training.has_role("train")])
        return int(gaps[-1]) if len(gaps) > 1 else None
    if training.length is None or not len(count) or count[-1] < 1:
        return None
    fewest, most = training.length
    # After a resume the summary counts that call's steps, or in older versions all.
    spans = [(count[-1], count[-1] + 1)]
    resumed = count[training.has_role("train")[: training.may_resume_at].sum()]
    if resumed > 1:
        spans.append((max(count[-1] - resumed, 1), count[-1] - resumed + 2))
    fitting: set[int] = set()
    for fewest_intervals, most_intervals in spans:
        lowest = max(math.floor(fewest / most_intervals) + 1, 1)
        fitting.update(range(lowest, math.floor(most / fewest_intervals) + 1)[:2])
    return fitting.pop() if len(fitting) == 1 else None


def _filled(steps: np.ndarray, training: Training, report: Report) -> np.ndarray:
    """Place the evaluations and the summary by their epochs, where no bar has placed them."""
    is_train, epochs = training.has_role("train"), np.array(training.epochs)
    anchors = is_train & (epochs > 0)
    per_epoch = steps[anchors][-1] / epochs[anchors][-1] if anchors.any() else 0.0
    is_rough = per_epoch and per_epoch * _rounding(epochs) > 0.5
    following = np.minimum.accumulate(np.where(is_train, steps, math.inf)[::-1])[::-1]
    for row in np.flatnonzero(~is_train).tolist():
        step, epoch = (steps[row - 1], epochs[row - 1]) if row else (0.0, 0.0)
        # The bar of a resume shows 0 until its first step.
        if not max(step, epochs[row] > 0) <= steps[row] < following[row]:
            ahead = (epochs[row] - epoch) * per_epoch if epochs[row] > epoch else 0
            steps[row] = max(step, min(step + round(ahead), following[row] - 1))
            if ahead and is_rough and training.roles[row] == "eval":
                report("The steps of some evaluations are estimated from their rounded epochs.")
    return steps


def _rounding(epochs: np.ndarray, near: float | None = None) -> float:
    """Transformers 4 rounds the epoch to two decimals, and Transformers 5 to four digits."""
    epochs = epochs[~np.isnan(epochs)]
    in_decimals = 0.005 if (epochs == epochs.round(2)).all() else 0
    return max(in_decimals, 0.5 * 10.0 ** (math.floor(math.log10(near or epochs.max() or 1)) - 3))
