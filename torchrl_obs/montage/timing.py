"""How many frames a film has, and which. All of it is exact, and halves round to even."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from torchrl_obs.montage.errors import MontageError
from torchrl_obs.montage.options import MontageOptions

MAX_FRAMES = 1_000_000


class Cut(NamedTuple):
    """The frames of a clip: in its file, at the chosen speed, and then at the film's rate."""

    source: int
    sped: int
    kept: int

    def positions(self) -> Iterator[int]:
        """Where each kept frame is in the file.

        >>> list(Cut(source=9, sped=3, kept=6).positions())
        [0, 0, 4, 4, 8, 8]
        """
        for index in range(self.kept):
            yield spaced(spaced(index, self.kept, self.sped), self.sped, self.source)


class Timing(NamedTuple):
    """The film's rate, its holds and overlap in frames, and each clip's cut."""

    fps: Fraction
    head: int
    tail: int
    overlap: int
    cuts: list[Cut]

    def start(self, clip: int) -> int:
        """The frame at which a clip begins to fade in."""
        return sum(self.head + cut.kept + self.tail - self.overlap for cut in self.cuts[:clip])

    @property
    def frames(self) -> int:
        return self.start(len(self.cuts)) + self.overlap


def plan(sources: Sequence[tuple[int, Fraction]], clips: int, options: MontageOptions) -> Timing:
    """The timing of a film of so many ``clips``, from the frames and rates of those at hand."""
    fps = frame_rate(options.fps) if options.fps else sources[0][1]
    head, tail, overlap = (
        round(as_typed(seconds) * fps)
        for seconds in (options.head_seconds, options.tail_seconds, options.transition_seconds)
    )
    if clips < 2:
        overlap = 0
    if overlap > min(head, tail):
        shorter = "--head_seconds" if head <= tail else "--tail_seconds"
        raise MontageError(
            f"--transition_seconds gives {overlap} frames, and {shorter} only {min(head, tail)}. "
            "A transition cannot be longer than either hold."
        )
    cuts = []
    for frames, rate in sources:
        sped = max(1, round(frames / as_typed(options.speed)))
        cuts.append(Cut(frames, sped, max(1, round(sped * fps / rate)) if options.fps else sped))
    timing = Timing(fps, head, tail, overlap, cuts)
    if timing.frames > MAX_FRAMES:
        raise MontageError(
            f"The film would have more than {MAX_FRAMES:,} frames, which is the limit. "
            "Raise --speed, or lower --fps, --num_videos or the holds."
        )
    return timing


def spaced(index: int, count: int, among: int) -> int:
    """One of ``count`` evenly spaced positions, from the first to the last of ``among``."""
    return round(Fraction(index * (among - 1), count - 1)) if count > 1 else 0


def as_typed(number: float) -> Fraction:
    """The decimal that was meant, so that a half is a half.

    >>> round(0.14 * 75), round(as_typed(0.14) * 75)
    (11, 10)
    """
    return Fraction(str(number))


def frame_rate(fps: float | Fraction) -> Fraction:
    """The nearest rate that a file can state.

    >>> frame_rate(30000 / 1001)
    Fraction(30000, 1001)
    """
    return Fraction(fps).limit_denominator(10_000)
