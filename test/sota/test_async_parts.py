"""What ``mode=async`` does before Ray starts, and its parts that need no Ray."""

import os
import socket
import sys
from itertools import islice
from pathlib import Path

import pytest
import ray
import torch
from omegaconf import OmegaConf
from post_training.collection import PromptLoader
from post_training.remote.buffer import RoundBuffer
from post_training.remote.files import options_for_collectors, stage_files
from ray._private import services
from tensordict import TensorDict


@pytest.fixture(autouse=True)
def ray_starts(monkeypatch):
    """Stands in for ``ray.init``: notes what it would have started with, and interrupts the run."""
    starts = []

    def init(address, **options):
        bootstrap = Path("~/ray_bootstrap_config.yaml").expanduser()
        starts.append(
            {
                "address": address,
                "bootstrap": bootstrap.read_text(),
                "clusters": services.ray_constants.ENABLE_RAY_CLUSTER,
                **os.environ,
                **options,
            }
        )
        raise KeyboardInterrupt

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "shutdown", lambda **_: None)
    return starts


def test_the_local_ray_keeps_to_this_machine(train, ray_starts, tmp_path):
    os.environ.update(
        HOME=str(tmp_path), RAY_USAGE_STATS_ENABLED="1", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1"
    )
    with pytest.raises(SystemExit):
        train("grpo", "mode=async")

    (start,) = ray_starts
    assert start["address"] == "local"
    assert start["bootstrap"] == "provider: {type: local}\n"
    assert start["RAY_USAGE_STATS_ENABLED"] == start["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert start["include_dashboard"] is start["clusters"] is False
    assert start["runtime_env"]["env_vars"]["HOME"] == os.environ["HOME"] == str(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("mode=later", "mode must be sync or async, not 'later'"),
        ("ray.address=auto", "ray.address needs mode=async"),
        ("ray.weight_sync_every=9", "ray.weight_sync_every needs mode=async"),
        ("mode=async ray.address=head", "must be the head node's host:port, or auto, not head"),
        ("mode=async ray.address=ray://127.0.0.1:1", "must be the head node's host:port"),
        ("mode=async ray.collectors=0", "ray.collectors must be a whole number, 1 or more"),
        ("mode=async ray.rounds_ahead=-1", "ray.rounds_ahead must be null or a whole number"),
        ("mode=async ray.gpus_per_collector=99", "the collectors need 99 GPUs"),
        ("mode=async ray.address=auto ray.files=[no.txt]", "cannot copy no.txt: No such file"),
        ("mode=async ray.address=auto ray.files=[../up]", "paths inside the working directory"),
    ],
)
def test_bad_option(overrides, expected, refusal):
    assert expected in refusal(*overrides.split())
    assert not Path("runs").exists()


def test_a_checkpoint_from_a_cluster_resumes_in_sync_mode(train):
    train("grpo", "run_dir=run", "train.rounds=1")
    saved = Path("run/checkpoints/round-000001/config.yaml")
    on_a_cluster = {"mode": "async", "ray": {"address": "auto"}}
    OmegaConf.save(OmegaConf.merge(OmegaConf.load(saved), on_a_cluster), saved)

    train("grpo", "run_dir=run", "resume=true", "mode=sync", "train.rounds=2")
    assert Path("run/checkpoints/round-000002").is_dir()


def test_missing_extra(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install '.[ray]'" in refusal("mode=async")


def test_unreachable_address(refusal):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = "ray.address={}:{}".format(*unanswered.getsockname())
        assert f"cannot reach {address}: Connection refused" in refusal("mode=async", address)
    assert not Path("runs").exists()


@pytest.mark.parametrize("reward", ["score.py:reward", "score:reward", "lib.text:reward"])
def test_a_cluster_gets_the_rewards_code_and_the_named_data_only(reward):
    sent = {"score.py", "lib/__init__.py", "lib/text.py", "data/answers.csv"}
    for name in *sent, ".env", "runs/first/config.yaml", "venv/bin/activate_this.py":
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("staged").mkdir()
    cfg = OmegaConf.create({"task": {"reward": reward}, "ray": {"files": ["data"]}})

    stage_files(cfg, Path("staged"))

    staged = {str(file.relative_to("staged")) for file in Path("staged").rglob("*.*")}
    assert "post_training/remote/collector.py" in staged
    assert {name for name in staged if not name.startswith(("post_training", "transf"))} == sent


def test_two_reward_files_of_one_name_stay_apart_on_a_cluster():
    task = {}
    for option in "reward", "eval_reward":
        Path(option).mkdir()
        Path(option, "score.py").write_text(f"# {option}")
        task[option] = f"{Path(option).resolve()}/score.py:score"
    Path("staged").mkdir()
    cfg = OmegaConf.create({"task": task, "ray": {"files": [], "address": "auto"}})

    stage_files(cfg, Path("staged"))

    for option, spec in options_for_collectors(cfg).task.items():
        assert Path("staged", spec.removesuffix(":score")).read_text() == f"# {option}"


def test_collectors_share_out_the_prompts_that_one_would_draw():
    def draws(count, *turn):
        loader = PromptLoader(list("abcde"), 0, 6, 2, *turn)
        return [(int(row["group_id"]), row["query"]) for row in islice(loader, count)]

    first, second = draws(4, 0, 2), draws(4, 1, 2)
    assert first[:2] + second[:2] + first[2:] + second[2:] == draws(8)


def test_the_buffer_tells_rounds_apart_in_any_order_and_forgets_used_ones():
    buffer = RoundBuffer(capacity=4, write_count=100)
    for groups, version in ([2, 3], 5), ([0, 1], 1):
        columns = {"group_id": groups, ("next", "policy_version"): [version] * 2}
        buffer.extend(TensorDict({k: torch.tensor(v) for k, v in columns.items()}, [2]))

    assert buffer.read_before(2)["group_id"].tolist() == [0, 1]
    buffer.drop_before(2)

    assert buffer.read_before(2) is None
    stats = buffer.stats()
    assert (stats["size"], stats["write_count"], stats["policy_version_min"]) == (2, 104, 5)
