"""Break the recipes in known ways, and print what the doctor names and how soon it halts.

``python benchmarks/induced_failures.py [FOLDER]`` trains the tiny model, and keeps the runs in
FOLDER. Run it alone on the machine, or the doctor may rightly find that it slowed down.
"""

import contextlib
import itertools
import os
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from torchrl_obs import Run, diagnose
from torchrl_obs.doctor.findings import Finding

ROOT = Path(__file__).resolve().parents[1]
RECIPES = ROOT / "sota-implementations"
sys.path += [str(RECIPES), str(ROOT / "test")]

from local_ray import ray_environment  # noqa: E402
from post_training import tasks  # noqa: E402
from post_training.learner import Learner  # noqa: E402
from post_training.sampler import Sampler  # noqa: E402

SCRIPTS = {
    "GRPO": RECIPES / "grpo/grpo.py",
    "Expert Iteration": RECIPES / "expert-iteration/expert_iteration.py",
}
SEEDS = range(5)
# A fault that begins in mid-run does so after this round. A round of GRPO has two steps.
GOOD_ROUNDS, ROLLOUTS_PER_ROUND = 40, 32
GOOD_STEPS = 2 * GOOD_ROUNDS

Fault = contextlib.AbstractContextManager[Any]


class Failure(NamedTuple):
    description: str
    signatures: tuple[str, ...]
    """Any of these is a right name for it."""
    options: tuple[str, ...] = ()
    fault: Callable[[], Fault] = contextlib.nullcontext
    """What no option can do to a recipe."""
    good_steps: int = 0


class Outcome(NamedTuple):
    findings: list[Finding]
    """Warnings and worse."""
    halt_step: int | None
    halted_by: str | None


def learning_rate_jumps(to: float) -> Fault:
    steps, step = itertools.count(), Learner.step

    def faulty_step(learner: Learner) -> float:
        if next(steps) == GOOD_STEPS:
            learner.optimizer.param_groups[0]["lr"] = to
        return step(learner)

    return patch.object(Learner, "step", faulty_step)


def reward_becomes(faulty: Callable[[list[str], str], float], after_rounds: int = 0) -> Fault:
    """``faulty`` gets the words of the response, and the letter that was asked for."""
    calls, sound = itertools.count(), tasks.echo_reward

    def reward(response: str, example: dict[str, Any]) -> Any:
        is_sound = next(calls) < after_rounds * ROLLOUTS_PER_ROUND
        return sound(response, example) if is_sound else faulty(response.split(), example["answer"])

    return patch.object(tasks, "echo_reward", reward)


def only_the_sampler_uses_temperature(temperature: float) -> Fault:
    collect = Sampler.collect

    def scale(model: Any, args: Any, output: Any) -> None:
        output.logits = output.logits / temperature

    def faulty_collect(sampler: Sampler, *args: Any) -> Any:
        with sampler.policy.model.register_forward_hook(scale):
            return collect(sampler, *args)

    return patch.object(Sampler, "collect", faulty_collect)


FAILURES = {
    "huge-lr": Failure("`train.lr=0.3`", ("entropy_collapse",), ("train.lr=0.3",)),
    "lr-jump": Failure(
        "The learning rate jumps to 0.3",
        ("reward_collapse", "entropy_collapse"),
        fault=lambda: learning_rate_jumps(0.3),
        good_steps=GOOD_STEPS,
    ),
    "paid-for-length": Failure(
        "The reward adds 0.25 for each word",
        ("reward_hack_length",),
        ("rollout.max_new_tokens=24",),
        lambda: reward_becomes(lambda words, letter: (words[:1] == [letter]) + len(words) / 4),
    ),
    "constant-reward": Failure(
        "The reward is always 0.5",
        ("degenerate_groups", "reward_std_death", "no_learning"),
        fault=lambda: reward_becomes(lambda *_: 0.5),
    ),
    "grader-breaks": Failure(
        "The reward turns to a constant 0",
        ("degenerate_groups", "reward_std_death", "reward_collapse"),
        fault=lambda: reward_becomes(lambda *_: 0.0, GOOD_ROUNDS),
        good_steps=GOOD_STEPS,
    ),
    "token-limit": Failure(
        "`rollout.max_new_tokens=1`, where the second word is graded",
        ("truncation",),
        ("rollout.max_new_tokens=1",),
        lambda: reward_becomes(lambda words, letter: words[1:2] == [letter]),
    ),
    "no-weight-sync": Failure(
        "`mode=async ray.weight_sync_every=1000`",
        ("stale_rollouts",),
        ("mode=async", "ray.weight_sync_every=1000"),
    ),
    "ignored-temperature": Failure(
        "The loss ignores a temperature of 0.3",
        ("train_inference_mismatch",),
        fault=lambda: only_the_sampler_uses_temperature(0.3),
    ),
}


def train(recipe: str, run_dir: Path, *options: str) -> Outcome:
    command = [str(SCRIPTS[recipe]), f"run_dir={run_dir}", "halt=true", *options]
    if "mode=async" in options:
        with tempfile.TemporaryDirectory() as home:
            environment = os.environ | ray_environment(home)
            subprocess.run([sys.executable, *command], env=environment, stdout=2, check=True)
    else:
        with patch.object(sys, "argv", command), contextlib.redirect_stdout(sys.stderr):
            runpy.run_path(command[0], run_name="__main__")
    run = Run(run_dir)
    findings = [finding for finding in diagnose(run) if finding.is_at_least("warning")]
    for event in run.events(["kind", "message"]).to_pylist():
        if event["kind"] == "auto_halt":
            return Outcome(findings, event["step"], event["message"].split()[0])
    return Outcome(findings, None, None)


def induce(failure: Failure, run_dir: Path, *options: str) -> Outcome:
    with failure.fault():
        return train("GRPO", run_dir, *failure.options, *options)


def rewards(run_dir: Path) -> str:
    """The mean of the first and of the last ten rounds."""
    curve = Run(run_dir).metrics(["rollout/reward_mean"])["rollout/reward_mean"].to_numpy()
    return f"{curve[:10].mean():.2f} to {curve[-10:].mean():.2f}"


def failure_rows(folder: Path) -> Iterator[list[Any]]:
    yield ["Induced failure", "From step", "Reward", "Named (onset)", "Also found", "Halt", "Delay"]
    for name, failure in FAILURES.items():
        findings, halt_step, halted_by = induce(failure, folder / name)
        right = [f for f in findings if f.signature in failure.signatures]
        yield [
            failure.description,
            failure.good_steps + 1,
            rewards(folder / name),
            ", ".join(f"`{f.signature}` ({f.onset_step})" for f in right) or "**missed**",
            ", ".join(f"`{f.signature}`" for f in findings if f not in right),
            "none" if halt_step is None else f"{halt_step}, `{halted_by}`",
            "" if halt_step is None else halt_step - failure.good_steps,
        ]


def unchanged_rows(folder: Path) -> Iterator[list[Any]]:
    yield ["Unchanged recipe", *(f"`seed={seed}`" for seed in SEEDS)]
    for recipe, script in SCRIPTS.items():
        cells = []
        for seed in SEEDS:
            run_dir = folder / f"{script.stem}-{seed}"
            findings, halt_step, _ = train(recipe, run_dir, f"seed={seed}")
            faults = [f"`{finding.signature}`" for finding in findings]
            faults += [] if halt_step is None else [f"**halted at {halt_step}**"]
            cells.append(f"{', '.join(faults) or 'clean'}, {rewards(run_dir)}")
        yield [recipe, *cells]


def print_table(rows: Iterator[list[Any]]) -> None:
    header, *body = rows
    for row in header, ["---"] * len(header), *body:
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if len(sys.argv) > 1 else scratch)
        print_table(failure_rows(folder))
        print_table(unchanged_rows(folder))


if __name__ == "__main__":
    main()
