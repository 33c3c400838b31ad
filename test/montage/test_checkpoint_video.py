import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from montage.produced import grey_levels, pictures, previews, videos_and_labels
from PIL import Image, ImageSequence
from tensordict import TensorDict
from torchrl.envs import GymEnv, SerialEnv, ToTensorImage, TransformedEnv

from torchrl_obs.montage import write_checkpoint_video
from torchrl_obs.montage.frames import rgb_frames

LABELS = {"training_iteration": 3, "num_env_steps_sampled_lifetime": 4000}
NUMBERS = {"iteration": 3, "env_steps": 4000}


def clip(*levels, size=(16, 24)):
    return np.stack([np.full((*size, 3), level, np.uint8) for level in levels])


def test_each_episode_is_a_video_beside_the_labels(tmp_path):
    checkpoint = tmp_path / "checkpoint_000002"
    numbers = {"iteration": torch.tensor(3), "env_steps": np.float64(4000)}
    videos = write_checkpoint_video(checkpoint, clip(0, 100), iter(clip(200)), **numbers)
    assert videos_and_labels(checkpoint) == (["video_000.mp4", "video_001.mp4"], LABELS)
    assert grey_levels(videos[0]) == pytest.approx([0, 100], abs=3)
    assert grey_levels(videos[1]) == pytest.approx([200], abs=3)


@given(
    rgb=arrays(np.uint8, st.tuples(st.integers(5, 9), st.integers(5, 9), st.just(3))),
    count=st.sampled_from([0, 1, 3, 4]),
    first=st.booleans(),
    dtype=st.sampled_from(["uint8", "int64", "float16", "float32", "float64"]),
    as_tensor=st.booleans(),
)
def test_every_layout_gives_the_same_picture(rgb, count, first, dtype, as_tensor):
    frame = np.dstack([rgb, rgb[..., :1]])[..., : max(count, 1)]
    frame = frame[..., 0] if count == 0 else np.moveaxis(frame, -1, 0) if first else frame
    frame = (frame / 255 if "float" in dtype else frame).astype(dtype)
    [picture] = rgb_frames([torch.from_numpy(frame) if as_tensor else frame], None)
    assert picture.dtype == np.uint8
    assert (picture == (rgb if count > 1 else rgb[..., :1].repeat(3, -1))).all()


@pytest.mark.parametrize(
    ("frame", "level"),
    [
        (torch.full((3, 8, 8), 0.5, dtype=torch.bfloat16, requires_grad=True), 128),
        (np.full((8, 8, 3), 200.0), 200),
        (np.full((8, 8, 3), 1.02), 255),
        (np.full((8, 8), True), 255),
        (np.full((8, 8), 1), 1),
        (Image.new("RGB", (8, 8), (7, 7, 7)), 7),
    ],
)
def test_other_kinds_of_frame(frame, level):
    [picture] = rgb_frames([frame], None)
    assert picture.shape == (8, 8, 3)
    assert (picture == level).all()


@pytest.mark.parametrize(("channels", "shape"), [("first", (6, 4, 3)), ("last", (3, 6, 3))])
def test_channels_settles_a_shape_that_leaves_doubt(channels, shape):
    [picture] = rgb_frames([np.zeros((3, 6, 4), np.uint8)], channels)
    assert picture.shape == shape


@pytest.mark.parametrize("transform", [None, ToTensorImage])
def test_a_torchrl_rollout_plays_to_its_last_picture(tmp_path, transform):
    env = GymEnv("CartPole-v1", from_pixels=True, pixels_only=False)
    env = TransformedEnv(env, transform()) if transform else env
    rollout = env.rollout(5)
    env.close()
    [video] = write_checkpoint_video(tmp_path, rollout, strict=True)
    expected = torch.cat([rollout["pixels"], rollout["next", "pixels"][-1:]])
    expected = expected.movedim(1, -1) * 255 if transform else expected
    assert np.abs(np.stack(pictures(video)) - expected.float().numpy()).mean() < 2


def test_a_batched_rollout_gives_a_video_for_each_environment(tmp_path):
    env = SerialEnv(2, lambda: GymEnv("CartPole-v1", from_pixels=True))
    rollout = env.rollout(3)
    env.close()
    videos = write_checkpoint_video(tmp_path, rollout, rollout["pixels"], strict=True)
    assert [len(pictures(video)) for video in videos] == [4, 4, 3, 3]


def test_frames_are_not_kept(tmp_path):
    made = []

    def frames():
        for _ in range(50):
            assert sum(frame() is not None for frame in made) <= 2
            frame = np.zeros((16, 16, 3), np.uint8)
            made.append(weakref.ref(frame))
            yield frame

    [video] = write_checkpoint_video(tmp_path, frames(), strict=True)
    assert len(pictures(video)) == 50


@pytest.mark.parametrize(
    ("episodes", "options", "cause"),
    [
        ([], {}, "No episode was given"),
        ([[]], {}, "Episode 0 has no frames"),
        ([[None]], {}, "render_mode='rgb_array'"),
        ([["text"]], {}, "array of numbers, got str"),
        ([clip(0)[0]], {}, "one colour frame or several grey ones"),
        ([[clip(0, 0)]], {}, "each episode as an argument"),
        ([np.zeros((2, 3, 8, 4))], {}, "channels first or last"),
        ([np.zeros((2, 8, 8, 5))], {}, "1, 3 or 4 channels"),
        ([np.full((2, 8, 8, 3), -1.5)], {}, "values from -1.5"),
        ([np.full((2, 8, 8, 3), np.nan)], {}, "values from nan"),
        ([np.full((2, 8, 8, 3), 300)], {}, "values from 300"),
        ([[*clip(0), *clip(0, size=(8, 8))]], {}, "Frame 1 is 8x8"),
        ([TensorDict(observation=torch.zeros(4), batch_size=[4])], {}, "from_pixels=True"),
        ([clip(0)], {"fps": 0}, "fps must be above 0"),
        ([clip(0)], {"channels": "middle"}, "channels must be one of"),
    ],
)
def test_bad_frames_cost_only_the_video(tmp_path, warned, episodes, options, cause):
    assert write_checkpoint_video(tmp_path, *episodes, **NUMBERS, **options) == []
    assert videos_and_labels(tmp_path) == ([], LABELS)
    [warning] = warned()
    assert cause in warning
    with pytest.raises(Exception, match=cause):
        write_checkpoint_video(tmp_path, *episodes, strict=True, **options)


def failing():
    yield from clip(0)
    raise RuntimeError("no display")


def test_episodes_before_a_failure_are_kept_and_each_failure_is_told(tmp_path, warned):
    for _ in range(2):
        assert len(write_checkpoint_video(tmp_path, clip(0), failing(), **NUMBERS)) == 1
    assert videos_and_labels(tmp_path) == (["video_000.mp4"], LABELS)
    assert ["no display" in warning for warning in warned()] == [True, True]


def test_a_failure_leaves_an_older_video_with_its_own_labels(tmp_path):
    write_checkpoint_video(tmp_path, clip(0), **NUMBERS)
    write_checkpoint_video(tmp_path, failing(), iteration=4, env_steps=5000)
    assert videos_and_labels(tmp_path) == (["video_000.mp4"], LABELS)


@pytest.mark.parametrize("numbers", [{}, {"iteration": 4}, {"iteration": 4, "env_steps": np.nan}])
def test_nothing_stale_stays_beside_a_new_video(tmp_path, numbers):
    write_checkpoint_video(tmp_path, clip(0), clip(0), **NUMBERS)
    write_checkpoint_video(tmp_path, clip(100), **numbers)
    assert videos_and_labels(tmp_path) == (["video_000.mp4"], None)


@pytest.mark.parametrize(
    ("count", "size", "fps", "shown", "shown_size"),
    [
        (1, (16, 24), 30, 1, (24, 16)),
        (700, (20, 960), 30, 300, (480, 10)),
        (100, (960, 20), 100, 50, (10, 480)),
    ],
)
def test_the_preview_is_small_and_covers_the_episode_at_its_speed(
    tmp_path, count, size, fps, shown, shown_size
):
    # A bar that grows makes each frame differ from the last, so that the GIF merges none.
    frames = np.zeros((count, max(size), min(size)), np.uint8)
    for index, frame in enumerate(frames):
        frame[: round(max(size) * (index + 1) / count)] = 255
    frames = frames if size[0] > size[1] else frames.swapaxes(1, 2)
    write_checkpoint_video(tmp_path / "c", frames, fps=fps, tensorboard_dir=tmp_path, **NUMBERS)
    gif = previews(tmp_path)[4000]
    assert (gif.n_frames, gif.size) == (shown, shown_size)
    delays = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert sum(delays) == pytest.approx(1000 * count / fps, abs=10)
    assert min(delays) >= 20
    gif.seek(shown - 1)
    assert np.asarray(gif.convert("L")).mean() > 250


def test_a_failed_preview_costs_no_video(tmp_path, warned):
    (tmp_path / "file").touch()
    assert write_checkpoint_video(tmp_path, clip(0), tensorboard_dir=tmp_path / "file")
    [warning] = warned()
    assert "preview" in warning
