import os
import resource
import shlex
import signal
import subprocess
import sys
import time
import wave

import numpy as np
import pytest
from montage.trials import (
    checkpoint,
    make_trial,
    read_film,
    result,
    set_time,
    time_of,
    write_clip,
    write_results,
)

OLD = b"an older film"


@pytest.fixture
def trial(tmp_path):
    trial = make_trial(tmp_path / "trial", [[40] * 4, [120] * 6, [200] * 8])
    (trial / "training_history.mp4").write_bytes(OLD)
    return trial


def video(trial, index):
    return checkpoint(trial, index) / "video_000.mp4"


def assert_old_film_stays(trial):
    assert [path.name for path in trial.iterdir() if path.suffix in (".tmp", ".mp4")] == [
        "training_history.mp4"
    ]
    assert (trial / "training_history.mp4").read_bytes() == OLD


def test_table_and_warnings(cli, trial):
    (trial / "checkpoint_tmp").mkdir()
    done = cli("montage", trial, "--num_videos", 2, "--base", 0)
    assert done.rows() == [
        ["checkpoint", "iteration", "timesteps", "start (s)", "frames"],
        ["checkpoint_000000", "10", "40000", "0.0", "4"],
        ["checkpoint_000002", "30", "120000", "1.9", "8"],
    ]
    warning, summary = done.err.splitlines()
    assert warning.startswith("Warning: Skipped checkpoint_tmp")
    assert summary.endswith("training_history.mp4: 47 frames of 96x64, 4.7 s at 10 fps")
    assert len(read_film(trial / "training_history.mp4")) == 47


@pytest.mark.parametrize("joint", "_-")
def test_every_option_in_both_spellings(cli, trial, joint, monkeypatch):
    monkeypatch.setenv("HOME", str(trial.parent))
    write_results(trial, [result(i, episode_reward_mean=i / 4) for i in (10, 20, 30)])
    for index in range(3):
        video(trial, index).rename(checkpoint(trial, index) / "other.mp4")
    options = """
        --num_videos 9 --schedule exponential --base 3 --video_name other.mp4 --fps 40/2 --speed 2
        --text_height_pct 6 --margin_pct 0 --text_location top-right --font_color #0f0 --json
        --head_seconds 0.5 --tail_seconds 0.2 --transition_seconds 0.1 --show_reward
        --generate_missing --inference_episodes 2 --explore_during_inference --inference_command no
        --output ~/new/a:b/film.mp4
    """
    film = cli("montage", "~/trial", *options.replace("_", joint).split()).json()
    scenes = film.pop("scenes")
    path = trial.parent / "new" / "a:b" / "film.mp4"
    size = {"width": 96, "height": 64}
    assert film == {"path": str(path), **size, "fps": 20, "frames": 56, "problems": []}
    assert len(read_film(path)) == 56
    assert scenes[1] == {
        "checkpoint": str(checkpoint(trial, 1)),
        "label": "iter=20, timestep=8.00e+04",
        "iteration": 20,
        "timesteps": 80000,
        "label_source": "sidecar",
        "mean_return": 5,
        "start_frame": 16,
        "frames": 6,
        "generated": False,
    }


BAD_OPTIONS = [
    ("--num_videos 0", "--num_videos must be a whole number above 0, got 0"),
    ("--num_videos 1.5", "--num_videos"),
    ("--schedule cubic", "'linear', 'exponential'"),
    ("--schedule exponential --base 1 --num_videos 1", "--base must be a finite number above 1"),
    ("--schedule exponential --base inf", "--base must be"),
    ("--fps 0", "--fps must be from 0.01 to 1000"),
    ("--fps nan", "--fps must be"),
    ("--fps 1/0", "'1/0' is no number"),
    ("--speed -1", "--speed must be a finite number above 0"),
    ("--speed 1e-300", "more than 1,000,000 frames"),
    ("--tail_seconds 1e300", "more than 1,000,000 frames"),
    ("--text_height_pct 0", "--text_height_pct must be"),
    ("--margin_pct -1", "--margin_pct must be"),
    ("--margin_pct 50", "leaves no room for a label in frames of 96x64"),
    ("--text_location middle", "'bottom-left'"),
    ("--font_color blurple", "--font_color must be a name or a hex code"),
    ("--font_color rgb(300,0,0)", "--font_color must be a name or a hex code"),
    ("--font_path none.ttf", "none.ttf is no file"),
    ("--font_path training_history.mp4", "is no TrueType font"),
    ("--head_seconds -1", "--head_seconds must be a finite number of at least 0"),
    ("--tail_seconds inf", "--tail_seconds must be"),
    ("--transition_seconds -1", "--transition_seconds must be"),
    ("--head_seconds 0.4", "gives 5 frames, and --head_seconds only 4"),
    ("--tail_seconds 0", "gives 5 frames, and --tail_seconds only 0"),
    ("--inference_episodes 0", "--inference_episodes must be"),
    ("--video_name ../video.mp4", "inside each checkpoint"),
    ("--show_reward", "--show_reward needs the trial's results"),
    ("--output .", "is a folder"),
    ("--output film.gif", "should end in .mp4"),
    ("--output training_history.mp4/film.mp4", "training_history.mp4 is a file"),
    ("--output checkpoint_000001/video_000.mp4 --num_videos 1", "the video of checkpoint_000001"),
]


@pytest.mark.parametrize(("options", "cause"), BAD_OPTIONS)
def test_a_bad_option_is_refused_before_any_video_is_generated(
    cli, trial, options, cause, monkeypatch
):
    monkeypatch.chdir(trial)
    video(trial, 0).unlink()
    generating = ["--generate_missing", "--inference_command", "touch ran {video}"]
    assert cause in cli("montage", ".", "--num_videos", 3, *generating, *options.split()).refusal()
    assert not (trial / "ran").exists()
    assert_old_film_stays(trial)


def cut_off(path):
    noise = np.random.default_rng(0).integers(0, 256, (8, 64, 96, 3))
    write_clip(path, noise, options={"movflags": "+faststart"})
    path.write_bytes(path.read_bytes()[:-3000])


def only_sound(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(1600))


def two_sizes(path):
    sizes = [(96, 64), (64, 64)]
    path.write_bytes(b"".join(write_clip(path, [9], s, format="h264").read_bytes() for s in sizes))


BAD_VIDEOS = [
    (lambda path: path.unlink(), "checkpoint_000002 has no video_000.mp4. Pass --generate_missing"),
    (lambda path: path.write_bytes(b""), "is empty"),
    (lambda path: path.write_text("version https://git-lfs"), "as a video: Invalid data"),
    (lambda path: (path.unlink(), os.mkfifo(path)), "is no file"),
    (lambda path: write_clip(path, [9], size=(96, 63)), "is 96x64, and"),
    (lambda path: write_clip(path, [9, 9], fps=11), "has 11. Pass --fps"),
    (lambda path: write_clip(path, [9], size=(8200, 2)), "8192 pixels a side is the limit"),
    (only_sound, "has no frames"),
    (cut_off, "video_000.mp4"),
    (two_sizes, "video_000.mp4"),
]


@pytest.mark.parametrize(("spoil", "cause"), BAD_VIDEOS)
def test_a_bad_video_is_refused_before_encoding(cli, trial, spoil, cause, monkeypatch):
    monkeypatch.setattr("torchrl_obs.montage.film.write_video", None)
    spoil(video(trial, 2))
    refusal = cli("montage", trial, "--num_videos", 3).refusal()
    assert cause in refusal
    assert "checkpoint_000002" in refusal


def test_bad_trials(cli, trial):
    def refusal(path, *more):
        return cli("montage", path, "--num_videos", 2, *more).refusal()

    assert "--num_videos" in cli("montage", trial).refusal()
    assert "does not exist" in refusal(trial / "nothing")
    assert "is no folder" in refusal(trial / "training_history.mp4")
    assert f"Name one trial, such as {trial}." in refusal(trial.parent)
    (link := trial / "link.mp4").symlink_to(video(trial, 0))
    assert "is the video of checkpoint_000000" in refusal(trial, "-o", link)
    assert "is a pipe or a device" in refusal(trial, "-o", os.devnull)
    write_results(trial, [result(10), result(20)])
    assert "finds no mean return" in refusal(trial, "--show_reward")
    (checkpoint(trial, 0) / "video_labels.json").unlink()
    assert "A copy loses the times" in refusal(trial)


def test_a_missing_extra_is_named(cli, trial, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert "the 'video' extra" in cli("montage", trial, "--num_videos", 2).refusal()


def test_generating_leaves_the_time_that_a_label_needs(cli, trial):
    write_results(trial, [result(i) for i in range(1, 40)])
    kept = video(trial, 1).rename(trial.parent / "kept.mp4")
    (checkpoint(trial, 1) / "video_labels.json").unlink()
    set_time(checkpoint(trial, 1), time_of(17))
    command = ["montage", trial, "--num_videos", 3, "--json"]
    command += ["--inference_command", f"cp {shlex.quote(str(kept))} {{video}}"]
    assert "--generate_missing" in cli(*command).refusal()
    for generated in (True, False):
        scenes = cli(*command, "--generate_missing").json()["scenes"]
        found = [(scene["iteration"], scene["frames"], scene["generated"]) for scene in scenes]
        assert found == [(10, 4, False), (17, 6, generated), (30, 8, False)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_old_film(program, trial, number):
    command = [program, "montage", trial, "--num_videos", "3", "--tail_seconds", "30000"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(p.stat().st_size for p in trial.glob(".*.tmp")):
            time.sleep(0.01)
        process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == (b"", 128 + number)
    assert_old_film_stays(trial)


def test_a_write_that_fails_leaves_the_old_film(program, trial):
    done = subprocess.run(
        [program, "montage", trial, "--num_videos", "3"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    message = f"torchrl-obs: Cannot write {trial / 'training_history.mp4'}: File too large.\n"
    assert (done.returncode, done.stderr) == (2, message)
    assert_old_film_stays(trial)


def test_a_terminal_shows_progress(terminal, trial):
    shown = terminal("montage", trial, "--num_videos", 3)
    assert shown.index("Checking videos") < shown.index("Encoding") < shown.index("Wrote")
