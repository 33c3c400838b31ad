"""Time the logger beside the plain code in ``baseline.py``, and print a Markdown table.

Run it alone on the machine: ``python benchmarks/logger.py [--device cuda] [--only TEXT]``.
"""

import argparse
import functools
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Any

import baseline
import torch
from tensordict import TensorDict, lazy_stack
from torchrl.data import LazyStackStorage, ReplayBuffer
from torchrl.modules.llm import Tokens
from torchrl.objectives.llm import GRPOLossOutput
from torchrl.record.loggers import TensorboardLogger

from torchrl_obs import PostTrainingLogger, TrackedReplayBuffer

Contenders = tuple[Callable[[], Any], Callable[[], Any]]
VERSION, TOKEN_LIMIT, REPEATS, SECONDS_PER_REPEAT = 10, 512, 7, 0.15


def rollouts(count: int, max_length: int = TOKEN_LIMIT) -> Any:
    """Ragged rows, as a buffer of TorchRL's LLM collector holds them."""
    tokens = torch.arange(max_length)
    return lazy_stack(
        [
            TensorDict(
                tokens=Tokens(prompt=tokens[:16], response=tokens[:length], padded=False),
                advantage=torch.randn(1, 1),
                next=TensorDict(reward=torch.rand(1, 1), policy_version=torch.tensor(length % 9)),
            )
            for length in torch.randint(1, max_length + 1, (count,)).tolist()
        ]
    )


def tensorboard(cleanup: ExitStack) -> TensorboardLogger:
    folder = cleanup.enter_context(tempfile.TemporaryDirectory())
    return cleanup.enter_context(closing(TensorboardLogger("run", folder)))


def agree(plain: Callable[[], Any], ours: Callable[[], Any], prefix: str) -> Contenders:
    """A race counts only if both sides give the same numbers."""
    ours_values = ours()
    for key, value in plain().items():
        assert math.isclose(value, ours_values[prefix + key], rel_tol=1e-3, abs_tol=1e-5), key
    return plain, ours


def recipe_step(rows: int, cleanup: ExitStack) -> Contenders:
    contents, batch = rollouts(rows), rollouts(32)
    plain, tracked = (
        kind(storage=LazyStackStorage(rows)) for kind in (ReplayBuffer, TrackedReplayBuffer)
    )
    plain.extend(contents)
    tracked.extend(contents)
    loss = GRPOLossOutput(**{name: torch.rand(()) for name in GRPOLossOutput.__expected_keys__})
    backend, obs = tensorboard(cleanup), PostTrainingLogger(tensorboard(cleanup), strict=True)

    def theirs() -> None:
        plain.add(batch[0])
        baseline.recipe_step(backend, plain, batch, loss, VERSION, 1)

    def ours() -> None:
        tracked.add(batch[0])  # So that no cached statistics are timed.
        obs.log_training_step(loss, 1, grad_norm=1.0)
        obs.log_collection_step(batch, replay_buffer=tracked, policy_version=VERSION)

    return theirs, ours


def buffer_scan(rows: int) -> Contenders:
    buffer = ReplayBuffer(storage=LazyStackStorage(rows))
    buffer.extend(rollouts(rows))
    obs = PostTrainingLogger(strict=True)
    return agree(
        lambda: baseline.reward_and_length(buffer[:]),
        lambda: obs.log_collection_step(None, replay_buffer=buffer),
        "buffer/",
    )


def buffer_write(rows: int) -> Contenders:
    batch = rollouts(rows)
    plain, tracked = (
        kind(storage=LazyStackStorage(10_000)) for kind in (ReplayBuffer, TrackedReplayBuffer)
    )
    return lambda: plain.extend(batch), lambda: tracked.extend(batch)


def batch_metrics(rows: int, max_length: int) -> Contenders:
    batch = rollouts(rows, max_length)
    obs = PostTrainingLogger(max_new_tokens=max_length, strict=True)
    return agree(
        lambda: baseline.batch_statistics(batch, VERSION, max_length),
        lambda: obs.log_collection_step(batch, policy_version=VERSION),
        "batch/",
    )


def reward_and_length(rows: int, max_length: int) -> Contenders:
    batch = rollouts(rows, max_length).exclude("advantage", ("next", "policy_version"))
    obs = PostTrainingLogger(strict=True)
    return agree(
        lambda: baseline.reward_and_length(batch), lambda: obs.log_collection_step(batch), "batch/"
    )


def padded_batch(rows: int, length: int) -> Contenders:
    mask = torch.arange(length) < torch.randint(1, length, (rows, 1))
    fields = {("masks", "all_assistant_mask"): mask, ("next", "reward"): torch.rand(rows, 1, 1)}
    batch, obs = TensorDict(fields, [rows]), PostTrainingLogger(strict=True)
    return agree(
        lambda: baseline.padded_reward_and_length(batch),
        lambda: obs.log_collection_step(batch),
        "batch/",
    )


def loss_fields(count: int) -> Contenders:
    loss, obs = {f"term_{n}": torch.rand(()) for n in range(count)}, PostTrainingLogger(strict=True)
    return agree(
        lambda: {name: float(value) for name, value in loss.items()},
        lambda: obs.log_training_step(loss, 1),
        "training/",
    )


def policy_metrics(rows: int, length: int) -> Contenders:
    current = -torch.rand(rows, length)
    sampling, ref = current + 0.1 * torch.randn(2, rows, length)
    mask = torch.arange(length) < torch.randint(length // 2, length, (rows, 1))
    obs = PostTrainingLogger(strict=True)
    return agree(
        lambda: baseline.policy_statistics(current, sampling, ref, mask),
        lambda: obs.log_policy(current, sampling, mask, ref_log_probs=ref, clip_epsilon=0.2),
        "policy/",
    )


def scalars(cleanup: ExitStack) -> Contenders:
    metrics = {f"training/metric_{index}": index / 7 for index in range(40)}
    backend, obs = tensorboard(cleanup), PostTrainingLogger(tensorboard(cleanup), strict=True)
    return lambda: backend.log_metrics(metrics, step=1), lambda: obs.log_metrics(metrics, 1)


def cases(cleanup: ExitStack) -> Iterator[tuple[str, Callable[[], Contenders]]]:
    case = functools.partial
    for rows in (1_000, 10_000, 100_000):
        yield f"Recipe step to TensorBoard, {rows:,} rows held", case(recipe_step, rows, cleanup)
    yield "Scan of a plain buffer, 10,000 rows", case(buffer_scan, 10_000)
    yield "Write of 64 rows, tracked against plain", case(buffer_write, 64)
    yield "Reward and length alone, 512 rollouts", case(reward_and_length, 512, 512)
    yield "Reward and length alone, padded, 8,192 x 8,000", case(padded_batch, 8_192, 8_000)
    for rows, length in ((32, 512), (512, 512), (2_048, 8_000), (8_192, 8_000)):
        name = f"Batch metrics, {rows:,} rollouts of up to {length:,} tokens"
        yield name, case(batch_metrics, rows, length)
    for rows, length in ((8, 512), (512, 8_000)):
        yield f"Policy metrics, {rows:,} x {length:,} tokens", case(policy_metrics, rows, length)
    yield "A loss with 40 fields", case(loss_fields, 40)
    yield "40 scalars to TensorBoard, back to back", case(scalars, cleanup)


def seconds_per_call(call: Callable[[], Any]) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS_PER_REPEAT:
        call()
        calls += 1
    return elapsed / calls


def median_call_ms(call: Callable[[], Any], pause: Callable[[], Any]) -> float:
    """Of calls that are spaced out, as in a loop, so that nothing piles up in a queue."""
    seconds = []
    for _ in range(300):
        pause()
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds)


def print_row(name: str, plain: float, ours: float) -> None:
    print(f"| {name} | {plain:.2f} ms | {ours:.2f} ms | {plain / ours:.1f}x |", flush=True)


def print_race(name: str, contenders: Contenders) -> None:
    turns = [[seconds_per_call(call) for call in contenders] for _ in range(REPEATS)]
    plain, ours = (1e3 * statistics.median(side) for side in zip(*turns, strict=True))
    print_row(name, plain, ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", default="", help="run the cases whose name holds this text")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    print("| Work | Plain code | torchrl_obs | Ratio |\n|---|--:|--:|--:|")
    with ExitStack() as cleanup:
        for name, prepare in cases(cleanup):
            if arguments.only in name:
                with torch.device(arguments.device):
                    contenders = prepare()
                print_race(name, contenders)
        if arguments.only in (name := "40 scalars to TensorBoard, time in the call"):
            pause = functools.partial(time.sleep, 0.005)
            print_row(name, *(median_call_ms(call, pause) for call in scalars(cleanup)))


if __name__ == "__main__":
    main()
