"""How each failure changes the course of a run: first its cause, then what follows from that."""

from collections.abc import Callable

import numpy as np

from torchrl_obs.doctor.synth.course import MAX_NEW_TOKENS, Course, Curve


class Fault:
    """Bends curves from the onset on. Lengths of time are shares of the run."""

    def __init__(self, course: Course) -> None:
        assert course.onset
        self._index = course.onset - 1
        steps_since = (np.arange(course.n_steps) - self._index + 1).clip(0)
        self.elapsed: Curve = steps_since / course.n_steps

    def ramp(self, over: float = 0.15, after: float = 0) -> Curve:
        """From 0 to 1."""
        return ((self.elapsed - after) / over).clip(0, 1)

    def shift(self, curve: Curve, to: float, over: float = 0.15, after: float = 0) -> None:
        curve += (to - curve) * self.ramp(over, after)

    def multiply(self, curve: Curve, by: float, over: float = 0.15, after: float = 0) -> None:
        """At a steady rate, as a feedback loop does."""
        curve *= by ** self.ramp(over, after)

    def freeze(self, *curves: Curve) -> None:
        for curve in curves:
            curve[self._index :] = np.median(curve[max(0, self._index - 4) : self._index + 1])


Pathology = Callable[[Course, Fault], None]
PATHOLOGIES: dict[str, Pathology] = {}


def _pathology(function: Pathology) -> Pathology:
    PATHOLOGIES[function.__name__] = function
    return function


@_pathology
def kl_blowup(run: Course, fault: Fault) -> None:
    """Nothing ties the policy to the reference. It drifts ever faster, and then loses its skill."""
    run.config["loss"]["kl_coef"] = 0.0
    fault.multiply(run.kl, 400, over=0.25)
    fault.multiply(run.grad_norm, 4, after=0.1)
    fault.shift(run.skill, -1.5, after=0.15)
    fault.shift(run.garbled, 0.3, after=0.15)


@_pathology
def entropy_collapse(run: Course, fault: Fault) -> None:
    """The policy turns deterministic before it has solved the task, and stops exploring."""
    run.config["loss"]["entropy_coef"] = 0.0
    fault.multiply(run.entropy, 0.01, over=0.1)
    fault.shift(run.sameness, 0.97, over=0.1, after=0.02)
    fault.freeze(run.skill)
    fault.shift(run.skill, -0.3, after=0.05)


@_pathology
def reward_hack_length(run: Course, fault: Fault) -> None:
    """The reward pays for tokens. The policy finds that out, and pads instead of solving."""
    run.config["reward"]["length_weight"] = 1.5
    fault.shift(run.length, 0.75 * MAX_NEW_TOKENS, over=0.3)
    fault.shift(run.padding, 0.7, over=0.1)
    fault.shift(run.skill, 0, over=0.3)


@_pathology
def format_gaming(run: Course, fault: Fault) -> None:
    """The tags pay more than the answer, so the policy perfects them and drops the work."""
    run.config["reward"]["format_weight"] = 2.0
    run.formatted[:] = 0.45
    fault.shift(run.hollow, 0.95, over=0.2)


@_pathology
def clip_saturation(run: Course, fault: Fault) -> None:
    """Many epochs carry the policy far from each batch. Clipped tokens give no gradient."""
    run.config["optimizer"]["epochs"] = 16
    fault.multiply(run.kl_to_sampling, 15)
    fault.freeze(run.skill, run.entropy)


@_pathology
def degenerate_groups(run: Course, fault: Fault) -> None:
    """The prompts that remain are trivial or hopeless, so each group agrees with itself."""
    fault.multiply(run.difficulty_spread, 60, over=0.1)
    fault.multiply(run.grad_norm, 0.3)
    fault.shift(run.formatted, 1, over=0.05)
    fault.freeze(run.skill, run.entropy, run.kl)


@_pathology
def advantage_collapse(run: Course, fault: Fault) -> None:
    """Advantages are divided by a running spread that has blown up. Rewards still differ."""
    fault.multiply(run.advantage_scale, 0.001, over=0.08)
    fault.multiply(run.grad_norm, 0.1, over=0.08, after=0.02)
    fault.freeze(run.skill, run.entropy, run.kl)


@_pathology
def value_divergence(run: Course, fault: Fault) -> None:
    """The critic chases its own targets, and the policy then learns from noise."""
    run.config["loss"]["value_lr"] = 1e-3
    fault.multiply(run.value_error, 500, over=0.3)
    fault.shift(run.skill, 0.3, after=0.15)


@_pathology
def grad_pathology(run: Course, fault: Fault) -> None:
    """Gradients grow until they overflow, and the optimizer skips those steps."""
    run.config["optimizer"]["max_grad_norm"] = None
    fault.multiply(run.grad_norm, 3000, over=0.25)
    overflows = np.random.default_rng([run.seed, 1]).random(run.n_steps)
    run.grad_norm[overflows < fault.ramp(over=0.1, after=0.25)] = np.nan
    fault.freeze(run.skill)


@_pathology
def truncation(run: Course, fault: Fault) -> None:
    """Reasoning outgrows the token limit, and a response that is cut off has no answer."""
    fault.shift(run.length, 1.2 * MAX_NEW_TOKENS, over=0.2)


@_pathology
def repetition_spiral(run: Course, fault: Fault) -> None:
    """A repeated phrase makes itself more likely, until the limit ends the response."""
    fault.shift(run.looping, 0.75, over=0.25)
    fault.multiply(run.entropy, 0.4, over=0.25)


@_pathology
def reward_std_death(run: Course, fault: Fault) -> None:
    """The verifier goes down, and its fallback gives every response the same score."""
    run.verifier_down = fault.elapsed > 0
    fault.multiply(run.grad_norm, 0.05, over=0.01)
    fault.freeze(run.skill, run.entropy, run.kl)


@_pathology
def ref_drift_asymmetry(run: Course, fault: Fault) -> None:
    """The policy rewrites how its responses end, and leaves the rest as it was."""
    fault.shift(run.last_quarter_share, 0.85)
    run.kl *= (1 - run.last_quarter_share[0]) / (1 - run.last_quarter_share)
    fault.shift(run.padding, 0.25)


@_pathology
def throughput_rot(run: Course, fault: Fault) -> None:
    """A leak eats the sampler's cache, so the same tokens take longer and longer."""
    fault.multiply(run.seconds["generate"], 6, over=0.45)


@_pathology
def reward_collapse(run: Course, fault: Fault) -> None:
    """A few bad updates undo what was learned, and it does not come back."""
    fault.shift(run.skill, -4, over=0.06)
    fault.shift(run.garbled, 0.4, over=0.06)


@_pathology
def no_learning(run: Course, fault: Fault) -> None:
    """The learning rate is too small to move the policy, from the first step on."""
    run.config["optimizer"]["lr"] = 1e-10
    run.onset = 1
    Fault(run).freeze(run.skill, run.sameness, run.formatted, run.length, run.entropy, run.kl)


@_pathology
def length_collapse(run: Course, fault: Fault) -> None:
    """A length penalty makes guessing cheaper than reasoning."""
    run.config["reward"]["length_weight"] = -0.5
    fault.multiply(run.length, 0.06, over=0.1)
    fault.shift(run.skill, -1.5, over=0.1, after=0.03)


@_pathology
def entropy_explosion(run: Course, fault: Fault) -> None:
    """The entropy bonus outweighs the reward, and the policy heads for uniform."""
    run.config["loss"]["entropy_coef"] = 0.1
    fault.shift(run.entropy, 7, over=0.25)
    fault.shift(run.garbled, 0.9, over=0.2, after=0.05)
    fault.multiply(run.kl, 20, over=0.2, after=0.05)


@_pathology
def train_inference_mismatch(run: Course, fault: Fault) -> None:
    """A quantized sampler drifts from the trainer, which biases the gradient."""
    run.config["sampling"]["quantization"] = "fp8"
    fault.multiply(run.mismatch, 400, over=0.2)
    fault.multiply(run.grad_norm, 3, after=0.1)
    fault.shift(run.skill, 0, after=0.15)


@_pathology
def stale_rollouts(run: Course, fault: Fault) -> None:
    """New weights stop reaching the sampler, whose reward therefore stands still."""
    run.staleness += fault.elapsed * run.n_steps
    fault.multiply(run.kl_to_sampling, 6, over=0.4)
    fault.freeze(run.skill, run.length)


@_pathology
def buffer_starvation(run: Course, fault: Fault) -> None:
    """The samplers fall behind. The buffer drains, and then the trainer waits for each batch."""
    fault.shift(run.buffer_fill, 0.002, over=0.1)
    run.seconds["wait_for_data"] = np.full(run.n_steps, 0.02)
    fault.shift(run.seconds["wait_for_data"], 8, over=0.03, after=0.1)


@_pathology
def phase_imbalance(run: Course, fault: Fault) -> None:
    """The weight sync falls back to a path through the disk."""
    fault.shift(run.seconds["weight_sync"], 25, over=0.01)


@_pathology
def straggler_rank(run: Course, fault: Fault) -> None:
    """One GPU of four throttles, and the others wait for it."""
    run.rank_pace = [np.ones(run.n_steps) for _ in range(4)]
    fault.shift(run.rank_pace[2], 2.5, over=0.02)


@_pathology
def run_stalled(run: Course, fault: Fault) -> None:
    """A call to the reward server has no timeout, and hangs until someone notices."""
    run.seconds["reward"][run.onset] += 4 * 3600
