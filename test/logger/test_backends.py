"""What each real backend stores equals what the calls returned."""

import json
import math
import os
import subprocess
import sys
from collections import defaultdict

import mlflow
import numpy as np
import pytest
import torch
from batches import Spy, Turn, ragged
from bs4 import BeautifulSoup
from readback import (
    csv_curves,
    tensorboard_curves,
    tensorboard_events,
    wandb_curves,
    wandb_records,
    wandb_rows,
)
from tensorboard.plugin_util import markdown_to_safe_html
from torchrl.data import LazyStackStorage
from torchrl.record.loggers import CSVLogger, MLFlowLogger, TensorboardLogger, WandbLogger

from torchrl_obs import PostTrainingLogger, TrackedReplayBuffer

HOSTILE = "</pre><script>x</script><think>\x1b[31m **b** ![i](http://x/y)\n\n# h\u2028\x00\ud800"
TRACKIO_RUN = """
import json, sys
from torchrl.record.loggers.trackio import TrackioLogger
from trackio.sqlite_storage import SQLiteStorage
from torchrl_obs import PostTrainingLogger

logger = TrackioLogger("run", project="test", auto_log_gpu=False, auto_log_cpu=False)
with PostTrainingLogger(logger, strict=True, config={"lr": 1}) as obs:
    obs.log_metrics({"inference/x": 1.0}, step=8073)
    obs.log_rollouts({"next": {"reward": [0.0, 1.0]}, "text": {"response": ["no", "yes"]}}, step=0)
logger.close()
json.dump(SQLiteStorage.get_logs("test", "run"), open(sys.argv[1], "w"))
"""


def mlflow_curves(logger):
    client, run = mlflow.MlflowClient(), logger.experiment.info.run_id
    mlflow.end_run()
    return {
        name: [(point.step, point.value) for point in client.get_metric_history(run, name)]
        for name in client.get_run(run).data.metrics
    }


@pytest.fixture(params=["tensorboard", "wandb", "csv", "mlflow"])
def backend(request, tmp_path, monkeypatch):
    """A real logger, and a function that closes it and reads its curves."""
    if request.param == "mlflow":
        monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        logger = MLFlowLogger("run", (tmp_path / "mlruns").as_uri())
        return logger, lambda: mlflow_curves(logger)
    logger, read = {
        "tensorboard": lambda: (TensorboardLogger("run", str(tmp_path)), tensorboard_curves),
        "csv": lambda: (CSVLogger("run", str(tmp_path)), csv_curves),
        "wandb": lambda: (wandb_logger(tmp_path / "run"), wandb_curves),
    }[request.param]()

    def close_and_read():
        logger.close()
        return {
            name: points
            for name, points in read(tmp_path / "run").items()
            if isinstance(points[0][1], int | float)
        }

    return logger, close_and_read


def wandb_logger(folder):
    return WandbLogger("run", save_dir=folder, log_env_packages=False)


def rollouts_with_text(*responses):
    batch = ragged([Turn(float(n), length=n + 1, advantage=n - 1) for n in range(len(responses))])
    for row, response in zip(batch.unbind(0), responses, strict=True):
        row["text", "prompt"], row["text", "response"] = "Say it", response
    return batch


def test_stored_values_equal_returned_values(backend):
    logger, read = backend
    batch = rollouts_with_text("a", "b", "c")
    buffer = TrackedReplayBuffer(storage=LazyStackStorage(4))
    log_probs = -torch.arange(6.0).reshape(2, 3) / 7
    returned = defaultdict(list)
    config = {"lr": 0.1, "model": {"name": "tiny"}}
    with PostTrainingLogger(logger, 0.0, start_step=40, config=config, strict=True) as obs:
        for step in (41, 42, 43):
            buffer.extend(batch)
            for metrics in (
                obs.log_training_step({"loss": torch.tensor(1 / step)}, step, grad_norm=math.nan),
                obs.log_rollouts(batch),
                obs.log_collection_step(batch, replay_buffer=buffer, policy_version=step),
                obs.log_policy(log_probs, log_probs * 1.1, None, ref_log_probs=log_probs / 2),
                obs.log_weight_sync(step / 1000),
                obs.log_metrics({"lr": 1e-5 * step, "eval": {"a": {"b": step}}}),
            ):
                for name, value in metrics.items():
                    returned[name].append((step, value))
            obs.log_event("checkpoint", message="ckpt")
    stored = read()
    assert set(stored) == set(returned)
    for name, points in returned.items():
        np.testing.assert_array_equal(np.float32(stored[name]), np.float32(points), err_msg=name)


@pytest.mark.parametrize("backend", ["mlflow"], indirect=True)
def test_mlflow_gets_the_config_without_omegaconf(backend, monkeypatch):
    logger, read = backend
    monkeypatch.setitem(sys.modules, "omegaconf", None)
    PostTrainingLogger(logger, config={"lr": 0.1}, strict=True).close()
    read()
    assert mlflow.get_run(logger.experiment.info.run_id).data.params == {"lr": "0.1"}


def test_steps_may_repeat_or_go_back(backend):
    logger, read = backend
    obs = PostTrainingLogger(logger, strict=True)
    obs.log_metrics({"inference/x": 1}, step=8073)
    obs.log_training_step(2.0, step=0)
    for value in range(5):
        obs.log_metrics({"repeated": value}, step=7)
    stored = read()
    assert stored["inference/x"] == [(8073, 1)]
    assert stored["training/loss"] == [(0, 2)]
    assert sorted(stored["repeated"]) == [(7, value) for value in range(5)]


def test_awkward_names_lose_nothing(backend, tmp_path):
    logger, read = backend
    names = ["eval/pass@1", "eval/pass_1", "a*/b, (c)", "../../up", f"{tmp_path}/x", "eval/step"]
    metrics = {name: value for value, name in enumerate(names)}
    PostTrainingLogger(logger, strict=True).log_metrics(metrics, step=30)
    assert sorted(read().values()) == [[(30, value)] for value in metrics.values()]
    assert not list(tmp_path.glob("*.csv"))


def test_a_prefixed_logger(backend):
    logger, read = backend
    obs = PostTrainingLogger(logger.with_prefix("actor"), strict=True)
    obs.log_rollouts(rollouts_with_text("a", "b"), step=3)
    assert read()["actor/rollout/reward_mean"] == [(3, 0.5)]


@pytest.mark.parametrize(
    ("logger_class", "read"), [(CSVLogger, csv_curves), (TensorboardLogger, tensorboard_curves)]
)
def test_a_logger_in_another_process(logger_class, read, tmp_path):
    logger = logger_class("run", str(tmp_path), service_backend="process")
    try:
        with PostTrainingLogger(logger, config={"a": {"b": 1}}, strict=True) as obs:
            obs.log_rollouts(rollouts_with_text("a", "b"), step=3)
    finally:
        logger.close()
    assert read(tmp_path / "run")["rollout/reward_mean"] == [(3, 0.5)]


def test_trackio(tmp_path):
    # Trackio reads its folder once, on import.
    environment = os.environ | {"TRACKIO_DIR": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-c", TRACKIO_RUN, tmp_path / "rows.json"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    rows = json.loads((tmp_path / "rows.json").read_text())
    stored = {name: (row["step"], value) for row in rows for name, value in row.items()}
    assert stored["inference/x"] == (8073, 1)
    assert stored["rollout/reward_mean"] == (0, 0.5)
    assert sum(stored["rollout/reward_histogram"][1]["values"]) == 2
    assert "yes" in str(stored["rollout/samples"])


def test_wandb_gets_histograms_rollouts_and_a_config_without_secrets(tmp_path):
    logger = wandb_logger(tmp_path)
    config = {"lr": 0.5, "hf_token": "hunter2"}
    obs = PostTrainingLogger(logger, config=config, strict=True)
    obs.log_rollouts(rollouts_with_text("worst", "middle", HOSTILE), step=3)
    logger.close()

    stored = {name: value for row in wandb_rows(tmp_path) for name, value in row.items()}
    assert sum(stored["rollout/reward_histogram.values"]) == 3
    assert sum(stored["rollout/advantage_histogram.values"]) == 3
    [table] = [json.loads(path.read_text()) for path in tmp_path.rglob("*.table.json")]
    assert table["columns"] == ["step", "prompt", "response", "reward", "advantage", "length"]
    assert table["data"][0][2].startswith("</pre><script>x</script><think>\\x1b[31m")
    assert table["data"][2] == [3, "Say it", "worst", 0, -1, 1]
    updates = {u.key: u.value_json for r in wandb_records(tmp_path) for u in r.config.update}
    assert updates["lr"] == "0.5"
    assert "hunter2" not in str(updates)


def test_logging_to_a_finished_wandb_run_gives_one_warning(tmp_path, warned):
    logger = wandb_logger(tmp_path)
    with PostTrainingLogger(logger) as obs:
        logger.experiment.finish()
        assert [obs.log_metrics({"a": n}) for n in (1, 2)] == [{"a": 1}, {"a": 2}]
        obs.log_rollouts(rollouts_with_text("a"))
    [warning] = warned()
    assert "finished" in warning


def test_tensorboard_gets_histograms_and_text_that_stays_text(tmp_path):
    logger = TensorboardLogger("run", str(tmp_path))
    with PostTrainingLogger(logger, strict=True) as obs:
        obs.log_rollouts(rollouts_with_text("worst", HOSTILE), step=3)
        obs.log_text("note", HOSTILE)
    events = tensorboard_events(tmp_path / "run")
    [histogram] = events.Histograms("rollout/reward_histogram")
    assert (histogram.step, histogram.histogram_value.num) == (3, 2)
    for tag in ("rollout/samples", "note"):
        [event] = events.Tensors(f"{tag}/text_summary")
        page = BeautifulSoup(markdown_to_safe_html(event.tensor_proto.string_val[0]), "html.parser")
        assert not page.find_all(["script", "img", "strong", "h1"])
        assert "</pre><script>x</script><think>\\x1b[31m **b** ![i](http://x/y)" in page.get_text()


@pytest.mark.parametrize("rewards", [[0.3, 0.1 + 0.2], [1e6, 1e6], [1e100, 0.0], [math.nan]])
def test_any_rewards_can_be_drawn_as_a_histogram(rewards, tmp_path):
    obs = PostTrainingLogger(TensorboardLogger("run", str(tmp_path)), strict=True)
    assert obs.log_rollouts({"next": {"reward": rewards}})["rollout/num_rollouts"] == len(rewards)


def test_a_csv_file_that_cannot_be_written_costs_only_its_metric(tmp_path, warned):
    logger = CSVLogger("run", str(tmp_path))
    (tmp_path / "run/scalars/blocked.csv").mkdir()
    PostTrainingLogger(logger).log_metrics({"blocked": 1, "after": 2})
    assert (tmp_path / "run/scalars/after.csv").read_text() == "0,2.0\n"
    [warning] = warned()
    assert "blocked.csv" in warning


def test_shown_rollouts_span_best_to_worst_and_are_bounded():
    spy = Spy()
    obs = PostTrainingLogger(spy, shown_rollouts=3, strict=True)
    batch = rollouts_with_text("r0", "r1", "r2", "r3", "r4" + "x" * 100_000)
    for step in range(25):
        obs.log_rollouts(batch, step)
        obs.log_collection_step(batch, step=step)
    assert [(name, step) for name, _, step in spy.texts] == [
        ("rollout/samples", step) for step in (0, 10, 20)
    ]
    text = spy.texts[0][1]
    assert [line[:2] for line in text.splitlines() if line[:1] == "r"] == ["r4", "r2", "r0"]
    assert len(text) < 5000


def test_training_batches_are_shown_when_there_are_no_fresh_rollouts():
    spy = Spy()
    PostTrainingLogger(spy, strict=True).log_collection_step(rollouts_with_text("hello"))
    [(name, text, _)] = spy.texts
    assert (name, text.splitlines()[-1]) == ("batch/samples", "hello")


def test_text_can_be_turned_off():
    spy = Spy()
    PostTrainingLogger(spy, shown_rollouts=0, strict=True).log_rollouts(rollouts_with_text("hi"))
    assert spy.texts == []


@pytest.mark.parametrize("method", ["log_metrics", "log_scalar"])
@pytest.mark.parametrize("logger_class", [TensorboardLogger, CSVLogger])
def test_a_subclass_sees_its_scalars(logger_class, method, tmp_path):
    seen = []
    subclass = type("Mine", (logger_class,), {method: lambda _, *args, step: seen.append(step)})
    PostTrainingLogger(subclass("run", str(tmp_path)), strict=True).log_metrics({"a": 1}, step=3)
    assert seen == [3]
