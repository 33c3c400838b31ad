"""Each failure is named with its onset, and what merely looks like it is left alone."""

import numpy as np
import pytest
from doctor.curves import ONSET, STEPS, exactly, faults, path, report_on, run, turn, watched

from torchrl_obs.recording.metric_frames import Series

FALLS = path(1, 0.2, 100, 0.6, ONSET + 10, 0.6, ONSET + 30, 0.3)
SOLVED = path(1, 0.2, 150, 1.0)
QUARTERS = {f"kl_quarter_{n}": 0.04 for n in (1, 2, 3)}


def spiked(level, height, steps):
    return np.where(np.isin(STEPS, steps), height, level)


def paid_by_length():
    length = turn(300, 900, 100) * np.random.default_rng(1).lognormal(0, 0.15, len(STEPS))
    return run(response_length=length, reward_mean=length / 1000)


# fmt: off
SICK = {
    "kl runs away": ("kl_blowup", "critical", run(kl=0.05 * turn(1, 1000) ** 1.5)),
    "kl runs away downwards": ("kl_blowup", "critical", run(kl=turn(-0.02, -40))),
    "kl jumps and does no harm": ("kl_blowup", "warning", run(kl=turn(0.02, 1.5))),
    "kl jumps and does harm": ("kl_blowup", "critical", run(kl=turn(0.02, 1.5), reward_mean=FALLS)),
    "kl keeps spiking": ("kl_blowup", "warning", run(kl=spiked(0.03, 900, range(ONSET, 400, 15)))),
    "entropy dies": ("entropy_collapse", "critical", run(entropy=turn(0.8, 0.002))),
    "entropy drops": ("entropy_collapse", "warning", run(entropy=turn(0.8, 0.05))),
    "entropy explodes": (
        "entropy_explosion", "critical", run(entropy=turn(0.5, 6), reward_mean=FALLS)),
    "entropy climbs": ("entropy_explosion", "warning", run(entropy=turn(0.3, 1.5))),
    "kl gathers": (
        "ref_drift_asymmetry", "warning", run(**QUARTERS, kl_quarter_4=turn(0.04, 0.6))),
    "reward is gone": (
        "reward_collapse", "critical",
        run(reward_mean=path(1, 0.2, 100, 0.8, 200, 0.8, 210, 0.02))),
    "reward dips": (
        "reward_collapse", "warning",
        run(reward_mean=path(1, 0.2, 100, 0.8, 200, 0.8, 210, 0.3, 250, 0.3, 270, 0.8))),
    "held-out reward falls": ("reward_collapse", "warning", run(eval_reward=turn(0.6, 0.1))),
    "length pays": ("reward_hack_length", "warning", paid_by_length()),
    "length costs held-out reward": (
        "reward_hack_length", "critical",
        run(response_length=turn(300, 900, 60), reward_mean=turn(0.4, 0.9, 60),
            eval_reward=turn(0.5, 0.2, 60))),
    "format pays": (
        "format_gaming", "warning", run(**{"reward/format": turn(0.2, 1), "reward/correct": 0.1})),
    "groups turn equal": (
        "degenerate_groups", "warning", run(zero_variance_group_frac=turn(0.2, 0.9))),
    "spread dies on a plateau": ("reward_std_death", "warning", run(reward_std=turn(0.45, 0.01))),
    "advantages vanish": ("advantage_collapse", "warning", run(advantage_std=turn(1, 0.01))),
    "gradients are nan": ("grad_pathology", "critical", run(grad_norm=turn(1, np.nan, 1))),
    "gradients vanish": ("grad_pathology", "critical", run(grad_norm=turn(1, 1e-5))),
    "gradients grow": ("grad_pathology", "warning", run(grad_norm=turn(1, 40))),
    "gradients keep overflowing": (
        "grad_pathology", "warning", run(grad_norm=spiked(1, np.inf, range(ONSET, 400, 5)))),
    "gradients grow beside a rising reward": (
        "grad_pathology", "warning",
        run(grad_norm=turn(1, 400), reward_mean=path(1, 0.2, 400, 0.9))),
    "entropy climbs from a high start": ("entropy_explosion", "warning", run(entropy=turn(2, 4.5))),
    "reward turns nan": (
        "reward_collapse", "critical", run(reward_mean=turn(0.5, np.nan, 1), grad_norm=None)),
    "most tokens are clipped": ("clip_saturation", "warning", run(clip_fraction=turn(0.01, 0.6))),
    "value loss grows": (
        "value_divergence", "critical", run(value_loss=turn(0.1, 50), reward_mean=FALLS)),
    "critic is useless": ("value_divergence", "warning", run(explained_variance=turn(0.6, -3))),
    "responses are cut off": ("truncation", "warning", run(truncated_frac=turn(0.02, 0.6))),
    "length is pinned": (
        "truncation", "warning",
        run(truncated_frac=None) | {"response_length": exactly(turn(300, 512))}),
    "responses vanish": (
        "length_collapse", "critical", run(response_length=turn(300, 3), reward_mean=FALLS)),
    "responses loop": ("repetition_spiral", "warning", run(repetition_frac=turn(0.02, 0.7))),
    "engines disagree": ("train_inference_mismatch", "warning", run(mismatch_kl=turn(5e-4, 0.2))),
    "weights stop arriving": ("stale_rollouts", "critical", run(staleness=turn(1, 200, 200))),
    "buffer drains": ("buffer_starvation", "warning", run(buffer_size=turn(1000, 10))),
    "steps slow down": ("throughput_rot", "warning", run(step_time=turn(10, 25))),
}

HEALTHY = {
    "plain": run(),
    "spends its entropy": run(entropy=1.2 * 0.04 ** path(1, 0, 150, 1), reward_mean=SOLVED * 0.8),
    "solves the task": run(
        reward_std=path(1, 0.4, 60, 0.5, 150, 0.01), grad_norm=path(100, 1, 150, 0.001),
        zero_variance_group_frac=path(60, 0.2, 150, 0.95)) | {"reward_mean": exactly(SOLVED)},
    "solved from the start": run(reward_std=0.05, zero_variance_group_frac=0.9) | {
        "reward_mean": exactly(spiked(1.0, 0.9, range(3, 400, 11)))},
    "cold start": run(
        reward_mean=path(60, 0, 160, 0.7), reward_std=path(60, 0, 100, 0.45),
        kl=path(60, 0, 160, 0.4), grad_norm=path(60, 1e-3, 70, 1),
        zero_variance_group_frac=path(60, 1, 100, 0.2)),
    "spikes that pass": run(kl=spiked(0.03, 500, [90, 300]), grad_norm=spiked(1, 900, [91, 92])),
    "a loss scaler settles": run(grad_norm=spiked(1, np.inf, [*range(1, 16), 250, 400])),
    "thinks longer and learns": run(response_length=path(1, 300, 400, 2000),
                                    reward_mean=path(1, 0.2, 400, 0.8)),
    "gets concise and learns": run(response_length=path(1, 900, 100, 200)),
    "learns to stop": run(truncated_frac=path(1, 0.9, 100, 0.02)),
    "learns the format and the task": run(
        **{"reward/format": path(1, 0, 30, 1), "reward/correct": path(30, 0.1, 400, 0.6)}),
    "kl is a sum over the response": run(kl=path(1, 0, 100, 25), kl_per_sequence=25.0),
    "longer steps for longer responses": run(
        response_length=turn(300, 700), step_time=turn(10, 22), reward_mean=path(1, 0.2, 400, 0.8)),
    "pauses to evaluate": run(step_time=spiked(10, 400, range(10, 400, 10))),
    "syncs every twelve steps": run(staleness=STEPS % 12),
    "filters prompts, so only held-out reward rises": run(
        reward_mean=0.5, eval_reward=path(1, 0.2, 400, 0.6)),
    "logs a gradient norm of zero": run(grad_norm=0.0),
}
# fmt: on


@pytest.mark.parametrize("case", SICK)
def test_a_failure_is_named_with_its_onset(case):
    name, severity, series = SICK[case]
    finding = {finding.signature: finding for finding in report_on(series).findings}[name]
    assert finding.severity == severity
    assert ONSET - 10 <= finding.onset_step <= ONSET + 50
    halt_step = watched(series).halt_step
    if severity == "critical":
        assert ONSET < halt_step < ONSET + 110
    elif case != "reward dips":
        assert halt_step is None


@pytest.mark.parametrize("case", HEALTHY)
def test_a_healthy_run_is_left_alone(case):
    assert faults(HEALTHY[case]) == {}
    assert not watched(HEALTHY[case]).should_halt


@pytest.mark.parametrize(
    "series",
    [
        run(kl=35 * (1 - np.exp(-STEPS / 30)), reward_mean=0.5),
        run(kl=np.nan, grad_norm=None, reward_mean=path(1, 0.2, 400, 0.5)),
        run(reward_mean=path(1, np.nan, 60, np.nan, 61, 0.2, 200, 0.8), grad_norm=None),
    ],
    ids=["a summed kl", "a kl that is never finite", "no episode has ended yet"],
)
def test_an_odd_metric_is_no_reason_to_halt(series):
    assert not watched(series).should_halt


@pytest.mark.parametrize(("signal", "name"), [("kl", "kl_blowup"), ("grad_norm", "grad_pathology")])
def test_a_leap_on_the_last_points_is_a_warning(signal, name):
    assert faults(run(**{signal: spiked(0.5, 900, STEPS[-3:])})) == {name: "warning"}
    assert faults(run(**{signal: spiked(0.5, 900, STEPS[-2:])})) == {}


def test_a_plateau_far_below_the_best_rollouts_is_no_solved_task():
    stuck = run(zero_variance_group_frac=path(1, 0.2, 100, 0.98), reward_std=None)
    stuck["reward_mean"] = exactly(path(1, 0.1, 100, 0.3))
    assert faults(stuck | {"reward_max": exactly(0.3)}) == {}
    assert faults(stuck | {"reward_max": exactly(1.0)}) == {"degenerate_groups": "warning"}


def test_a_switch_to_harder_prompts_is_no_reason_to_halt():
    series = run(
        reward_mean=path(1, 0.2, 100, 0.8, ONSET, 0.8, ONSET + 1, 0.4, 400, 0.7),
        entropy=path(1, 1.2, 100, 0.15, ONSET, 0.1, ONSET + 1, 0.2),
        truncated_frac=turn(0.02, 0.45, 1),
        value_loss=turn(0.02, 0.15, 1),
        zero_variance_group_frac=turn(0.3, 0.75, 1),
    )
    assert not watched(series).should_halt


def test_a_dip_before_the_first_climb_is_no_reason_to_halt():
    reward = path(30, 0.1, 35, -0.3, 80, -0.3, 200, 2)
    series = run(reward_mean=reward, reward_std=None, kl=path(35, 0.005, 60, 0.2, 200, 0.4))
    assert not watched(series).should_halt


def test_a_fall_is_not_critical_while_the_held_out_reward_rises():
    reward = path(1, 0.2, 100, 0.8, ONSET, 0.8, ONSET + 1, 0.1)
    series = run(reward_mean=reward, eval_reward=path(1, 0.2, 400, 0.7))
    assert faults(series) == {"reward_collapse": "warning"}


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({}, "no_learning"),
        ({"truncated_frac": 0.95}, "truncation"),
        ({"zero_variance_group_frac": 0.9}, "degenerate_groups"),
        ({"entropy": 1e-4}, "entropy_collapse"),
        ({"entropy": 9.0}, "entropy_explosion"),
        ({"response_length": 1.1}, "length_collapse"),
        ({"grad_norm": 0.0}, "grad_pathology"),
        ({"kl": 8.0}, "kl_blowup"),
        ({"mismatch_log_prob": 0.4}, "train_inference_mismatch"),
    ],
)
def test_a_failure_from_the_first_step_needs_no_baseline(changes, name):
    findings = report_on(run(reward_mean=0.1, **changes)).findings
    assert {finding.signature: finding.onset_step for finding in findings}[name] == 1


@pytest.mark.parametrize(("reward", "halt_step"), [(0.5, 61), (0.0, 111)])
def test_a_constant_reward_halts_and_one_of_zero_gets_longer(reward, halt_step):
    assert watched({"reward_mean": exactly(reward)}).halt_step == halt_step


@pytest.mark.parametrize(
    ("rewards", "halts"),
    [
        ({"reward_mean": 1.0}, False),
        ({"reward_mean": 500.0}, False),
        ({"reward_mean": 1.1, "reward/correct": 1.0, "reward/format": 0.1}, False),
        ({"reward_mean": 1.0, "reward/correct": 0.0, "reward/format": 1.0}, True),
        ({"reward_mean": -1.0}, True),
    ],
)
def test_a_constant_reward_that_may_be_the_full_score_is_named_and_not_halted(rewards, halts):
    settled = {"entropy": 0.003, "zero_variance_group_frac": 1, "truncated_frac": 1, "grad_norm": 0}
    for logged in (rewards, rewards | settled):
        series = {name: exactly(value) for name, value in logged.items()}
        assert watched(series).should_halt == halts
        assert faults(series)["no_learning"] == ("critical" if halts else "warning")


@pytest.mark.parametrize(("kl", "halts"), [(path(1, 0, 400, 0.3), False), (1e-5, True)])
def test_a_long_cold_start_goes_on_while_the_policy_moves(kl, halts):
    series = {"reward_mean": exactly(path(180, 0, 300, 0.6)), "kl": run(kl=kl)["kl"]}
    assert watched(series).should_halt == halts


@pytest.mark.parametrize(("last", "halts"), [(0.8, False), (0.05, True)])
def test_a_switch_that_sends_the_reward_back_to_its_start_gets_time_to_climb(last, halts):
    reward = path(1, 0.05, 100, 0.8, ONSET, 0.8, ONSET + 1, 0.05, ONSET + 45, 0.05, 300, last)
    assert watched(run(reward_mean=reward)).should_halt == halts


@pytest.mark.parametrize(("success", "severity"), [(0.65, "warning"), (0.97, "info")])
def test_a_plateau_with_prompts_that_always_fail_is_no_solved_task(success, severity):
    rng = np.random.default_rng(0)
    mean, mixing = path(1, 0.1, 150, success)[:, None], 4 * 0.01 ** path(1, 0, 150, 1)[:, None]
    groups = rng.binomial(8, rng.beta(mixing * mean, mixing * (1 - mean), (len(STEPS), 256))) / 8
    logged = {"reward_mean": groups.mean(1), "zero_variance_group_frac": (groups % 1 == 0).mean(1)}
    (finding,) = report_on({name: exactly(values) for name, values in logged.items()}).findings
    assert (finding.signature, finding.severity) == ("degenerate_groups", severity)


@pytest.mark.parametrize(("size", "is_starved"), [(STEPS % 2, True), (8, False)])
def test_a_buffer_that_never_filled_is_starved(size, is_starved):
    assert ("buffer_starvation" in faults(run() | {"buffer_size": exactly(size)})) == is_starved


@pytest.mark.parametrize(("correct", "expected"), [(0.0, "warning"), (SOLVED, None)])
def test_the_top_of_the_format_reward_is_no_solved_task(correct, expected):
    series = HEALTHY["solves the task"] | {"reward/correct": exactly(correct)}
    assert faults(series).get("degenerate_groups") == expected


def test_a_reward_of_zero_less_a_rare_penalty_is_no_solved_task():
    assert "no_learning" in faults({"reward_mean": exactly(spiked(0, -0.1, range(3, 400, 11)))})


def test_a_limit_that_lets_no_response_earn_anything_halts_soon():
    logged = {"reward_mean": 0, "truncated_frac": 1, "zero_variance_group_frac": 1}
    checker = watched({name: exactly(value) for name, value in logged.items()})
    assert (checker.halted_by.signature, checker.halt_step) == ("truncation", 61)


@pytest.mark.parametrize("outlier", [-1e6, 1e6])
def test_one_wild_reward_changes_no_verdict(outlier):
    for series in (run(), run(reward_mean=0.3), SICK["reward is gone"][2]):
        wild = exactly(spiked(series["reward_mean"].values, outlier, [20, 350]))
        assert faults(series | {"reward_mean": wild}) == faults(series)


def test_a_failure_that_has_passed_is_a_warning_with_its_end():
    series = run(kl=path(ONSET, 0.02, 205, 300, 260, 300, 262, 0.02))
    (finding,) = report_on(series).findings
    assert (finding.signature, finding.severity) == ("kl_blowup", "warning")
    assert finding.end_step == pytest.approx(261, abs=2)


def test_a_nan_loss_beside_sound_gradients_is_not_critical():
    assert faults(run(loss=turn(0.1, np.nan, 1))) == {"grad_pathology": "warning"}


def test_a_column_that_is_nan_between_its_values_is_not_critical():
    series = run(grad_norm=spiked(np.nan, 1, range(1, 400, 20)))
    assert not watched(series).should_halt


def test_the_onset_of_an_overflow_is_where_the_norm_began_to_grow():
    norm = np.where(STEPS < 300, 1e6 ** turn(0, 1, 100), np.inf)
    (finding,) = report_on(run(grad_norm=norm)).findings
    assert ONSET <= finding.onset_step < ONSET + 20


def test_a_collapse_in_the_last_steps_of_a_long_run_is_seen():
    steps = np.arange(100_000)
    reward = 0.2 + steps / 150_000 + np.random.default_rng(0).normal(0, 0.02, len(steps))
    reward[-40:] = 0
    (finding,) = report_on({"reward_mean": Series(steps, reward)}).findings
    assert (finding.signature, finding.severity) == ("reward_collapse", "critical")
    assert finding.onset_step == 99_960


def test_symptoms_go_under_the_earliest_and_a_slowdown_stays_apart():
    series = run(kl=turn(0.02, 50), reward_mean=FALLS - turn(0, 0.3, 30), step_time=turn(10, 25))
    failures = [[f.signature for f in failure] for failure in report_on(series).failures()]
    assert failures == [["kl_blowup", "reward_collapse"], ["throughput_rot"]]


def test_a_check_without_its_data_does_not_pass():
    series = run(entropy=None, truncated_frac=None, zero_variance_group_frac=None)
    report = report_on(series | {"kl": Series(STEPS[:3], np.ones(3))})
    reasons = {check.signature: check.reason for check in report.not_checked}
    assert "entropy=" in reasons["entropy_collapse"]
    assert "the run has 3" in reasons["kl_blowup"]
    assert {"truncation", "degenerate_groups"} <= reasons.keys()
    assert len(reasons.keys() | set(report.passed)) == len(reasons) + len(report.passed) == 24


@pytest.mark.parametrize(("cut_off", "expected"), [(1.0, "warning"), (0.02, None)])
def test_paid_padding_up_to_the_limit_is_named_though_the_task_is_learned(cut_off, expected):
    series = run(response_length=turn(100, 300), eval_reward=turn(0.2, 0.6))
    series["reward_mean"] = exactly(series["response_length"].values / 100)
    series["truncated_frac"] = exactly(turn(0.02, cut_off))
    assert faults(series).get("reward_hack_length") == expected
