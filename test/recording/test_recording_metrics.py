"""What ``log_step`` takes, and what ``metrics()`` makes of it."""

import math
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrl_obs import Recorder, Run
from torchrl_obs.guard import MetricError
from torchrl_obs.recording import journal

RULES = {
    "loss": "mean",
    "reward": "mean",
    "len_min": "min",
    "len_max": "max",
    "buffer/write_count": "last",
    "time/step_s": "mean",
}
step_numbers = st.integers(0, 7)
# Whole numbers add up exactly in any order.
numbers = st.integers(-9, 9).map(float) | st.sampled_from([math.nan, math.inf, -math.inf])
calls = st.lists(
    st.tuples(step_numbers, st.dictionaries(st.sampled_from(list(RULES)), numbers, min_size=1)),
    max_size=12,
)
attempts = st.lists(
    st.tuples(st.just(0) | step_numbers, st.lists(calls, min_size=1, max_size=3)),
    min_size=1,
    max_size=3,
)


def model(history):
    """``{(step, name): value}`` from a list of ``(start_step, calls of each writer)``."""
    logged = {}
    for start_step, writers in history:
        if main := writers[0]:
            first = main[0][0]
            hidden_from = start_step + 1 if start_step else first
            again = {(step, name) for step, row in main for name in row}
            logged = {k: v for k, v in logged.items() if k[0] < hidden_from and k not in again}
        ranks = {(s, name) for rows in writers[1:] for s, row in rows for name in row if s}
        logged = {k: v for k, v in logged.items() if k not in ranks or k[0] != start_step}
        for rows in writers:
            own = defaultdict(list)
            for step, row in rows:
                for name, value in row.items():
                    own[step, name].append(value)
            for key, found in own.items():
                logged.setdefault(key, []).extend([sum(found)] if "time/" in key[1] else found)
    return {key: combine(RULES[key[1]], found) for key, found in logged.items()}


def combine(rule, found):
    if rule == "last":
        return found[-1]
    if any(map(math.isnan, found)):
        return math.nan
    return {"min": min(found), "max": max(found), "mean": sum(found) / len(found)}[rule]


def assert_matches(table, expected):
    assert table["step"].to_pylist() == sorted({step for step, _ in expected})
    found = {
        (row["step"], name): value
        for row in table.to_pylist()
        for name, value in row.items()
        if name != "step" and value is not None
    }
    np.testing.assert_equal(found, expected)


@settings(max_examples=100)
@given(
    history=attempts,
    segment_bytes=st.sampled_from([150, 600, 1 << 20]),
    columns=st.lists(st.sampled_from(list(RULES)), min_size=1, unique=True),
    steps=st.tuples(st.none() | step_numbers, st.none() | step_numbers),
)
def test_metrics_agree_with_a_plain_model(without_git, history, segment_bytes, columns, steps):
    with tempfile.TemporaryDirectory() as run_dir, pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal, "SEGMENT_BYTES", segment_bytes)
        follower = None
        for start_step, writers in history:
            for rank, rows in enumerate(writers):
                options = {"rank": rank, "join": rank > 0, "start_step": start_step}
                with Recorder(run_dir, strict=True, **options) as rec:
                    follower = follower or Run(run_dir)
                    for index, (step, row) in enumerate(rows):
                        rec.log_step(step, **row)
                        if index % 4 == 1:
                            follower.metrics(columns, steps)

        expected = model(history)
        low, high = steps[0] or 0, math.inf if steps[1] is None else steps[1]
        asked = {k: v for k, v in expected.items() if low <= k[0] <= high and k[1] in columns}
        for run in (follower, Run(run_dir)):
            assert run.metrics(columns, steps).column_names == ["step", *columns]
            assert_matches(run.metrics(columns, steps), asked)
            assert_matches(run.metrics(), expected)
            assert run.problems == []
        for number, attempt in enumerate(history, 1):
            assert_matches(Run(f"{run_dir}@{number}").metrics(), model([attempt]))


def test_a_step_far_ahead_and_five_calls_at_one_step(run_dir):
    with Recorder(run_dir) as rec:
        rec.log_step(8073, inference=1)
        rec.log_step(0, loss=2)
        for value in range(5):
            rec.log_step(7, loss=value, **{"time/calls_s": 1})
    assert Run(run_dir).metrics().to_pydict() == {
        "step": [0, 7, 8073],
        "inference": [None, None, 1],
        "loss": [2, 2, None],
        "time/calls_s": [None, 5, None],
    }


@pytest.mark.parametrize("segment_bytes", [1, 1 << 20], ids=["sealed", "journal"])
def test_values_come_back_bit_for_bit(run_dir, monkeypatch, segment_bytes):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", segment_bytes)
    values = [math.nan, math.inf, -math.inf, -0.0, 5e-324, 1000.01]
    steps = [0, 1, 2, 2**53 + 1, 0x7FF0_0000_0000_0001, 2**63 - 1]
    with Recorder(run_dir) as rec:
        for step, value in zip(steps, values, strict=True):
            rec.log_step(step, x=value)
    table = Run(run_dir).metrics()
    assert table["step"].to_pylist() == steps
    assert table["x"].to_numpy().tobytes() == np.array(values).tobytes()


def test_numpy_and_tensor_scalars(run_dir, warned):
    torch = pytest.importorskip("torch")
    values = [np.float32(2), np.int64(2), np.array(2.0), np.array([2.0]), torch.tensor(2)]
    values += [torch.tensor([2.0], dtype=torch.bfloat16), torch.tensor(1.0, requires_grad=True) * 2]
    with Recorder(run_dir) as rec, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step in range(3):  # Names that are known take another path.
            for index, value in enumerate(values):
                rec.log_step(torch.tensor(step), **{f"x{index}": value, "reward_mean": value})
    table = Run(run_dir).metrics().to_pydict()
    assert table.pop("step") == [0, 1, 2]
    assert list(table.values()) == [[2, 2, 2]] * 8
    assert (warned(), caught) == ([], [])


def test_names(run_dir, warned):
    with Recorder(run_dir) as rec:
        rec.log_step(step=1, self=1, done=True, nothing=None, a={"b": [2, 3]})
        rec.log_step(1, **{"step": 4, "_wall_time": 5, "x\x1b\ud800": 6})
    assert Run(run_dir).metrics().to_pylist() == [
        {"step": 1, "self": 1, "done": 1, "a/b/0": 2, "a/b/1": 3}
        | {"step_value": 4, "_wall_time_value": 5, "x\\x1b\\ud800": 6}
    ]
    assert warned() == []


@pytest.mark.parametrize("bad", ["1.5", np.str_("1.5"), np.ones(2), 10**400, 1j, [0.0] * 1001])
def test_a_bad_value_costs_only_itself(run_dir, bad, warned):
    with Recorder(run_dir) as rec:
        for step, value in enumerate([1.0, bad, bad, 4.0]):
            rec.log_step(step, good=step, x=value)
    table = Run(run_dir).metrics(["good", "x"]).to_pydict()
    assert (table["good"], table["x"]) == ([0, 1, 2, 3], [1, None, None, 4])
    assert ["Could not log x" in warning for warning in warned()] == [True]


class Broken:
    def __str__(self):
        raise RuntimeError("broken")

    __repr__ = __float__ = __len__ = __iter__ = __bool__ = __str__


def test_odd_input_to_any_call_never_raises(run_dir, small_segments):
    loop = []
    loop += [loop, loop]
    odd = [None, -1, 1.5, 2**70, math.nan, "", "\ud800\0", b"\xff", np.str_("s"), np.ones((2, 2))]
    odd += [object(), Broken(), loop, {(1, 2): {3}}, {Broken(): 1}, [None], iter([1]), Path("p")]
    fields = ["reward_total", "reward_components", "group_id", "prompt_id", "completion_len"]
    fields += ["truncated", "policy_version", "prompt_text", "turns", "metadata", "other"]
    with Recorder(run_dir, max_texts_per_step=4) as rec:
        for step, value in enumerate(odd):
            rec.log_step(value, x=value)
            rec.log_step(step, x=value, sound=1)
            rec.log_metrics(value, value)
            rec.log_event(value, value, value)
            with rec.phase(value, value):
                pass
            rec.log_samples(value, value)
            rec.log_samples(step, [{"turns": [{"role": value, "content": value, "id": value}]}])
            rec.log_samples(step, [{"advantage": 1, name: value} for name in fields])
            rec.log_samples(step, [{"advantage": 1}], load_text=lambda index, value=value: value)
    run = Run(run_dir)
    assert run.samples()["advantage"].to_pylist().count(1) == len(odd) * (len(fields) + 1)
    assert len(run.phases()) == len(odd)
    assert len(run.events()) == len(odd) - 2  # Those whose message has no text.
    assert (len(run.metrics("sound")), run.problems) == (len(odd), [])


def test_the_limit_of_names(run_dir, warned):
    with Recorder(run_dir) as rec:
        rec.log_metrics({f"m{n}": n for n in range(200_000)}, 0)
        rec.log_step(1, m9999=1, m10000=1)
    run = Run(run_dir)
    assert run.metric_names() == [f"m{n}" for n in range(10_000)]
    assert run.metrics("m9999")["m9999"].to_pylist() == [9999, 1]
    assert ["10,000 metric names" in warning for warning in warned()] == [True]


def test_strict_raises_instead(run_dir):
    with Recorder(run_dir, strict=True) as rec:
        with pytest.raises(TypeError, match="expected a number"):
            rec.log_step(0, x="text")
        with pytest.raises(MetricError, match="whole number"):
            rec.log_step(-1, x=1)
        with pytest.raises(MetricError, match="list of dicts"):
            rec.log_samples(0, ["text"])


def test_phases_nest_and_are_recorded_when_they_raise(run_dir):
    with Recorder(run_dir) as rec:
        rec.log_step(3)
        with pytest.raises(KeyError), rec.phase("step"), rec.phase("reward"):
            raise KeyError
        with rec.phase("reward", 3):
            pass
    run = Run(run_dir)
    step, inner, alone = spans = run.phases().to_pylist()
    assert [(span["name"], span["parent"], span["depth"], span["step"]) for span in spans] == [
        ("step", None, 0, 3),
        ("reward", "step", 1, 3),
        ("reward", None, 0, 3),
    ]
    assert step["duration_s"] >= inner["duration_s"]
    assert run.metrics()["time/reward_s"][0].as_py() >= inner["duration_s"] + alone["duration_s"]


def test_signals_and_names_that_were_never_logged(run_dir):
    with Recorder(run_dir) as rec:
        run = Run(run_dir)
        assert run.signals().to_pydict() == run.metrics().to_pydict() == {"step": []}
        rec.log_step(1, kl_mean=3, **{"batch/reward_mean": 1, "rollout/reward_mean": 2})
    assert run.signals().to_pylist() == [{"step": 1, "reward_mean": 2, "kl": 3}]
    assert run.metrics(["no", "kl_mean"], 1).to_pylist() == [{"step": 1, "no": None, "kl_mean": 3}]
    with pytest.raises(KeyError, match="no column 'no'"):
        run.samples(["no"])


def test_writing_and_reading_need_no_torch(finish):
    output, _ = finish("""
        from torchrl_obs import Run
        from torchrl_obs.recording import journal
        assert "torch" not in sys.modules
        sys.modules.update(torch=None, torchrl=None, tensordict=None)
        journal.SEGMENT_BYTES = 1
        with Recorder(run_dir, strict=True) as rec, rec.phase("work", 1):
            rec.log_samples(1, [{"completion_text": "4"}])
            rec.log_event("tick")
        run = Run(run_dir)
        print(*map(len, [run.metrics(), run.samples(), run.events(), run.phases()]))
    """)
    assert output == "1 1 1 1\n"
