"""What takes a recording: rollouts, checkpoints, phases and the clock."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from doctor.curves import ONSET, exactly, path, record, run, turn

from torchrl_obs import HaltPolicy, Recorder, diagnose
from torchrl_obs.doctor.diagnosis import examine, replay
from torchrl_obs.doctor.registry import signatures


def by_name(run_dir):
    return {finding.signature: finding for finding in diagnose(run_dir)}


def words(rng, count):
    return " ".join(f"w{n}" for n in rng.integers(1000, size=count))


@pytest.fixture
def clock(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


def test_a_finding_has_its_checkpoint_rollouts_and_phrases(tmp_path):
    rng = np.random.default_rng(0)

    def each_step(rec, step):
        texts = [words(rng, 20) for _ in range(4)]
        if step > ONSET:
            texts[1:] = [text + " let me check again" * 30 for text in texts[1:]]
        rec.log_samples(step, [{"completion_text": text, "reward_total": 0.0} for text in texts])
        if step % 90 == 0:
            rec.log_event("checkpoint", step, f"ckpt-{step}")

    report = examine(record(tmp_path, run(), each_step))
    (finding,) = json.loads(json.dumps(report.to_dict()))["findings"]
    assert finding["signature"] == "repetition_spiral"
    assert ONSET < finding["onset_step"] < ONSET + 10
    assert finding["checkpoint"] == {"step": 180, "message": "ckpt-180"}
    assert ["again let me" in r["completion_text"] for r in finding["rollouts"]] == [True] * 3
    (phrase,) = finding["phrases"]
    assert set(phrase["phrase"].split()) == {"let", "me", "check", "again"}
    assert (phrase["before"], phrase["after"]) == pytest.approx((0, 0.75), abs=0.1)


def test_symptoms_share_the_checkpoint_from_before_the_first(tmp_path):
    series = run(kl=turn(0.02, 50), truncated_frac=turn(0, 0.9, 100))
    record(tmp_path, series, lambda rec, step: step % 30 or rec.log_event("checkpoint", step))
    found = by_name(tmp_path)
    assert found["truncation"].symptom_of == "kl_blowup"
    assert found["truncation"].checkpoint["step"] == 180


@pytest.mark.parametrize("pays", [True, False])
def test_rollouts_show_whether_the_reward_pays_for_length(tmp_path, pays):
    rng = np.random.default_rng(0)

    def each_step(rec, step):
        lengths = rng.integers(100, 1000, 4)
        rewards = lengths / 1000 if pays else rng.random(4)
        rollouts = zip(lengths, rewards, strict=True)
        rec.log_samples(step, [{"completion_len": n, "reward_total": r} for n, r in rollouts])

    series = run(response_length=turn(300, 900, 100), reward_mean=turn(0.3, 0.9, 100))
    assert ("reward_hack_length" in by_name(record(tmp_path, series, each_step))) == pays


@pytest.mark.parametrize(
    ("metric", "every", "seconds", "expected"),
    [
        ("weight_sync/latency_s", 1, 15, {"phase_imbalance"}),
        ("weight_sync/latency_s", 10, 15, set()),
        ("time/offload_s", 1, 15, {"phase_imbalance"}),
        ("time/wait_for_rollouts_s", 1, 30, {"buffer_starvation"}),
        ("time/wait_for_rollouts_s", 1, 1, set()),
    ],
)
def test_a_phase_is_set_against_the_time_since_its_last_turn(
    tmp_path, clock, metric, every, seconds, expected
):
    with Recorder(tmp_path) as rec:
        for step in range(120):
            extra = {} if step % every else {metric: seconds}
            clock[0] += 10 + sum(extra.values())
            rec.log_step(step, loss=0.1, **extra)
    assert by_name(tmp_path).keys() == expected


@pytest.mark.parametrize("slow_ranks", [[2], [0, 1, 2]])
def test_a_rank_that_is_slower_than_the_others_is_named(tmp_path, monkeypatch, slow_ranks):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    recorders = [Recorder(tmp_path, rank=rank) for rank in range(3)]
    for step in range(60):
        for rank, rec in enumerate(recorders):
            with rec.phase("train", step):
                now[0] += 2 if rank in slow_ranks and step >= 30 else 1
    for rec in recorders:
        rec.close()
    found = [(f.signature, f.onset_step, f.evidence["process"]) for f in diagnose(tmp_path)]
    assert found == ([("straggler_rank", 30, "rank 2")] if slow_ranks == [2] else [])


@pytest.mark.parametrize(
    ("pause", "silence", "severity"),
    [(0, 100, None), (0, 600, "warning"), (0, 4000, "critical"), (1200, 1500, None)],
)
def test_silence_is_a_stall_once_it_outlasts_the_usual_pauses(
    tmp_path, clock, pause, silence, severity
):
    with Recorder(tmp_path) as rec:
        for step in range(50):
            clock[0] += 10 + (0 if step % 10 else pause)
            rec.log_step(step, loss=0.1)
        clock[0] += silence
        assert [f.severity for f in diagnose(tmp_path)] == ([severity] if severity else [])
    assert diagnose(tmp_path) == []


def test_an_empty_run_passes_no_check(tmp_path):
    Recorder(tmp_path).close()
    report = examine(tmp_path)
    assert (report.findings, report.passed, len(report.not_checked)) == ([], [], 24)
    assert not [check for check in report.not_checked if "failed" in check.reason]


def test_the_doctor_needs_no_torch():
    code = "import sys; from torchrl_obs import HaltPolicy, diagnose; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_docs_give_every_signature_with_its_thresholds():
    page = (Path(__file__).parents[2] / "docs" / "signatures.md").read_text()
    entries = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", page, re.M | re.S))
    assert entries.keys() == signatures().keys()
    for name, entry in entries.items():
        stated = {key: float(value) for key, value in re.findall(r"`(\w+) = (\S+?)`", entry)}
        assert stated == signatures()[name].thresholds, name


@pytest.mark.parametrize("grouped_by", ["group_id", "prompt_id", "prompt_text"])
def test_a_run_with_only_rollouts_is_judged_by_them(tmp_path, grouped_by):
    with Recorder(tmp_path) as recorder:
        for step in range(1, 121):
            rewards = [n < step // 10 + 1 and step < 70 for n in range(8)]
            rows = [
                {"reward_total": float(r), grouped_by: "ab"[n % 2]} for n, r in enumerate(rewards)
            ]
            recorder.log_samples(step, rows)
    onsets = {finding.signature: finding.onset_step for finding in diagnose(tmp_path)}
    assert (onsets["reward_collapse"], onsets["degenerate_groups"]) == (70, 70)
    assert 70 < replay(tmp_path).halt_step < 120


def test_a_replay_says_why_a_critical_finding_did_not_halt(tmp_path):
    def each_step(rec, step):
        rec.log_samples(step, [{"completion_text": "so on and " * 30 if step > ONSET else "a"}])

    falls = run(reward_mean=path(1, 0.2, 100, 0.6, ONSET + 10, 0.6, ONSET + 30, 0.3))
    report = replay(record(tmp_path / "loops", falls, each_step))
    assert "single rollouts" in report.not_halted["repetition_spiral"]
    runaway = record(tmp_path / "runaway", run(kl=turn(0.02, 200)))
    assert replay(runaway).not_halted == {}
    for policy, reason in [
        (HaltPolicy(patience=500), "for 500 steps"),
        (HaltPolicy(min_confidence=1), "takes 100%"),
        (HaltPolicy(signatures=["truncation"]), "not among"),
    ]:
        assert reason in replay(runaway, policy).to_dict()["not_halted"]["kl_blowup"]


@pytest.mark.parametrize(("best", "severity"), [(1.0, "warning"), (0.3, "info")])
def test_rollouts_tell_a_plateau_from_a_solved_task(tmp_path, best, severity):
    def each_step(rec, step):
        rewards = [0, 0, 0, best] if step < 100 else [0.3] * 4
        rec.log_samples(step, [{"reward_total": reward} for reward in rewards])

    stuck = run(zero_variance_group_frac=path(1, 0.2, 100, 0.98), reward_std=None)
    record(tmp_path, stuck | {"reward_mean": exactly(path(1, 0.1, 100, 0.3))}, each_step)
    assert by_name(tmp_path)["degenerate_groups"].severity == severity


@pytest.mark.parametrize(
    ("steps", "rounds", "rewards", "severity"),
    [
        (0, 60, [0.5] * 4, "critical"),
        (30, 60, [0] * 4, "critical"),
        (30, 25, [0] * 4, "warning"),
        (30, 60, [1, 1, 1, 0], "warning"),
        (30, 5, [0] * 4, None),
        (30, 60, [1, 0, 0, 0], None),
    ],
)
def test_a_run_that_samples_and_takes_no_step(tmp_path, steps, rounds, rewards, severity):
    learning = [(step, [step / 40, 0, 0, 0]) for step in range(steps)]
    with Recorder(tmp_path) as rec:
        for group, (step, batch) in enumerate(learning + [(steps, rewards)] * rounds):
            rec.log_samples(step, [{"reward_total": r, "group_id": group} for r in batch])
            rec.log_step(step, reward_mean=np.mean(batch), **{"rollout/num_rollouts": 4})
    found = [(f.severity, f.onset_step) for f in diagnose(tmp_path) if f.signature == "no_learning"]
    assert found == ([(severity, steps)] if severity else [])


def test_the_time_before_a_resume_is_no_stall(tmp_path, monkeypatch):
    yesterday = time.time() - 86_400
    with Recorder(tmp_path) as rec, monkeypatch.context() as patch:
        for step in range(50):
            patch.setattr(time, "time", lambda step=step: yesterday + step)
            rec.log_step(step, reward_mean=step)
    with Recorder(tmp_path, start_step=49):
        assert diagnose(tmp_path) == []
