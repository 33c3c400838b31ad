"""Recordings that earlier releases wrote still open, whole.

``format-1`` is a short run of the demo that was rolled back to step 2, and joined by an evaluation.
It has journals and sealed files of each stream. Beside it are the curves that TensorBoard got.
"""

import json
import math
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest

from torchrl_obs import Run
from torchrl_obs.recording.layout import FORMAT_VERSION

FIXTURES = Path(__file__).with_name("fixtures")
FORMAT_1 = FIXTURES / "format-1"
WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, torchrl=None, tensordict=None)
from torchrl_obs.cli import main
main()
"""


def test_each_format_version_has_a_fixture():
    expected = {f"format-{version + 1}" for version in range(FORMAT_VERSION)}
    assert {path.name for path in FIXTURES.iterdir()} == expected


def test_format_1_has_the_curves_that_tensorboard_got():
    run = Run(FORMAT_1)
    curves = json.loads((FORMAT_1 / "tensorboard-curves.json").read_text())
    assert set(run.metric_names()) == {*curves, "eval/accuracy", "eval/loss"}
    for name, points in curves.items():
        recorded = zip(*run.metrics([name]).to_pydict().values(), strict=True)
        assert dict(recorded) == pytest.approx(dict(points), rel=1e-6), name
    assert run.metrics(["eval/loss"]).to_pylist() == [{"step": 5, "eval/loss": math.inf}]
    assert run.problems == []


@pytest.mark.parametrize(
    ("view", "rows", "lr"),
    [("", [6, 81, 3, 27], 0.01), ("@1", [5, 64, 2, 18], 0.001), ("@2", [4, 49, 2, 14], 0.01)],
)
def test_format_1_has_every_record(view, rows, lr):
    run = Run(f"{FORMAT_1}{view}")
    assert [len(read()) for read in (run.metrics, run.samples, run.events, run.phases)] == rows
    assert (run.status, run.config["train"]["lr"], run.problems) == ("finished", lr, [])


def test_format_1_has_whole_rollouts():
    run = Run(FORMAT_1)
    first, *_, last = rollouts = run.samples().to_pylist(maps_as_pydicts="strict")
    mean_reward = run.metrics(["rollout/reward_mean"], steps=0)["rollout/reward_mean"][0].as_py()
    assert fmean(row["reward_total"] for row in rollouts if row["step"] == 0) == mean_reward
    assert first["prompt_text"].startswith("say ")
    assert set(first["reward_components"]) == {"letter", "stop"}
    assert (last["system_text"], last["metadata"]) == ("Use tools.", '{"source": "eval"}')
    assert (last["turns"][2]["thinking"], last["turns"][2]["tool_calls"]) == (
        "Add.",
        '[{"name": "add"}]',
    )


@pytest.mark.parametrize("command", ["ls", "show", "samples", "export"])
def test_the_commands_open_format_1_without_torch(command):
    arguments = [sys.executable, "-c", WITHOUT_TORCH, command, FORMAT_1]
    assert "reward" in subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
