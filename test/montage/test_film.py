import math
import tracemalloc
from contextlib import nullcontext
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from montage.trials import checkpoint, greys, make_trial, read_film, write_clip

from torchrl_obs.montage import MontageError, MontageOptions, make_montage
from torchrl_obs.montage.timing import plan

NO_HOLDS = {"head_seconds": 0, "tail_seconds": 0, "transition_seconds": 0}
NTSC = Fraction(30000, 1001)


def test_eight_clips_of_120_frames_give_1335(tmp_path):
    film = make_montage(make_trial(tmp_path, [[90] * 120] * 8, fps=30), 8)
    assert film.path == tmp_path / "training_history.mp4"
    with av.open(str(film.path)) as file:
        stream = file.streams.video[0]
        assert sum(1 for _ in file.decode(stream)) == stream.frames == film.frames == 1335
        assert (stream.average_rate, file.duration) == (30, 44_500_000)
        assert (stream.codec_context.name, stream.pix_fmt) == ("h264", "yuv420p")
    assert [scene.start_frame for scene in film.scenes] == list(range(0, 1320, 165))
    written = film.path.read_bytes()
    assert written.index(b"moov") < written.index(b"mdat")  # So that it plays while it loads.


@pytest.mark.parametrize(
    ("sources", "options", "frames"),
    [
        ([(120, 30)], {}, 180),
        ([(120, 30)], {"transition_seconds": 9}, 180),
        ([(5, 30)], {"speed": 2}, 62),
        ([(7, 30)], {"speed": 2}, 64),
        ([(7, 30)], {"speed": 1000}, 61),
        ([(10, 30)], {"speed": 0.5, "fps": 15}, 40),
        ([(10, 25)] * 2, {}, 108),
        ([(10, 30), (10, 60)], {"fps": 30}, 120),
        ([(100, NTSC)] * 2, {"head_seconds": 100}, 2 * (2997 + 100 + 30) - 15),
        ([(1001, 30)], {"fps": 30000 / 1001} | NO_HOLDS, 1000),
        ([(1, 75)], NO_HOLDS | {"tail_seconds": 0.14}, 11),
        ([(3, 10)] * 2, {"head_seconds": 0.46, "transition_seconds": 0.54}, 31),
    ],
)
def test_frame_counts(sources, options, frames):
    rates = [(count, Fraction(rate)) for count, rate in sources]
    assert plan(rates, len(rates), MontageOptions(num_videos=2, **options)).frames == frames


def test_order_holds_and_crossfade(tmp_path):
    make_trial(tmp_path, [[20, 60, 100], [7], [220, 180], [9], [60]])
    film = make_montage(tmp_path, 3, head_seconds=0.4, tail_seconds=0.3, transition_seconds=0.3)
    expected = [20] * 5 + [60, 100, 130, 160, 190, 220, 220, 180, 150, 120, 90] + [60] * 5
    assert greys(read_film(film.path)) == pytest.approx(expected, abs=2.5)
    assert [scene.iteration for scene in film.scenes] == [10, 30, 50]


def plain_film(clips, rate, speed, fps, head, tail, transition):
    """The rules, read plainly, for clips whose frames are numbers."""

    def keep(frames, count):
        count = max(1, round(count))
        step = Fraction(len(frames) - 1, max(1, count - 1))
        return [frames[round(i * step)] for i in range(count)]

    film, out = [], fps or rate
    for frames in clips:
        frames = keep(frames, len(frames) / speed)
        frames = keep(frames, Fraction(len(frames) * out) / rate)
        frames = frames[:1] * round(head * out) + frames + frames[-1:] * round(tail * out)
        overlap = round(transition * out) if film else 0
        for j in range(overlap):
            weight = (j + 1) / (overlap + 1)
            film[j - overlap] = (1 - weight) * film[j - overlap] + weight * frames[j]
        film += frames[overlap:]
    return film


@settings(max_examples=30)
@given(
    clips=st.lists(
        st.lists(st.sampled_from(range(20, 240, 20)), min_size=1), min_size=1, max_size=3
    ),
    rate=st.sampled_from([5, 10, NTSC]),
    speed=st.sampled_from([1, 2, 0.5, 0.4, 1.5, 50]).map(str).map(Fraction),
    fps=st.sampled_from([None, 4, 25]),
    seconds=st.lists(st.integers(0, 10).map(lambda n: Fraction(n, 20)), min_size=3, max_size=3),
)
def test_film_matches_a_plain_reading(tmp_path_factory, clips, rate, speed, fps, seconds):
    head, tail, _ = seconds
    film = make_montage(
        make_trial(tmp_path_factory.mktemp("trial"), clips, fps=rate),
        len(clips),
        speed=float(speed),
        fps=fps,
        head_seconds=float(head),
        tail_seconds=float(tail),
        transition_seconds=float(min(seconds)),
    )
    expected = plain_film(clips, rate, speed, fps, head, tail, min(seconds))
    assert greys(read_film(film.path)) == pytest.approx(expected, abs=4)
    assert (film.frames, film.fps) == (len(expected), float(fps or rate))


@pytest.mark.parametrize(
    "container",
    [
        {"format": "matroska"},
        {"format": "mpegts"},
        {"format": "mp4", "options": {"movflags": "frag_keyframe+empty_moov"}},
        {"format": "webm", "codec": "libvpx-vp9"},
    ],
)
def test_a_container_that_states_no_count(tmp_path, container):
    make_trial(tmp_path, [range(20, 240, 20)], fps=NTSC, **container)
    film = make_montage(tmp_path, 1, speed=2, **NO_HOLDS)
    assert greys(read_film(film.path)) == pytest.approx(range(20, 240, 40), abs=4)
    with av.open(str(film.path)) as file:
        assert file.streams.video[0].average_rate == NTSC
    assert film.problems == []


def test_a_container_that_ends_early_is_not_silent(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (10, 64, 96, 3))
    make_trial(tmp_path, [noise], format="matroska")
    video = checkpoint(tmp_path, 0) / "video_000.mp4"
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 55 // 100])
    assert "states 10 frames, and shows 5" in make_montage(tmp_path, 1).problems[0]


@pytest.mark.parametrize("stated", [3, 50])
def test_a_container_that_states_a_wrong_count(tmp_path, stated):
    make_trial(tmp_path, [range(20, 240, 20)], format="avi")
    video = checkpoint(tmp_path, 0) / "video_000.mp4"
    data = bytearray(video.read_bytes())
    data[data.index(b"strh") + 40] = stated
    video.write_bytes(data)
    film = make_montage(tmp_path, 1, speed=2, **NO_HOLDS)
    assert greys(read_film(film.path)) == pytest.approx(range(20, 240, 40), abs=4)
    assert any("states 50 frames" in problem for problem in film.problems) == (stated == 50)


def test_two_spellings_of_one_rate_agree(tmp_path):
    make_trial(tmp_path, [[50] * 3, None], fps=NTSC)
    write_clip(checkpoint(tmp_path, 1) / "video_000.mp4", [90] * 3, fps=Fraction(2997, 100))
    assert make_montage(tmp_path, 2, **NO_HOLDS).frames == 6


COLOURS = [(255, 0, 0), (0, 200, 40), (30, 60, 220), (0, 0, 0), (255, 255, 255), (40, 40, 40)]


@pytest.mark.parametrize("size", [(96, 64), (95, 63)])
@pytest.mark.parametrize(
    "source",
    [
        {},
        {"tags": {"dst_colorspace": "ITU709", "dst_color_range": "MPEG"}},
        {"tags": {"dst_colorspace": "ITU709", "dst_color_range": "JPEG"}},
        {"tags": {"dst_colorspace": "ITU601", "dst_color_range": "JPEG"}},
        {"codec": "libvpx-vp9", "tags": {"dst_colorspace": "ITU601", "dst_color_range": "JPEG"}},
        {"pix_fmt": "yuv444p10le"},
        {"codec": "png", "pix_fmt": "rgba", "format": "mov"},
    ],
)
def test_colours_survive(tmp_path, size, source):
    make_trial(tmp_path, [[c for c in COLOURS for _ in range(2)]], size=size, **source)
    frames = read_film(make_montage(tmp_path, 1, **NO_HOLDS).path)
    assert frames[1::2, 4, -4] == pytest.approx(np.array(COLOURS), abs=5)


def test_an_odd_size_is_padded_and_not_scaled(tmp_path):
    y, x = np.mgrid[:63, :95]
    board = np.where((x + y) % 2, 220, 30)[..., None]
    film = make_montage(make_trial(tmp_path, [[board]], size=(95, 63)), 1, **NO_HOLDS)
    [frame] = read_film(film.path)
    assert frame.shape == (film.height, film.width, 3) == (64, 96, 3)
    padded = np.pad(board, ((0, 1), (0, 1), (0, 0)), mode="edge")
    assert ((frame > 125) == (padded > 125))[:48].all()


def test_memory_grows_neither_with_clips_nor_with_holds(tmp_path):
    def peak(name, frames, hold):
        trial = make_trial(tmp_path / name, [[90] * frames] * 2, size=(160, 120))
        seconds = dict.fromkeys(NO_HOLDS, hold)
        tracemalloc.start()
        try:
            make_montage(trial, 2, **seconds)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak("warm", 2, 0.2)
    # Keeping the long film's pictures would take over 10 MB.
    assert peak("long", 150, 15) < peak("short", 5, 0.5) + 500_000


def test_progress_counts_each_stage(tmp_path):
    latest = {}
    make_montage(
        make_trial(tmp_path, [[1], [2]]),
        2,
        progress=lambda stage: nullcontext(lambda *counts: latest.update({stage: counts})),
    )
    assert latest == {"Checking videos": (2, 2), "Encoding": (37, 37)}


def test_a_missing_video_is_a_file_not_found_error(tmp_path):
    make_trial(tmp_path, [[1], None, [3]])
    assert len(make_montage(tmp_path, 2).scenes) == 2
    with pytest.raises(FileNotFoundError, match=r"checkpoint_000001 has no video_000\.mp4"):
        make_montage(tmp_path, 3)


@pytest.mark.parametrize(
    "option",
    [
        {"num_videos": 2.5},
        {"num_videos": True},
        {"speed": "2"},
        {"fps": math.nan},
        {"schedule": ""},
    ],
)
def test_python_values_of_the_wrong_kind(tmp_path, option):
    with pytest.raises(MontageError, match=f"--{next(iter(option))} must be"):
        make_montage(tmp_path, **{"num_videos": 2} | option)
