import math
from contextlib import suppress

import numpy as np
import pytest

from torchrl_obs import Recorder, Run
from torchrl_obs.cli.views.cells import sparkline
from torchrl_obs.recording.layout import Guest
from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.recording.state import this_process
from torchrl_obs.run.trend import bucket_starts, trend


def test_json_has_the_numbers_of_the_run(cli, run_dir):
    run = cli("show", run_dir, "--json").json()
    assert (run["status"], run["algorithm"], run["step"]) == ("finished", "grpo", 38)
    assert run["config"] == {"optimizer": {"lr": 0.001}}
    assert run["signals"]["reward_mean"]["trend"] == [step / 7 for step in range(0, 40, 2)]
    score, norm = run["metrics"]["eval_score"], run["metrics"]["grad_norm"]
    assert (score["last"], score["last_step"], score["min"]) == (30, 30, "-Infinity")
    assert score["trend"][:6] == [0, None, None, None, None, 10]
    assert (norm["max"], norm["not_finite"], norm["first_not_finite_step"]) == (-1.5, 1, 6)
    assert run["rollouts"] == {"count": 80, "with_text": 40, "text_left_out": 40}
    assert [event["message"] for event in run["events"]] == [f"ckpt-{n}" for n in (0, 10, 20, 30)]


def test_text_has_signals_first_and_the_config_on_request(cli, run_dir):
    rows = cli("show", run_dir).rows()
    assert rows.index(["Signals"]) < rows.index(["Metrics"])
    assert ["grad_norm", "-1.5", "-1.5", "-1.5", "▁▁▁!" + "▁" * 16] in rows
    assert ["step", "38 of 76 (50%)"] in rows
    assert ["job", "https://jobs.example/7"] in rows
    assert ["optimizer.lr", "0.001"] not in rows
    assert ["optimizer.lr", "0.001"] in cli("show", run_dir, "--config").rows()


def test_a_replaced_attempt_is_named_with_the_command_that_opens_it(cli, run_dir):
    with suppress(MemoryError), Recorder(run_dir) as rec:
        rec.log_step(30, reward_mean=-1)
        raise MemoryError("no room")
    shown = cli("show", run_dir).out
    assert "error\tMemoryError: no room" in shown
    assert "Attempt 2 replaces attempt 1 from step 30 on." in shown
    assert f"torchrl-obs show {run_dir}@1" in shown
    first = cli("show", f"{run_dir}@1", "--json").json()
    assert (first["name"], first["status"], first["reward"]) == ("grpo@1", "finished", 38 / 7)


def test_an_attempt_that_only_continues_replaces_nothing(cli, run_dir):
    with Recorder(run_dir, start_step=38) as rec:
        rec.log_step(39, reward_mean=1)
    assert [a["replaced_by"] for a in cli("show", run_dir, "--json").json()["history"]] == [
        None
    ] * 2


def test_phases_nest_and_parallel_processes_are_not_added_up(cli, run_dir):
    with Recorder(run_dir, join=True) as rec, rec.phase("train", 0):
        pass
    spans = Run(run_dir).phases().to_pylist()
    seconds = [
        sum(s["duration_s"] for s in spans if (s["name"], s["writer"]) == ("train", writer))
        for writer in {span["writer"] for span in spans}
    ]
    train, forward = cli("show", run_dir, "--json").json()["phases"]
    assert (train["calls"], train["share"]) == (21, 1)
    assert train["total_s"] == pytest.approx(max(seconds))
    assert train["mean_s"] == pytest.approx(sum(seconds) / 21)
    assert forward["parent"] == "train"
    assert forward["share"] == pytest.approx(forward["total_s"] / train["total_s"])


def test_a_named_process_has_a_hundred_percent_of_its_own(cli, tmp_path):
    with Recorder(tmp_path) as rec:
        for guest in (Guest(0, "collector", this_process()), Guest(1, None, this_process())):
            with rec.for_guest(guest) as other, other.phase("generate", 1):
                pass
        with rec.phase("generate", 1):
            pass
    for options in ([], ["--step", 1]):
        phases = cli("show", tmp_path, "--json", *options).json()["phases"]
        shares = [(phase["process"], phase["calls"], phase["share"]) for phase in phases]
        assert shares == [(None, 2, 1), ("collector", 1, 1)]
        assert "Time by phase in collector" in cli("show", tmp_path, *options).out


def test_a_phase_inside_one_that_has_not_ended_is_shown(cli, tmp_path):
    with Recorder(tmp_path) as rec, rec.phase("run"):
        with rec.phase("generate", 1):
            pass
        (phase,) = cli("show", tmp_path, "--json").json()["phases"]
    assert (phase["name"], phase["share"]) == ("generate", 1)


def test_rollouts_logged_without_text_do_not_count_as_having_it(cli, tmp_path):
    with Recorder(tmp_path) as rec:
        rec.log_samples(1, [{"reward_total": 1}, {"completion_text": "a"}, {"prompt_text": "b"}])
    counts = cli("show", tmp_path, "--json").json()["rollouts"]
    assert counts == {"count": 3, "with_text": 2, "text_left_out": 0}


def test_a_run_with_no_records_is_shown(cli, tmp_path):
    Recorder(tmp_path).close()
    assert ["step", "none yet"] in cli("show", tmp_path).rows()
    assert "It has no steps" in cli("show", tmp_path, "--step", 0).refusal()


def test_damage_is_reported_by_every_command(cli, tmp_path):
    with Recorder(tmp_path) as rec:
        for step in range(3):
            rec.log_samples(step, [{"completion_text": f"text {step}"}])
    (segment,) = tmp_path.rglob("samples-*")
    segment.write_bytes(segment.read_bytes().replace(b"text 1", b"text X"))
    assert segment.name in cli("show", tmp_path).out.partition("Damage")[2]
    assert segment.name in cli("samples", tmp_path).out.partition("Damage")[2]
    exported = cli("export", tmp_path, "--table", "samples", "--json")
    assert [row["step"] for row in exported.json()] == [0, 2]
    assert segment.name in exported.err


def test_a_step_has_its_own_records(cli, run_dir):
    step = cli("show", run_dir, "--step", 10, "--json").json()
    assert step["signals"] == {"reward_mean": 10 / 7, "eval_reward": 10, "grad_norm": -1.5}
    assert step["metrics"]["eval_score"] == 10
    assert [(p["name"], p["calls"]) for p in step["phases"]] == [("train", 1), ("forward", 1)]
    assert [event["message"] for event in step["events"]] == ["ckpt-10"]
    assert [step["rollouts"][k]["reward_total"] for k in ("best", "worst")] == [10.75, 10]
    assert "Best rollout: step 10, reward 10.75," in cli("show", run_dir, "--step", 10).out


def test_equal_rewards_give_two_different_rollouts(cli, tmp_path):
    with Recorder(tmp_path) as rec:
        rec.log_samples(1, [{"completion_text": text, "reward_total": 0} for text in "ab"])
    rollouts = cli("show", tmp_path, "--step", 1, "--json").json()["rollouts"]
    assert [rollouts[k]["completion_text"] for k in ("best", "worst")] == ["a", "b"]


@pytest.mark.parametrize(("step", "nearest"), [(11, "10, 12"), (10**30, "38")])
def test_a_step_with_nothing_names_the_nearest(cli, run_dir, step, nearest):
    assert f"Nearest steps: {nearest}." in cli("show", run_dir, "--step", step).refusal()


@pytest.mark.parametrize("length", [30, 50, 100_000])
@pytest.mark.parametrize("place", [0, 0.37, 1])
@pytest.mark.parametrize(("value", "bar"), [(9, "█"), (-9, "▁"), (math.nan, "!"), (math.inf, "!")])
def test_one_odd_value_shows_in_a_sparkline(length, place, value, bar):
    steps = np.arange(length)
    values = np.random.default_rng(0).random(length) + steps / length
    values[step := int(place * (length - 1))] = value
    starts = bucket_starts(steps, 24)
    points = trend(Series(steps, values), starts)
    line = sparkline(points, np.nanmin(values), np.nanmax(values)).text
    assert line.count(bar) == 1
    assert line.index(bar) == np.searchsorted(starts, step, "right") - 1


def test_noise_is_averaged_in_a_trend():
    steps = np.arange(10_000)
    noisy = Series(steps, np.random.default_rng(0).normal(size=len(steps)) + steps / 1000)
    assert trend(noisy, bucket_starts(steps, 10)) == pytest.approx(np.arange(10) + 0.5, abs=0.1)
