import itertools
import math

import numpy as np
import pytest

from torchrl_obs import Recorder, Run
from torchrl_obs.doctor.diff import diff
from torchrl_obs.doctor.synth import synthesize
from torchrl_obs.recording import journal

STEPS = np.arange(1, 601)


def record(path, steps=STEPS, config=None, **curves):
    with Recorder(path, trainer_config=config) as rec:
        for step in steps:
            rec.log_step(int(step), **{name: curve[step - 1] for name, curve in curves.items()})
    return Run(path)


def reward(seed):
    return STEPS / 600 + np.random.default_rng(seed).normal(0, 0.05, len(STEPS))


def partings(a, b):
    signals = diff(a, b)["signals"]
    return {s["signal"]: s["parts_at_step"] for s in signals if s["parts_at_step"] is not None}


@pytest.mark.parametrize("n_steps", [60, 500, 3000])
def test_seeds_of_a_healthy_set_up_do_not_part(tmp_path, n_steps):
    for seed in range(4):
        synthesize(tmp_path / str(seed), None, n_steps, seed)
    for a, b in itertools.combinations(map(Run, tmp_path.iterdir()), 2):
        assert partings(a, b) == {}


def test_the_cause_parts_first(tmp_path):
    synthesize(tmp_path / "a")
    onset = synthesize(tmp_path / "b", "train_inference_mismatch", seed=1)
    found = partings(Run(tmp_path / "a"), Run(tmp_path / "b"))
    assert next(iter(found)) == "mismatch_kl"
    assert onset <= found["mismatch_kl"] < onset + 20 < found["reward_mean"]
    assert list(found.values()) == sorted(found.values())
    assert "entropy" not in found


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0), (-50, 1000)])
def test_a_shift_is_found_at_any_scale(tmp_path, scale, offset):
    a = record(tmp_path / "a", reward_mean=reward(0) * scale + offset)
    b = record(tmp_path / "b", reward_mean=(reward(1) - 0.3 * (STEPS >= 350)) * scale + offset)
    [signal] = diff(a, b)["signals"]
    assert (signal["parts_at_step"], signal["rejoins_at_step"]) == (350, None)
    assert (signal["b"] - signal["a"]) / scale == pytest.approx(-0.3, abs=0.05)


def test_a_seed_that_takes_off_a_little_later_does_not_part(tmp_path):
    early, late = (np.tanh((STEPS - middle) / 60) for middle in (250, 280))
    a = record(tmp_path / "a", reward_mean=early + reward(0) / 10)
    assert partings(a, record(tmp_path / "b", reward_mean=late + reward(1) / 10)) == {}


def test_a_gap_that_has_all_but_closed_is_shown_where_it_was_wide(tmp_path):
    a = record(tmp_path / "a", reward_mean=reward(0))
    gap = np.select([STEPS < 200, STEPS < 400], [0, 0.5], 0.08)
    [signal] = diff(a, record(tmp_path / "b", reward_mean=reward(1) - gap))["signals"]
    assert (signal["parts_at_step"], signal["rejoins_at_step"]) == (200, 400)
    assert signal["a"] - signal["b"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("weight", [1, 100])
def test_a_part_of_the_reward_must_differ_by_enough_to_matter(tmp_path, weight):
    def partings_at(name, level):
        curves = {"reward_mean": weight * reward(0), "reward/stop": np.full(600, level)}
        return partings(usual, record(tmp_path / name, **curves))

    usual = record(
        tmp_path / "usual", reward_mean=weight * reward(1), **{"reward/stop": np.full(600, 0.24)}
    )
    assert (partings_at("near", 0.21), partings_at("far", 0.02)) == ({}, {"reward/stop": 1})


def test_a_gap_that_closes_and_one_that_is_only_a_spike(tmp_path):
    a = record(tmp_path / "a", reward_mean=reward(0), grad_norm=1 + reward(2))
    dip, spike = (STEPS >= 200) & (STEPS < 300), np.isin(STEPS, [100, 101, 400, 600])
    b = record(tmp_path / "b", reward_mean=reward(1) - dip, grad_norm=1 + reward(3) + 1e6 * spike)
    spans = [(s["parts_at_step"], s["rejoins_at_step"]) for s in diff(a, b)["signals"]]
    assert spans == [(200, 300), (None, None)]


def test_runs_that_part_again_for_good_have_not_rejoined(tmp_path):
    a = record(tmp_path / "a", reward_mean=reward(0))
    dip = (STEPS >= 100) & (STEPS < 200)
    b = record(tmp_path / "b", reward_mean=np.where(STEPS < 400, reward(1) - dip, 0))
    [signal] = diff(a, b)["signals"]
    assert (signal["parts_at_step"], signal["rejoins_at_step"], signal["b"]) == (100, None, 0)


@pytest.mark.parametrize("name", ["grad_norm", "reward_mean"])
@pytest.mark.parametrize("first", [1, 590])
def test_nan_parts_from_numbers(tmp_path, name, first):
    a = record(tmp_path / "a", **{name: 1 + reward(0)})
    b = record(tmp_path / "b", **{name: np.where(first > STEPS, 1 + reward(1), np.nan)})
    assert partings(a, b) == {name: first}
    assert partings(b, b) == {}


def test_constants(tmp_path):
    same = np.ones(600)
    a = record(tmp_path / "a", lr=1e-6 * same, reward_mean=0.1 * same, kl=0 * same)
    b = record(tmp_path / "b", lr=3e-6 * same, reward_mean=np.float32(0.1) * same, kl=1e-9 * same)
    assert partings(a, b) == {"lr": 1}


def test_a_recording_against_a_shorter_log_with_other_names_and_intervals(tmp_path):
    entropy = 2 - reward(2)
    a = record(tmp_path / "a", STEPS[::2], reward_mean=reward(0), entropy=entropy, kl=entropy)
    theirs = reward(1) - 0.5 * (STEPS >= 300)
    rows = [f"{n},{theirs[n - 1]},{entropy[n - 1]}" for n in range(10, 500, 10)]
    (tmp_path / "b.csv").write_text("\n".join(["step,critic/score/mean,actor/entropy", *rows, ""]))
    b = Run(tmp_path / "b.csv")
    assert partings(a, b) == partings(b, a) == {"reward_mean": 300}
    result = diff(a, b)
    assert result["not_compared"] == [{"signal": "kl", "reason": "Only A logs it."}]
    assert (result["config"], result["prompts"]) == (None, None)


def test_a_hole_in_one_log_is_not_filled_in(tmp_path):
    hill = np.sin(STEPS / 200)
    a = record(tmp_path / "a", STEPS[(STEPS < 150) | (STEPS > 450)], reward_mean=hill)
    assert partings(a, record(tmp_path / "b", STEPS[::10], reward_mean=hill)) == {}


@pytest.mark.parametrize(
    ("steps", "name", "reason"),
    [
        (STEPS[400:], "kl", "different steps"),
        (STEPS[:3], "kl", "It takes 6 values"),
        (STEPS, "objective/kl", "per sequence"),
    ],
)
def test_what_cannot_be_compared_does_not_pass_for_alike(tmp_path, steps, name, reason):
    a = record(tmp_path / "a", STEPS[:300], kl=reward(0))
    result = diff(a, record(tmp_path / "b", steps, **{name: reward(0)}))
    assert result["signals"] == []
    assert reason in result["not_compared"][0]["reason"]


def test_attempts_of_one_run(tmp_path):
    record(tmp_path, config={"lr": 1, "x": math.nan, "gone": None}, reward_mean=reward(0))
    record(tmp_path, config={"lr": 2, "x": math.nan}, reward_mean=reward(1) + (STEPS >= 100))
    result = diff(Run(f"{tmp_path}@1"), Run(f"{tmp_path}@2"))
    assert result["config"] == [{"key": "lr", "a": 1, "b": 2}, {"key": "gone", "a": None}]
    assert result["signals"][0]["parts_at_step"] == 100


@pytest.mark.parametrize("segment_bytes", [200, 1 << 20])
def test_prompts(tmp_path, monkeypatch, segment_bytes):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", segment_bytes)

    def rollouts(name, steps, texts, rewards):
        with Recorder(tmp_path / name, max_texts_per_step=texts) as rec:
            for step in range(steps):
                samples = [{"prompt_text": p, "reward_total": r} for p, r in rewards(step)]
                rec.log_samples(step, [*samples, {"reward_total": len(name)}])
        return Run(tmp_path / name)

    a = rollouts("a", 70, 0, lambda _: [("up", 0), ("down", 1), ("same", 1), ("only", 9)])
    b = rollouts(
        "long",
        80,
        None,
        lambda step: [("up", step % 2), ("up", math.nan), ("down", 0), ("same", step < 70)],
    )
    listed = [(p["prompt_text"], p["a"], p["b"], p["rollouts_b"]) for p in diff(a, b)["prompts"]]
    assert listed == [("down", 1, 0, 70), ("up", 0, 0.5, 70)]
    assert len(diff(a, b, prompts=1)["prompts"]) == 1
