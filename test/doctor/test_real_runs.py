"""Public runs with model-labelled verdicts. The signatures were developed on these."""

import json
from functools import cache

import numpy as np
import pytest
from doctor.curves import faults, watched
from readback import REAL_RUNS

from torchrl_obs import Run
from torchrl_obs.doctor.diagnosis import replay
from torchrl_obs.recording.metric_frames import Series
from torchrl_obs.run.columns import each_column
from torchrl_obs.run.listing import list_runs

pytestmark = pytest.mark.skipif(not REAL_RUNS.is_dir(), reason="needs the real runs")

MANIFEST = REAL_RUNS / "manifest.json"
ENTRIES = (
    {e["run"]: e for e in json.loads(MANIFEST.read_text())["runs"]} if MANIFEST.exists() else {}
)
HEALTHY = [name for name, entry in ENTRIES.items() if entry["verdict"] == "healthy"]
FAILED = [name for name, entry in ENTRIES.items() if entry["verdict"] == "failed"]
COLLAPSES = {"rasbt-7-3-plus-tracking": 240, "wordle-tb-1767733342": 64, "dapo-vl-terminal": 20}


@cache
def runs_of(name):
    path = REAL_RUNS / ENTRIES[name]["path"]
    path = path.parent if ENTRIES[name]["format"] == "wandb_csv" else path  # A chart per file.
    return [Run(found["path"]) for found in list_runs(path)]


def perturbed(run, crop):
    series = dict(each_column(run.signals()))
    rng = np.random.default_rng(0)

    def changed(change):
        return {name: Series(*change(name, *columns)) for name, columns in series.items()}

    def noisy(name, values):
        is_size = name in ("entropy", "kl", "grad_norm", "value_loss")
        return values * rng.lognormal(0, 0.25, len(values)) if is_size else values

    yield changed(lambda _, steps, values: (steps[::2], values[::2]))
    yield changed(lambda name, steps, values: (steps, noisy(name, values)))
    for factor, offset in [(100, 0), (1, -7)]:
        means = {"reward_mean": offset, "eval_reward": offset}
        yield {
            name: Series(steps + 5000, v * factor + means.get(name, 0) if "reward" in name else v)
            for name, (steps, v) in series.items()
        }
    if crop:  # A replay sees every cut at the other end.
        yield changed(lambda _, steps, v: (steps[len(v) // 3 :], v[len(v) // 3 :]))


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_gets_no_warning_and_no_halt(name):
    assert runs_of(name)
    for run in runs_of(name):
        report = replay(run)
        assert [str(f) for f in report.findings if f.is_at_least("warning")] == []
        assert report.halt_step is None
        for series in perturbed(run, crop=True):
            assert "critical" not in faults(series).values()
            assert not watched(series).should_halt


@pytest.mark.parametrize("name", FAILED)
def test_every_labelled_failure_is_named(name):
    (run,) = runs_of(name)
    labels = {failure["kind"]: failure["onset_step"] for failure in ENTRIES[name]["failures"]}
    onsets = {f.signature: f.onset_step for f in replay(run).findings if f.is_at_least("warning")}
    assert {kind: onsets.get(kind) for kind in labels} == pytest.approx(labels, abs=25)
    for series in perturbed(run, crop=False):
        assert labels.keys() <= faults(series).keys()


@pytest.mark.parametrize("name", COLLAPSES)
def test_a_replay_halts_a_collapse_well_before_the_end(name):
    (run,) = runs_of(name)
    assert COLLAPSES[name] < replay(run).halt_step < 0.65 * run.signals()["step"][-1].as_py()
