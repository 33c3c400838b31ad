import json

import numpy as np
from doctor.curves import faults, report_on, watched
from doctor.test_signatures import HEALTHY, SICK
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.signals import SPELLINGS

RUNS = HEALTHY | {case: series for case, (_, _, series) in SICK.items()}
cases = st.sampled_from(list(RUNS))


def verdicts(series, shift=0):
    return {f.signature: (f.severity, f.onset_step - shift) for f in report_on(series).findings}


@settings(max_examples=150)
@given(cases, st.floats(1e-6, 1e6), st.integers(0, 10**9))
def test_findings_survive_rescaling_the_reward_and_shifting_the_steps(case, factor, shift):
    series = RUNS[case]
    changed = {
        name: Series(steps + shift, values * factor if "reward" in name else values)
        for name, (steps, values) in series.items()
    }
    assert verdicts(changed, shift) == verdicts(series)


@settings(max_examples=150)
@given(cases, st.integers(0, 1))
def test_findings_survive_logging_half_as_often(case, offset):
    series = RUNS[case]
    rows = slice(offset, None, 2)
    halved = {name: Series(steps[rows], values[rows]) for name, (steps, values) in series.items()}
    assert faults(halved) == faults(series)


def test_noise_around_a_rising_curve_is_never_halted():
    steps = np.arange(120)
    halted = []
    for seed in range(1000):
        rng = np.random.default_rng(seed)
        learned = 1 - np.exp(-steps / rng.uniform(5, 200))
        mean = rng.uniform(0.05, 0.4) + rng.uniform(0.1, 0.55) * learned
        noise = [
            rng.normal(0, rng.uniform(0.01, 0.5), len(steps)),
            rng.standard_t(2, len(steps)) * 0.1,
            rng.binomial(4, mean) / 4 - mean,
            np.convolve(rng.normal(0, 0.05, len(steps) + 3), np.ones(4), "valid"),
        ][seed % 4]
        jitter = rng.lognormal(0, rng.uniform(0.05, 0.7), (3, len(steps)))
        curves = {
            "reward_mean": (mean + noise - rng.choice([0, 0.5, 3])) * 10 ** rng.uniform(-2, 2),
            "entropy": 0.1**learned * jitter[0],
            "kl": 0.3 * learned * jitter[1],
            "grad_norm": jitter[2] ** 2,
        }
        if watched({name: Series(steps, v) for name, v in curves.items()}).should_halt:
            halted.append(seed)
    assert halted == []


pieces = st.lists(
    st.tuples(
        st.sampled_from([0, 1, -1, 0.5, 1e-300, 1e300, 300, np.nan, np.inf]), st.integers(1, 40)
    ),
    min_size=1,
    max_size=4,
)


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from([*SPELLINGS, "reward/format"]), pieces), pieces, st.data())
def test_no_values_break_a_check(signals, reward, data):
    series = {}
    for name, levels in ({"reward_mean": reward} | signals).items():
        values = np.repeat(*map(np.array, zip(*levels, strict=True))).astype(float)
        first, interval = data.draw(st.tuples(st.sampled_from([0, 500]), st.sampled_from([1, 7])))
        series[name] = Series(first + interval * np.arange(len(values)), values)
    report = report_on(series)
    json.dumps(report.to_dict())
    assert all(0 <= finding.confidence <= 1 for finding in report.findings)
