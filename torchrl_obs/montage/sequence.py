"""The pictures of a film in order: holds, clips and crossfades."""

from collections.abc import Generator, Iterable, Sequence
from itertools import repeat

from torchrl_obs.montage.clips import Clip, pictures
from torchrl_obs.montage.overlay import Overlay
from torchrl_obs.montage.planes import Pixels, crossfade
from torchrl_obs.montage.timing import Timing


def film_pictures(
    clips: Sequence[Clip], overlays: Iterable[Overlay], timing: Timing
) -> Generator[Pixels, None, None]:
    """An overlap lies within both holds, so it needs only the two pictures that are held."""
    overlap, last = timing.overlap, None
    for clip, cut, overlay in zip(clips, timing.cuts, overlays, strict=True):
        shown = pictures(clip, cut.positions(), overlay.draw)
        picture = next(shown)
        if last is None:
            yield from repeat(picture, overlap)
        else:
            for frame in range(overlap):
                yield crossfade(last, picture, (frame + 1) / (overlap + 1))
        yield from repeat(picture, timing.head - overlap + 1)
        for picture in shown:
            yield picture
        yield from repeat(picture, timing.tail - overlap)
        last = picture
    yield from repeat(picture, overlap)
