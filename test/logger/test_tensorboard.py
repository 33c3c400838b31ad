"""TensorBoard across resumes, forks and disk errors."""

import multiprocessing
import re
import shutil

import pytest
from readback import tensorboard_curves, tensorboard_events
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from torchrl.record.loggers import TensorboardLogger

from torchrl_obs import PostTrainingLogger


def served_curves(folder):
    """As the reader inside TensorBoard's Python server sees them."""
    events = plugin_event_accumulator.EventAccumulator(str(folder), {"tensors": 0}).Reload()
    return {
        tag: [(point.step, point.tensor_proto.float_val[0]) for point in events.Tensors(tag)]
        for tag in events.PluginTagToContent("scalars")
    }


def attempt(folder, start_step, log):
    logger = TensorboardLogger("run", str(folder))
    with PostTrainingLogger(logger, start_step=start_step, strict=True) as obs:
        log(obs)
    logger.close()


@pytest.mark.parametrize("read", [tensorboard_curves, served_curves])
def test_a_restarts_values_win(read, tmp_path):
    attempt(tmp_path, 0, lambda obs: [obs.log_metrics({"a": 1}, step) for step in range(16)])
    attempt(tmp_path, 10, lambda obs: [obs.log_metrics({"a": 2}, step) for step in range(10, 100)])
    assert read(tmp_path / "run")["a"] == [(step, 1 if step < 10 else 2) for step in range(100)]


@pytest.mark.parametrize("read", [tensorboard_curves, served_curves])
def test_the_checkpoints_own_step_survives_each_resume(read, tmp_path):
    def train(first, last, value):
        def loop(obs):
            for step in range(first, last + 1):
                obs.log_metrics({"reward": value})
                obs.log_training_step(value, step)

        return loop

    attempt(tmp_path, 0, train(1, 5, 1.0))
    with next(tmp_path.glob("run/*")).open("ab") as file:
        file.write(b"\xff" * 5)  # Killed in mid-write.
    attempt(tmp_path, 3, train(4, 4, 2.0))
    attempt(tmp_path, 3, train(4, 5, 3.0))
    curves = read(tmp_path / "run")
    assert curves["training/loss"] == [(1, 1), (2, 1), (3, 1), (4, 3), (5, 3)]
    assert curves["reward"] == [(0, 1), (1, 1), (2, 1), (3, 3), (4, 3)]


def test_a_second_logger_hides_nothing(tmp_path):
    logger = TensorboardLogger("run", str(tmp_path))
    PostTrainingLogger(logger).log_metrics({"train": 1}, step=5)
    with PostTrainingLogger(logger) as evaluation:
        evaluation.log_metrics({"eval": 2}, step=5)
    assert tensorboard_curves(tmp_path / "run") == {"train": [(5, 1)], "eval": [(5, 2)]}


def test_the_layout_opens_on_the_reward(tmp_path):
    attempt(tmp_path, 0, lambda obs: obs.log_rollouts({"next": {"reward": [1.0]}}))
    events = tensorboard_events(tmp_path / "run")
    [event] = events.Tensors("custom_scalars__config__")
    [pattern] = (
        Layout.FromString(event.tensor_proto.string_val[0]).category[0].chart[0].multiline.tag
    )
    shown = [tag for tag in events.Tags()["scalars"] if re.match(pattern, tag)]
    assert shown == ["rollout/reward_mean"]


def test_a_forked_child_that_never_closes_loses_nothing(tmp_path):
    obs = PostTrainingLogger(TensorboardLogger("run", str(tmp_path)), strict=True)
    obs.flush()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: [obs.log_metrics({"a": step}, step) for step in range(200)], daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert tensorboard_curves(tmp_path / "run")["a"] == [(step, step) for step in range(200)]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_records_arrive_again_after_a_disk_error(tmp_path, warned):
    logger = TensorboardLogger("run", str(tmp_path))
    with PostTrainingLogger(logger) as obs:
        obs.flush()
        shutil.rmtree(tmp_path / "run")
        obs.log_metrics({"a": 0}, 0)
        thread = logger.experiment.file_writer.event_writer._async_writer._worker
        thread.join(60)
        for step in (1, 2):
            obs.log_metrics({"a": step}, step)
    assert tensorboard_curves(tmp_path / "run")["a"][-2:] == [(1, 1), (2, 2)]
    [warning] = warned()
    assert "No such file" in warning


def test_a_later_resume_brings_back_nothing_that_was_purged(tmp_path):
    attempt(tmp_path, 0, lambda obs: [obs.log_metrics({"old": 1}, step) for step in range(1, 9)])
    attempt(tmp_path, 3, lambda obs: obs.log_metrics({"new": 1}, 6))
    attempt(tmp_path, 6, lambda obs: obs.log_metrics({"new": 1}, 7))
    curves = tensorboard_curves(tmp_path / "run")
    assert curves == {"old": [(1, 1), (2, 1), (3, 1)], "new": [(6, 1), (7, 1)]}
