"""Where the time went, on traces whose answer is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trace_files import (
    mstx_capture,
    nvtx_export,
    nvtx_range,
    overlap,
    process,
    span,
    stage,
    torch_trace,
    training_step,
)

from torchrl_obs.profile import read_timeline
from torchrl_obs.profile.timeline.findings import stragglers, without_stragglers
from torchrl_obs.profile.timeline.intervals import Coverage, depths, parents

MS = 1000
STRETCHES = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12)), max_size=12).map(
    lambda pairs: np.array([(at, at + length) for at, length in pairs], int).reshape(-1, 2)
)


def read(folder):
    return read_timeline(folder, workers=1)


def usage(folder):
    """Compute, communication, waiting and idle."""
    return [tuple(row[3:]) for row in read(folder).rank_rows]


def stages(folder):
    return {row.stage: row for row in read(folder).stage_rows}


def kernel(name, ts, dur, correlation, launched, stream=7):
    return [
        span("cudaLaunchKernel", launched, 1, "cuda_runtime", correlation=correlation),
        span(name, ts, dur, "kernel", stream, pid=0, correlation=correlation),
    ]


@given(STRETCHES, STRETCHES)
def test_coverage_agrees_with_sets(first, second):
    def ticks(stretches):
        return {tick for start, end in stretches for tick in range(start, end)}

    a, b = Coverage(*first.T), Coverage(*second.T)
    assert a.length_in(b) == len(ticks(first) & ticks(second))
    for ours, plain in [
        (a | b, ticks(first) | ticks(second)),
        (a - b, ticks(first) - ticks(second)),
    ]:
        assert (ticks(zip(ours.start, ours.end, strict=True)), ours.length) == (plain, len(plain))


@given(STRETCHES)
def test_nesting_agrees_with_a_stack(stretches):
    start, end = stretches.T
    parent, depth, stack = [-1] * len(start), [0] * len(start), []
    for at in sorted(range(len(start)), key=lambda at: (start[at], -end[at])):
        while stack and (start[at] >= end[stack[-1]] or end[at] > end[stack[-1]]):
            stack.pop()
        parent[at], depth[at] = stack[-1] if stack else -1, len(stack)
        stack.append(at)
    assert parents(start, end).tolist() == parent
    assert depths(parents(start, end)).tolist() == depth


def test_host_time_counts_nested_and_parallel_operators_once(tmp_path):
    events = [
        stage("update", 0, 100 * MS),
        span("aten::linear", 0, 30 * MS),
        span("aten::mm", 5 * MS, 20 * MS),
        span("aten::add", 20 * MS, 20 * MS, tid=3),
        stage("gloo:all_reduce", 30 * MS, 40 * MS, tid=2),
        span("train.py(3): main", 0, 100 * MS, "python_function"),
    ]
    torch_trace(tmp_path, events)
    assert usage(tmp_path) == [(40, 40, 30, 30)]


def test_an_operator_that_waits_for_its_collective_does_not_compute_meanwhile(tmp_path):
    events = [
        span("autograd::engine::evaluate_function: GatherBackward", 0, 100 * MS),
        span("GatherBackward", 0, 95 * MS),
        span("c10d::allreduce_", 10 * MS, MS),
        stage("gloo:all_reduce", 11 * MS, 79 * MS, tid=2),
    ]
    torch_trace(tmp_path, events)
    assert usage(tmp_path) == [(20, 80, 80, 0)]


def test_on_a_gpu_only_kernels_count(tmp_path):
    events = [
        span("aten::item", 0, 100 * MS),
        stage("nccl:all_reduce", 2, 5),
        span("update", 0, 100 * MS, "gpu_user_annotation", 7, pid=0),
        span("Stream Sync", 0, 100 * MS, "cuda_sync", 7, pid=0),
        *kernel("sm90_xmma_gemm", 10 * MS, 30 * MS, 1, launched=1),
        *kernel("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", 30 * MS, 40 * MS, 2, 3, stream=20),
        span("Memcpy DtoH (Device -> Pageable)", 80 * MS, 5 * MS, "gpu_memcpy", 7, pid=0),
    ]
    torch_trace(tmp_path, events)
    assert usage(tmp_path) == [(35, 40, 30, 35)]
    assert [row.name for row in read(tmp_path).top_operators(3)][1:] == [
        "ncclDevKernel_AllReduce_Sum_bf16_RING_LL",
        "sm90_xmma_gemm",
    ]


def test_a_stage_on_a_gpu_lasts_until_its_kernels_end(tmp_path):
    for rank, work in enumerate([20 * MS, 60 * MS]):
        events = [
            stage("forward", 0, MS),
            stage("step", MS, MS),
            *kernel("gemm", 100, work, 1, launched=10),
            *kernel("ncclKernel_AllReduce", 100 + work, 61 * MS - work, 2, MS + 10, stream=20),
            *kernel("adam", 100 + 61 * MS, 5 * MS, 3, launched=MS + 20),
        ]
        torch_trace(tmp_path, events, rank=rank)
    forward, step = (stages(tmp_path)[name] for name in ("forward", "step"))
    assert (forward.slowest_rank, forward.cause, forward.lag_ms) == (1, "busy", 40)
    assert (step.busy_ms, step.others_busy_ms, step.others_waiting_ms) == (5, 5, 41)


def test_ascend_communication_is_not_added_to_its_own_part(tmp_path):
    def at(ms):
        return f"{1773285904000000 + ms * MS}.000"

    events = [
        process("Overlap Analysis"),
        process("Ascend Hardware", pid=9),
        overlap("Computing", at(0), 30 * MS),
        overlap("Communication", at(20), 50 * MS),
        overlap("Communication(Not Overlapped)", at(30), 40 * MS),
        overlap("Free", at(70), 10 * MS),
        overlap("MatMulV2", at(0), 30 * MS, pid=9),
    ]
    mstx_capture(tmp_path, events)
    assert usage(tmp_path) == [(30, 50, 40, 10)]
    assert [row[2:] for row in read(tmp_path).operator_rows] == [("MatMulV2", "kernel", 1, 30, 30)]


def test_nvtx_kernels_count_for_the_range_that_they_run_in(tmp_path):
    rows = [nvtx_range(1, 0, 10**7), nvtx_range(2, 10**7, 3 * 10**7)] + [
        {"table": "CUPTI_ACTIVITY_KIND_KERNEL", "shortName": name, "start": start, "end": end}
        for name, start, end in [(3, 0, 4 * 10**6), (4, 2 * 10**7, 3 * 10**7)]
    ]
    nvtx_export(tmp_path, rows, {1: "forward", 2: "update", 3: "gemm", 4: "ncclDevKernel"})
    assert usage(tmp_path) == [(4, 0, 0, 6), (0, 10, 10, 10)]
    assert [(row.role, row.name) for row in read(tmp_path).operator_rows] == [
        ("forward", "gemm"),
        ("update", "ncclDevKernel"),
    ]


def test_ranges_alone_claim_no_idle_time_and_clear_no_rank(tmp_path):
    for rank in range(2):
        nvtx_export(tmp_path, [nvtx_range(1, 0, 10**7)], {1: "a"}, [f"RANK={rank}"], pid=rank)
    assert usage(tmp_path) == [(None,) * 4] * 2
    assert "does not rule out" in without_stragglers(read(tmp_path).rank_rows)


@pytest.mark.parametrize("slow", [0, 2, 3])
def test_equal_wall_times_still_name_the_straggler(tmp_path, slow):
    for rank in range(4):
        torch_trace(tmp_path, training_step(90 * MS if rank == slow else 30 * MS), rank=rank)
    assert stages(tmp_path)["update"][2:] == (4, 100, slow, 90, 30, 70, "busy", 60)
    assert stragglers(read(tmp_path).stage_rows, "{:g} s".format) == [
        f"Rank {slow} of actor is the slowest in update: it takes 0.06 s longer than the others, "
        "which wait 0.07 s in communication."
    ]


def test_a_rank_that_is_slow_outside_a_stage_comes_late_to_it(tmp_path):
    for rank, arrival in enumerate([10 * MS, 90 * MS]):
        own = 300 - 100 * rank  # Noise, which points at the wrong rank.
        events = [
            stage("sync", arrival, 100 * MS - arrival),
            stage("gloo:barrier", arrival + own, 100 * MS - arrival - own, tid=2),
        ]
        torch_trace(tmp_path, events, rank=rank)
    sync = stages(tmp_path)["sync"]
    assert (sync.slowest_rank, sync.cause, sync.lag_ms) == (1, "late", pytest.approx(79.9))


def test_jitter_and_a_missing_capture_make_no_straggler(tmp_path):
    torch_trace(tmp_path / "step-3", training_step(50 * MS), rank=0)
    torch_trace(tmp_path / "step-4", training_step(50 * MS), rank=0)
    torch_trace(tmp_path / "step-3", training_step(52 * MS), rank=1)
    assert [(row.slowest_rank, row.cause) for row in read(tmp_path).stage_rows] == [(1, None)] * 2


def test_a_stage_that_calls_itself_lasts_once(tmp_path):
    torch_trace(tmp_path, [stage("tree", 0, 9 * MS), stage("tree", MS, MS), span("a", 0, 1)])
    assert stages(tmp_path)["tree"].duration_ms == 9
