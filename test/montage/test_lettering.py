import math
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from montage.trials import make_trial, read_film, result, write_results
from PIL import Image, ImageDraw, ImageFont

from torchrl_obs import Recorder
from torchrl_obs.montage import make_montage
from torchrl_obs.montage.overlay import Overlay
from torchrl_obs.montage.planes import Converter

GREY, SIZE = 128, (400, 300)
NO_HOLDS = {"head_seconds": 0, "tail_seconds": 0, "transition_seconds": 0}
MONOSPACE = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSansMono.ttf")


def frames_of(trial, clips=1, size=SIZE, **options):
    make_trial(trial, [[GREY]] * clips, size=size)
    return read_film(make_montage(trial, clips, **NO_HOLDS | options).path)


def box(mask):
    ys, xs = np.nonzero(mask)
    return np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def ink(frame):
    return box(abs(frame - GREY).max(axis=-1) > 50)


def drawn(text, size, font=None):
    image = Image.new("RGB", SIZE, (GREY,) * 3)
    font = ImageFont.truetype(font, size) if font else ImageFont.load_default(size)
    outline = {"stroke_width": max(1, round(0.08 * size)), "stroke_fill": "black"}
    ImageDraw.Draw(image).text((10, 10), text, "white", font, **outline)
    return np.asarray(image, int)


def cropped(frame):
    left, top, right, bottom = box(frame.max(axis=-1) > 200)
    return frame[top:bottom, left:right]


@pytest.mark.parametrize(
    ("options", "size", "font"),
    [
        ({}, 15, None),
        ({"text_height_pct": 7.5}, 22, None),
        ({"font_path": MONOSPACE}, 15, MONOSPACE),
    ],
)
def test_each_clip_shows_its_own_text(tmp_path, options, size, font):
    texts = ["iter=10, timestep=4.00e+04", "iter=20, timestep=8.00e+04"]
    frames = frames_of(tmp_path, 2, **options | NO_HOLDS | {"head_seconds": 1})
    for frame, text in zip(frames[[0, -1]], texts, strict=True):
        assert abs(cropped(frame) - cropped(drawn(text, size, font))).mean() < 10


@pytest.mark.parametrize("show_reward", [False, True])
@pytest.mark.parametrize(
    "location", ["bottom-left", "bottom-right", "top-left", "top-right", "center"]
)
def test_position(tmp_path, location, show_reward):
    write_results(tmp_path, [result(i, episode_reward_mean=i) for i in (5, 10)])
    [frame] = frames_of(tmp_path, text_location=location, margin_pct=7, show_reward=show_reward)
    left, top, right, bottom = ink(frame)
    gaps = {"left": left, "top": top, "right": SIZE[0] - right, "bottom": SIZE[1] - bottom}
    if location == "center":
        assert (left, top) == pytest.approx((gaps["right"], gaps["bottom"]), abs=3)
    else:
        assert [gaps[side] for side in location.split("-")] == pytest.approx([21, 21], abs=1)


def test_a_label_in_the_centre_has_no_margin(tmp_path):
    wide, usual = (
        frames_of(tmp_path / str(pct), text_location="center", margin_pct=pct) for pct in (60, 3)
    )
    assert (wide == usual).all()


def test_a_long_label_is_fitted_to_the_frame(tmp_path):
    [frame] = frames_of(tmp_path, size=(200, 300), text_height_pct=1e300)
    left, _, right, bottom = ink(frame)
    assert (left, bottom) == pytest.approx((9, 291), abs=1)
    assert 175 < right <= 191


def test_a_frame_too_small_for_any_label_is_not_silent(tmp_path, warned):
    assert frames_of(tmp_path, size=(2, 2)).shape == (1, 2, 2, 3)
    assert "too small for a label" in warned()[0]


def test_font_colour(tmp_path):
    [frame] = frames_of(tmp_path, font_color="#ff8000", text_height_pct=10)
    strong = frame[frame[..., 0] > 200]
    assert np.median(strong, axis=0) == pytest.approx([255, 128, 0], abs=50)


def test_labels_fade_with_the_picture(tmp_path):
    seconds = {"head_seconds": 0.3, "tail_seconds": 0.3, "transition_seconds": 0.1}
    frames = frames_of(tmp_path, 2, text_height_pct=10, **seconds)
    first, middle, last = frames[[0, 6, -1]]
    differs = abs(first - last) > 200
    assert differs.sum() > 100
    assert abs(middle - (first + last) / 2)[differs].mean() < 15


def test_a_label_is_rasterised_once(tmp_path, monkeypatch):
    texts, draw = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(
        ImageDraw.ImageDraw, "text", lambda *a, **k: (texts.append(a[2]), draw(*a, **k))
    )
    make_montage(make_trial(tmp_path, [range(9)] * 2), 2)
    assert texts == ["iter=10, timestep=4.00e+04", "iter=20, timestep=8.00e+04"]


@settings(max_examples=40)
@given(
    st.integers(-3, 12), st.integers(-3, 8), st.integers(4, 9), st.integers(4, 9), st.integers(0)
)
def test_blending_in_yuv_is_blending_in_rgb(x, y, width, height, seed):
    rng = np.random.default_rng(seed)
    label = Image.fromarray(rng.integers(0, 256, (height, width, 4), np.uint8))
    frame = Image.new("RGB", (14, 10), tuple(rng.integers(0, 256, 3).tolist()))
    picture = Converter().from_rgb(np.asarray(frame))
    Overlay(label, x, y, frame.size).draw(picture)
    frame.paste(label, (x, y), label)
    assert abs(picture.astype(int) - Converter().from_rgb(np.asarray(frame))).max() <= 2


def test_the_curve_marks_each_checkpoint(tmp_path):
    returns = [{"episode_return_mean": math.nan if i == 1 else i * i} for i in range(31)]
    write_results(tmp_path, [result(i, env_runners=returns[i]) for i in range(1, 31)], end='{"tr')
    make_trial(tmp_path, [[GREY]] * 3, size=SIZE)
    options = {"font_color": "lime", "text_location": "top-left", "text_height_pct": 10}
    film = make_montage(tmp_path, 3, show_reward=True, **options | NO_HOLDS)
    assert [scene.mean_return for scene in film.scenes] == [100, 400, 900]
    frames = read_film(film.path)
    _, _, _, bottom = ink(frames[0])
    # Below the caption, the bright part of the curve ends at the dot.
    charts = frames[:, bottom - 76 : bottom]
    _, tops, rights, _ = zip(*(box(chart[..., 1] > 215) for chart in charts), strict=True)
    assert rights[1] - rights[0] == pytest.approx(rights[2] - rights[1], abs=3)
    assert rights[1] - rights[0] > 50
    assert (tops[0] - tops[1]) / (tops[1] - tops[2]) == pytest.approx(300 / 500, abs=0.15)


def test_returns_come_from_a_recording_too_and_are_never_borrowed(tmp_path):
    with Recorder(tmp_path) as recorder:
        recorder.log_step(10, reward_mean=1.5)
        recorder.log_step(19, reward_mean=1.5)
    film = make_montage(make_trial(tmp_path, [[GREY]] * 2), 2, show_reward=True)
    assert [scene.mean_return for scene in film.scenes] == [1.5, None]
    assert "no mean return for checkpoint_000001" in film.problems[0]
