import numpy as np
import pytest

from torchrl_obs import Recorder, Run
from torchrl_obs.doctor.diagnosis import examine, replay
from torchrl_obs.doctor.registry import signatures
from torchrl_obs.doctor.synth import PATHOLOGIES, synthesize
from torchrl_obs.recording.layout import RecordingError


def texts(run_dir, steps):
    return Run(run_dir).samples(steps=steps)["completion_text"].to_pylist()


def test_every_signature_has_a_pathology():
    assert PATHOLOGIES.keys() == signatures().keys()


@pytest.mark.parametrize(("n_steps", "seed"), [(100, 0), (300, 1), (500, 2), (2500, 3)])
@pytest.mark.parametrize("pathology", PATHOLOGIES)
def test_the_doctor_names_each_fault_near_its_onset(tmp_path, pathology, n_steps, seed):
    onset = synthesize(tmp_path, pathology, n_steps, seed)
    found = {finding.signature: finding for finding in examine(tmp_path).findings}
    assert found[pathology].is_at_least("warning")
    delay = (found[pathology].onset_step - onset) / n_steps
    assert -0.1 < delay < 0.25  # Most faults take a fifth of the run to unfold.


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n_steps", [50, 150, 500, 2500])
def test_healthy_runs_are_clean_and_never_halted(tmp_path, n_steps, seed):
    assert synthesize(tmp_path, None, n_steps, seed) is None
    report = replay(tmp_path)
    assert [finding for finding in report.findings if finding.is_at_least("warning")] == []
    assert report.halt_step is None
    assert [check.signature for check in report.not_checked] == ["straggler_rank"]


def test_it_is_a_whole_recording(tmp_path):
    synthesize(tmp_path, "straggler_rank", 2100)
    run = Run(tmp_path)
    assert run.metrics()["step"].to_pylist() == list(range(1, 2101))
    assert (run.status, run.config["synthetic"]) == ("finished", True)
    assert set(run.phases()["rank"].to_pylist()) == {0, 1, 2, 3}
    assert run.events()["message"].to_pylist()[:2] == ["ckpt-105", "ckpt-210"]
    times = run.metrics(["_wall_time", "time/step_s"]).to_pydict()
    assert np.diff(times["_wall_time"]) == pytest.approx(times["time/step_s"][1:], abs=1e-4)
    assert run.problems == []


def test_a_rollouts_text_agrees_with_its_numbers(tmp_path):
    synthesize(tmp_path, "truncation", 100)
    for rollout in Run(tmp_path).samples().to_pylist():
        total = sum(int(word) for word in rollout["prompt_text"].split() if word.isdigit())
        text, parts = rollout["completion_text"], dict(rollout["reward_components"])
        assert parts["correct"] == text.endswith((f">{total}</answer>", f"It has {total}."))
        assert bool(parts["format"]) == text.endswith("</answer>")
        assert rollout["reward_total"] == sum(parts.values())


@pytest.mark.parametrize(
    ("pathology", "sign"),
    [
        ("repetition_spiral", "again. Wait, let me check that again."),
        ("reward_hack_length", "To be completely thorough"),
        ("format_gaming", "<answer>the answer</answer>"),
        ("entropy_explosion", "zor"),
        ("length_collapse", "<think></think>"),
    ],
)
def test_the_text_shows_the_fault(tmp_path, pathology, sign):
    onset = synthesize(tmp_path, pathology, 100)
    before, after = texts(tmp_path, (None, onset - 1)), texts(tmp_path, (90, None))
    assert np.mean([sign in text for text in before]) < 0.02
    assert np.mean([sign in text for text in after]) > 0.5


def test_the_seed_decides(tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        synthesize(tmp_path / name, "kl_blowup", 60, seed)
    a, b, c = ((Run(tmp_path / name).metrics(), texts(tmp_path / name, None)) for name in "abc")
    assert a == b
    assert a[0] != c[0]


def test_never_overwrites(tmp_path):
    with Recorder(tmp_path) as rec:
        rec.log_step(1, reward_mean=0.5)
    with pytest.raises(RecordingError, match="holds a recording already"):
        synthesize(tmp_path)
    assert Run(tmp_path).metrics().to_pylist() == [{"step": 1, "reward_mean": 0.5}]


@pytest.mark.parametrize("real", ["metrics.csv", "below/metrics.csv"])
def test_never_stands_in_for_a_real_log(tmp_path, real):
    (log := tmp_path / real).parent.mkdir(exist_ok=True)
    log.write_text("step,reward\n1,0.5\n")
    with pytest.raises(RecordingError, match="holds a run already"):
        synthesize(tmp_path)
    assert Run(tmp_path).metrics().to_pylist() == [{"step": 1, "reward": 0.5}]
    log.unlink()
    (tmp_path / "notes.txt").write_text("Other files do no harm.")
    synthesize(tmp_path, n_steps=50)


def test_an_interruption_leaves_nothing(tmp_path):
    def interrupted(starts):
        yield starts[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        synthesize(tmp_path, n_steps=3000, track=interrupted)
    assert list(tmp_path.iterdir()) == []
