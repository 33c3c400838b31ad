"""Handles and remote buffers, on a real Ray."""

import pickle
import subprocess
import sys
import time

import pytest
import ray
from batches import Spy, Turn, ragged
from doc_examples import blocks
from local_ray import ray_environment
from torchrl.data import LazyStackStorage, RayReplayBuffer, ReplayBuffer

from torchrl_obs import PostTrainingLogger, Run, TrackedReplayBuffer
from torchrl_obs.logger import actor_reads
from torchrl_obs.logger.remote import inbox

START = {"num_cpus": 2, "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
ROLLOUTS = {
    "query": ["a", "a", "b", "b"],
    "next": {"reward": [0.0, 1.0, 1.0, 1.0]},
    "text": {"response": ["w", "x", "y", "</pre>\ud800"]},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ray_environment(tmp_path_factory.mktemp("home")).items():
            patch.setenv(name, value)
        ray.init(**START)
        yield
        ray.shutdown()


@pytest.fixture(scope="module")
def in_actor(cluster):
    """Runs a function in another process. Tests share it, as importing torch there is slow."""
    actor = new_actor()
    return lambda function, *arguments: ray.get(actor.run.remote(function, *arguments))


def new_actor():
    @ray.remote(num_cpus=0)
    class Actor:
        def run(self, function, *arguments):
            return function(*arguments)

    return Actor.remote()


def wait_until(is_done):
    end = time.monotonic() + 120
    while not is_done():
        assert time.monotonic() < end
        time.sleep(0.05)


def logged(spy):
    return {name: (step, value) for step, metrics in spy.calls for name, value in metrics.items()}


def test_an_actor_logs_what_the_logger_would(in_actor, tmp_path, warned):
    def work(handle, rollouts):
        with handle.phase("generate"), handle.phase("decode"):
            metrics = handle.log_rollouts(rollouts)
        handle.log_metrics({"engine/tokens": 7}, step=2)
        handle.log_event("restart", message="engine")
        handle.flush()
        return metrics

    spy, expected = Spy(), PostTrainingLogger(group_size=2).log_rollouts(ROLLOUTS)
    with PostTrainingLogger(spy, run_dir=tmp_path, group_size=2) as obs:
        obs.log_training_step(1.0, 5)
        assert in_actor(work, obs.handle("collector"), ROLLOUTS) == expected
        obs.log_training_step(1.0, 6)
    run, values = Run(tmp_path), logged(spy)
    assert {name: values[name] for name in expected} == {n: (5, v) for n, v in expected.items()}
    assert (values["engine/tokens"], values["time/decode_s"][0]) == ((2, 7), 5)
    assert run.metrics(["rollout/reward_mean"]).to_pylist() == [
        {"step": 5, "rollout/reward_mean": 0.75}
    ]
    assert run.phases(["name", "parent", "process"]).to_pylist()[::-1] == [
        {"step": 5, "name": "generate", "parent": None, "process": "collector"},
        {"step": 5, "name": "decode", "parent": "generate", "process": "collector"},
    ]
    rollouts = run.samples().to_pydict()
    assert rollouts["completion_text"] == ["w", "x", "y", "</pre>\\ud800"]
    assert rollouts["group_id"] == ["5.0", "5.0", "5.1", "5.1"]
    assert run.events()["kind"].to_pylist() == ["restart"]
    assert "rollout/samples" in [name for name, *_ in spy.texts]
    assert warned() == []


def test_only_some_text_is_sent_and_the_rest_is_marked(in_actor, tmp_path):
    batch = {"next": {"reward": list(range(100))}, "text": {"response": ["text"] * 100}}
    with PostTrainingLogger(run_dir=tmp_path, max_texts_per_step=8, shown_rollouts=0) as obs:
        in_actor(lambda handle: (handle.log_rollouts(batch), handle.flush()), obs.handle())
    rollouts = Run(tmp_path).samples().to_pylist()
    kept = [row["reward_total"] for row in rollouts if not row["text_left_out"]]
    assert (len(rollouts), len(kept), kept[0], kept[-1]) == (100, 8, 0, 99)


def test_records_arrive_while_the_logger_makes_no_call(in_actor, tmp_path):
    with PostTrainingLogger(run_dir=tmp_path) as obs:
        handle = obs.handle("trainer")
        for step in (1, 2, 3):  # A new copy of the handle each time.
            in_actor(lambda handle, step: handle.log_training_step(0.5, step), handle, step)
        wait_until(lambda: len(Run(tmp_path).metrics()) == 3)
        obs.log_metrics({"eval": 1})
    assert Run(tmp_path).metrics(["eval"]).to_pylist() == [{"step": 3, "eval": 1}]


def test_calls_return_while_the_mailbox_does_not_exist(in_actor):
    def work(handle):
        from torchrl_obs.logger.remote.handle import Handle

        lost = Handle("no such mailbox", "actor", handle._settings)
        return [lost.log_metrics({"n": n}) for n in range(3)]

    with PostTrainingLogger() as obs:
        assert in_actor(work, obs.handle()) == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_a_killed_actor_costs_a_warning_and_keeps_what_it_sent(
    cluster, tmp_path, warned, monkeypatch
):
    def work(handle):
        with handle.phase("generate"):
            pass
        handle.flush()

    actor = new_actor()
    with PostTrainingLogger(run_dir=tmp_path) as obs:
        ray.get(actor.run.remote(work, obs.handle("collector")))
        ray.kill(actor)
        monkeypatch.setattr(inbox, "SILENCE_S", 1.0)
        wait_until(warned)
        obs.log_training_step(1.0, 1)
    [warning] = warned()
    assert "collector" in warning
    assert "killed, or hangs" in warning
    run = Run(tmp_path)
    assert (run.status, run.phases()["name"].to_pylist()) == ("finished", ["generate"])


def test_an_actor_that_goes_out_of_scope_sends_everything_first(cluster, tmp_path, warned):
    def work(handle):
        for step in range(100):
            handle.log_event("tick", step)

    def has_said_farewell():
        return [w.status for w in Run(tmp_path).attempts()[0].writers[1:]] == ["finished"]

    with PostTrainingLogger(run_dir=tmp_path) as obs:
        ray.get(new_actor().run.remote(work, obs.handle()))
        wait_until(has_said_farewell)
    assert (Run(tmp_path).events()["step"].to_pylist(), warned()) == (list(range(100)), [])


def test_a_flush_at_each_end_brings_everything_and_a_process_keeps_its_lane(in_actor, tmp_path):
    with PostTrainingLogger(run_dir=tmp_path) as obs:
        for count in range(1, 4):
            in_actor(lambda handle: (handle.log_event("tick"), handle.close()), obs.handle())
            obs.flush()
            assert len(Run(tmp_path).events()) == count
    assert len(Run(tmp_path).attempts()[0].writers) == 2


@pytest.mark.parametrize("trouble", ["busy", "dead"])
def test_a_collector_or_buffer_in_trouble_costs_only_its_metrics(
    cluster, trouble, warned, monkeypatch
):
    actor = new_actor()
    ray.get(actor.run.remote(int))
    if trouble == "busy":
        monkeypatch.setattr(actor_reads, "READ_LIMIT_S", 0.1)
        actor.run.remote(time.sleep, 3600)
    else:
        ray.kill(actor)
        wait_until(lambda: _is_dead(actor))

    class Remote:
        policy_version = property(lambda _: ray.get(actor.run.remote(int)))

        def stats(self):
            return ray.get(actor.run.remote(dict))

    obs, remote = PostTrainingLogger(), Remote()
    for _ in range(3):
        metrics = obs.log_collection_step(
            ragged([Turn(0.5)]), replay_buffer=remote, collector=remote
        )
        assert metrics["batch/reward_mean"] == 0.5
        assert not any("staleness" in name or "buffer" in name for name in metrics)
    assert len(warned()) == 2
    assert all({"busy": "is busy or hangs", "dead": "ActorDied"}[trouble] in w for w in warned())
    ray.kill(actor)


def _is_dead(actor):
    try:
        ray.get(actor.run.remote(int))
    except ray.exceptions.ActorDiedError:
        return True
    return False


def test_remote_buffers_give_what_a_local_one_does(cluster, warned, monkeypatch):
    monkeypatch.setattr(actor_reads, "READ_LIMIT_S", 60.0)
    monkeypatch.setattr(actor_reads, "SCAN_LIMIT_S", 60.0)
    rows = ragged([Turn(n, length=n + 1, advantage=-n, version=n) for n in range(6)])
    local = ReplayBuffer(storage=LazyStackStorage(4))
    remote = RayReplayBuffer(
        replay_buffer_cls=TrackedReplayBuffer,
        storage=LazyStackStorage(4),
        keys={"reward": "advantage"},
        remote_config={"num_cpus": 0},
    )
    scans, scan = [], actor_reads.ActorReads.contents
    monkeypatch.setattr(actor_reads.ActorReads, "contents", lambda *a: scans.append(1) or scan(*a))

    def metrics(buffer, **keys):
        obs = PostTrainingLogger()
        obs.set_keys(**keys)
        return obs.log_collection_step(None, replay_buffer=buffer, policy_version=9)

    local.extend(rows)
    remote.extend(rows)
    keys = {"reward": "advantage", "history": "messages"}
    assert metrics(remote, **keys) == metrics(remote.client(), **keys) == metrics(local, **keys)
    assert (metrics(remote, **keys)["buffer/reward_mean"], scans) == (-3.5, [])
    assert metrics(remote, reward="group_id") == metrics(local, reward="group_id")
    assert (scans, warned()) == ([1], [])


def test_a_handle_needs_no_ray_in_the_loggers_process(tmp_path):
    with PostTrainingLogger(spy := Spy(), run_dir=tmp_path) as obs:
        handle = pickle.loads(pickle.dumps(obs.handle()))
        obs.log_training_step(1.0, 3)
        with handle.phase("generate"):
            handle.log_metrics({"a": 1})
        assert logged(spy)["a"] == (3, 1)
    assert Run(tmp_path).phases()["step"].to_pylist() == [3]


SHUT_DOWN_FIRST = f"""
import multiprocessing, sys, ray
from torchrl_obs import PostTrainingLogger

obs = PostTrainingLogger(run_dir=sys.argv[1])
handle = obs.handle()
child = multiprocessing.get_context("fork").Process(target=handle.log_metrics, args=[{{"b": 1}}])
child.start(), child.join()
ray.init(**{START})
ray.get(ray.remote(lambda handle: (handle.log_metrics({{"a": 1}}), handle.flush()))
        .remote(handle))
from torchrl_obs import Run
while not Run(sys.argv[1]).metric_names():
    pass
ray.shutdown()
obs.log_training_step(1.0, 1)
obs.close()
assert not ray.is_initialized()
"""


def test_ray_may_start_after_the_handle_and_stop_before_the_logger(tmp_path, monkeypatch):
    for name, value in ray_environment(tmp_path / "home").items():
        monkeypatch.setenv(name, value)
    arguments = [sys.executable, "-c", SHUT_DOWN_FIRST, tmp_path]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=300, check=True)
    [warning] = [line for line in result.stderr.splitlines() if "torchrl_obs:" in line]
    assert "not connected to Ray" in warning
    assert {"a", "training/loss"} <= set(Run(tmp_path).metric_names())


def test_the_docs_example_of_an_actor(cluster, tmp_path, warned):
    with PostTrainingLogger(run_dir=tmp_path) as obs:
        exec(blocks("docs/distributed.md", "python")[1], names := {"ray": ray, "obs": obs})
        ray.get(names["judge"].score.remote([]))
        wait_until(lambda: obs.flush() or "judge/timeouts" in Run(tmp_path).metric_names())
        ray.kill(names["judge"])
    assert Run(tmp_path).phases(["name", "process"]).to_pylist() == [
        {"step": 0, "name": "judge", "process": "judge"}
    ]
