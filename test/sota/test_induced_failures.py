"""The quickest rows of ``benchmarks/induced_failures.py``."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks/induced_failures.py"


@pytest.fixture
def benchmark():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.mark.parametrize("name", ["lr-jump", "grader-breaks"])
def test_a_failure_in_mid_run_is_named_dated_and_halted(name, benchmark):
    failure = benchmark.FAILURES[name]
    findings, halt_step, _ = benchmark.induce(failure, Path("run"))

    onsets = [finding.onset_step for finding in findings if finding.signature in failure.signatures]
    assert min(onsets) == pytest.approx(failure.good_steps, abs=10)
    assert failure.good_steps < halt_step <= failure.good_steps + 60


def test_a_collapse_that_leaves_a_trace_of_entropy_is_halted(benchmark):
    outcome = benchmark.induce(benchmark.FAILURES["huge-lr"], Path("run"), "train.rounds=30")
    assert outcome.halted_by == "entropy_collapse"


def test_a_temperature_that_the_loss_ignores_is_named(benchmark):
    failure = benchmark.FAILURES["ignored-temperature"]
    findings, *_ = benchmark.induce(failure, Path("run"), "train.rounds=20")
    assert "train_inference_mismatch" in [finding.signature for finding in findings]


def test_a_temperature_that_both_apply_is_no_mismatch(benchmark):
    options = ["rollout.temperature=0.3", "train.rounds=20"]
    findings, *_ = benchmark.train("GRPO", Path("run"), *options)
    assert "train_inference_mismatch" not in [finding.signature for finding in findings]
