"""One rank of the jobs in ``test_ranks.py``. It runs each scenario, and saves what it saw."""

import datetime
import logging
import pickle
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import torch
from batches import Spy, Turn, padded, ragged
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.debug import CommDebugMode
from torchrl.data import LazyStackStorage

from torchrl_obs import PostTrainingLogger, Run, TrackedReplayBuffer
from torchrl_obs.logger.remote import matching, ranks

OPTIONS = {"group_size": 4, "max_new_tokens": 5, "success_threshold": 1000.0}
TURNS = [
    Turn(1000.01 if n % 3 or n < 4 else 999.99, n % 5 + 1, 2, n - 5.0, n % 4, n // 4)
    for n in range(12)
]
# Uneven, through the middle of groups, and with three ranks one has no rows.
SPLITS = {1: [0, 12], 2: [0, 9, 12], 3: [0, 2, 2, 12], 4: [0, 1, 6, 7, 12]}
SCORES = -torch.rand(4, 12, 6, generator=torch.Generator().manual_seed(0))
MASK = torch.arange(6) < torch.tensor([turn.length for turn in TURNS])[:, None]


def share(rank, world):
    return slice(*SPLITS[world][rank : rank + 2])


def log_everything(obs, rows, step=1):
    turns = TURNS[rows]
    batch = ragged(turns) if turns else []
    for row, number in zip(batch, range(12)[rows], strict=True):
        row["text"] = {"response": f"reply {number} \ud800"}
    buffer = TrackedReplayBuffer(storage=LazyStackStorage(max(1, len(turns))))
    if turns:
        buffer.extend(batch)
    current, sampling, old, ref = SCORES[:, rows]
    tokens = MASK[rows].sum()
    loss = {"loss": current[MASK[rows]].double().mean()}
    return {
        **obs.log_training_step(loss, step, grad_norm=3.0, weight=tokens),
        **obs.log_rollouts(batch, policy_version=7),
        **obs.log_collection_step(
            batch, replay_buffer=buffer, policy_version=7, data_read_count=len(turns)
        ),
        **obs.log_policy(
            current, sampling, MASK[rows], old_log_probs=old, ref_log_probs=ref, clip_epsilon=0.2
        ),
    }


def whole_batch(job):
    with job.logger(**OPTIONS) as obs, CommDebugMode() as collectives:
        with obs.phase("generate"):
            time.sleep(0.01 * job.rank)
        returned = log_everything(obs, share(job.rank, job.world))
        obs.log_metrics({"lr": 0.1, "memory_max": job.rank, f"only_on_{job.rank}": 1})
        obs.log_event("checkpoint", message="alike on all")
        obs.log_event("oom", message=f"on {job.rank}")
    return returned, collectives.get_total_counts()


def train(job, log):
    """Three steps of DDP, with ``log`` between forward and backward. Returns the gradients."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    gradients = []
    for step in (1, 2, 3):
        model.zero_grad()
        loss = model(torch.tensor([float(step * (job.rank + 1))])).sum()
        log(loss, step)
        loss.backward()
        gradients.append(model.module.weight.grad.item())
    return gradients


def only_rank_0_logs(job):
    def log(loss, step):
        if job.rank == 0:
            obs.log_training_step(loss, step)
            obs.log_rollouts(ragged(TURNS))

    with job.impatient(), job.logger() as obs:
        return train(job, log), len(job.spy.calls)


def only_rank_0_has_a_logger(job):
    if job.rank:
        return train(job, lambda loss, step: None)
    with job.impatient(), job.logger() as obs:
        return train(job, obs.log_training_step)


def one_rank_fails(job):
    def log(loss, step):
        is_bad = job.rank == 1 and step == 2
        obs.log_training_step(loss, step)
        obs.log_rollouts("no batch" if is_bad else {"next": {"reward": [float(job.rank)]}})
        values = SCORES[0, :1] - job.rank
        obs.log_policy(values, values[:, :2] if is_bad else values - 1, None)

    with job.logger() as obs:
        return train(job, log)


def one_rank_skips_a_call(job):
    def log(loss, step):
        if (job.rank, step) != (1, 2):
            obs.log_training_step(float(job.rank), step)

    with job.impatient(), job.logger() as obs:
        return train(job, log)


def one_rank_is_late(job):
    with job.impatient(), job.logger() as obs:
        obs.log_rollouts({"next": {"reward": [0.0]}}, 1)
        distributed.barrier()
        if job.rank == 0:
            obs.log_rollouts({"next": {"reward": [0.0]}}, 2)
        distributed.barrier()  # Rank 0 must give up waiting for the others to get here.
        if job.rank:
            obs.log_rollouts({"next": {"reward": [6.0]}}, 2)


def only_rank_0_knows_the_step(job):
    with job.impatient(), job.logger() as obs:
        for step in (5, 6):
            obs.log_rollouts({"next": {"reward": [float(step + job.rank)]}})
            if job.rank == 0:
                obs.log_training_step(0.0, step)
            distributed.barrier()


def the_last_rank_has_the_backend(job):
    is_last = job.rank == job.world - 1
    obs = job.logger() if is_last else PostTrainingLogger()
    returned = obs.log_training_step(float(job.rank), 1)
    distributed.barrier()
    with job.impatient():
        obs.close()
    return returned


def long_texts(job):
    with job.logger() as obs:
        text = {"response": [str(job.rank) * (5 << 20)] * 2}
        obs.log_rollouts({"next": {"reward": [0.0, 1.0]}, "text": text})


def one_rank_crashes(job):
    try:
        with job.logger():
            if job.rank == 1:
                raise MemoryError("out of memory")
    except MemoryError:
        pass


def dtensors(job):
    mesh = init_device_mesh("cpu", (job.world,))

    def spread(local, placement, shape=None):
        stride = None if shape is None else torch.empty(shape).stride()
        return DTensor.from_local(local, mesh, [placement], shape=shape, stride=stride)

    def rows(tensor):
        return spread(tensor.chunk(job.world)[job.rank], Shard(0), tensor.shape)

    own = torch.tensor(job.rank + 1.0)
    loss = {
        "replicated": spread(torch.tensor(2.0), Replicate()),
        "summed": spread(own, Partial("sum")),
        "averaged": spread(own, Partial("avg")),
        "sharded": rows(torch.arange(5.0)),
    }
    norm = torch.nn.utils.get_total_norm([rows(torch.arange(12.0))])
    rewards = torch.arange(12.0)
    with job.logger() as obs, CommDebugMode() as collectives:
        obs.log_training_step(loss, 1, grad_norm=norm)
        obs.log_policy(rows(SCORES[0]), rows(SCORES[1]), rows(MASK))
        obs.log_rollouts({"next": {"reward": rows(rewards)}})
        obs.log_collection_step({"next": {"reward": spread(rewards, Replicate())}})
    return collectives.get_total_counts()


def a_rank_outside_the_group(job):
    group = distributed.new_group([0, 1])
    with job.logger(process_group=group, **OPTIONS) as obs:
        with obs.phase("work"):
            pass
        log_everything(obs, share(job.rank, 2) if job.rank < 2 else slice(1))
        if job.rank == 2:
            obs.log_metrics({"judge/calls": 9})


def tensor_parallel(job):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    part = DTensor.from_local(torch.tensor(10.0**job.rank), mesh["tp"], [Partial("sum")])
    with job.logger(process_group=mesh.get_group("dp"), **OPTIONS) as obs:
        with obs.phase("work"):
            pass
        log_everything(obs, share(mesh.get_local_rank("dp"), 2))
        obs.log_training_step({"over_tp": part}, 2)


def prompts_padded_by_each_rank(job):
    turns = [Turn(reward=float(job.rank), prompt_length=2), Turn(prompt_length=3 + job.rank)]
    with job.logger(group_size=2) as obs:
        obs.log_rollouts(padded(turns).exclude("group_id"))


def halting(job):
    """The gradient norm turns NaN. Ranks run at different speeds between optimizer steps."""
    with job.logger(halt=True) as obs:
        for step in range(1, 1000):
            time.sleep(0.002 * (job.rank == step % 2))
            norm = 1.0 if step < 60 else float("nan")
            obs.log_training_step(0.5, step, grad_norm=norm, gradient_accumulation_steps=3)
            if step % 3 == 0:
                distributed.all_reduce(torch.ones(1))
            if obs.should_halt:
                return step, str(obs.halted_by)
    return None


def own_names_on_rank_0_only(job):
    with job.logger() as obs:
        for step in range(1, 4):
            if job.rank == 0:
                obs.log_metrics({"eval/accuracy": 0.0, "lr": 0.1}, step)
        published = len(job.spy.calls)
        distributed.barrier()
        if job.rank == 1:  # After all, and late.
            obs.log_metrics({"eval/accuracy": 1.0, "lr": 0.1}, 1)
    return published


def ranks_count_groups_from_0(job):
    rewards = [float(job.rank)] * 3 + [2.0 + job.rank] * 4  # One rollout was filtered out.
    with job.logger(group_size=4) as obs:
        obs.log_rollouts({"group_id": [0] * 3 + [1] * 4, "next": {"reward": rewards}})


def rank_0_is_terminated(job):
    """It holds a call back for rank 1, which has made its like before."""
    seen = None
    with job.impatient(), job.logger() as obs:
        obs.log_training_step(1.0, 1)
        if job.rank == 0:
            obs.log_training_step(2.0, 2)
            with patch("os.kill"):
                signal.raise_signal(signal.SIGTERM)
            seen = Run(job.run_dir).status, Run(job.run_dir).metrics()["step"].to_pylist()
        distributed.barrier()
    return seen


SCENARIOS = {
    2: [
        whole_batch,
        only_rank_0_logs,
        one_rank_fails,
        one_rank_skips_a_call,
        one_rank_is_late,
        only_rank_0_knows_the_step,
        the_last_rank_has_the_backend,
        long_texts,
        one_rank_crashes,
        dtensors,
        halting,
        own_names_on_rank_0_only,
        ranks_count_groups_from_0,
        rank_0_is_terminated,
        prompts_padded_by_each_rank,
        only_rank_0_has_a_logger,  # Last, as ranks pair their loggers by counting them.
    ],
    3: [whole_batch, only_rank_0_logs, one_rank_fails, dtensors, halting, a_rank_outside_the_group],
    4: [tensor_parallel],
}


class Job(logging.Handler):
    def __init__(self, rank, world, folder):
        super().__init__()
        self.rank, self.world, self.spy, self.warnings = rank, world, Spy(), []
        self.run_dir = folder / f"disk-of-rank-{rank}"

    def emit(self, record):
        self.warnings.append(record.getMessage())

    def logger(self, **options):
        return PostTrainingLogger(self.spy, run_dir=self.run_dir, **options)

    def impatient(self):
        stack = ExitStack()
        stack.enter_context(patch.object(ranks, "WAIT_S", 2.0))
        stack.enter_context(patch.dict(matching.FIRST_CALL_S, step=1.5))
        return stack


def main(rank, world, folder, port, listening):
    torch.set_num_threads(1)
    if port:
        descriptor = listening if rank == 0 else None
        store = distributed.TCPStore(
            "127.0.0.1", port, world, not rank, master_listen_fd=descriptor
        )
    else:
        store = distributed.FileStore(str(folder / "store"), world)
    timeout = datetime.timedelta(seconds=60)
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=world, timeout=timeout
    )
    seen = {}
    for scenario in SCENARIOS[world]:
        job = Job(rank, world, folder / scenario.__name__)
        logging.getLogger("torchrl_obs").handlers = [job]
        distributed.barrier()
        result = scenario(job)
        seen[scenario.__name__] = {
            "result": result,
            "calls": job.spy.calls,
            "texts": job.spy.texts,
            "warnings": job.warnings,
            "run_dir": job.run_dir,
        }
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(seen))


if __name__ == "__main__":
    rank, world, folder, port, listening = sys.argv[1:]
    main(int(rank), int(world), Path(folder), int(port), int(listening))
