import contextlib
import io
import math
import struct
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from readback import real_run, run_curves, tensorboard_curves
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import SummaryWriter
from torchrl.record.loggers import TensorboardLogger

from torchrl_obs import PostTrainingLogger, Recorder, Run
from torchrl_obs.recording.layout import RecordingError


def framed(*events):
    file = io.BytesIO()
    for event in events:
        RecordWriter(file).write(event if isinstance(event, bytes) else event.SerializeToString())
    return file.getvalue()


def scalars(step, time=1.0, **values):
    summary = Summary(value=[{"tag": tag, "simple_value": value} for tag, value in values.items()])
    return Event(step=step, wall_time=time, summary=summary)


def write(folder, name, events, start=1.0):
    folder.mkdir(exist_ok=True)
    path = folder / f"events.out.tfevents.{name}"
    path.write_bytes(framed(Event(wall_time=start, file_version="brain.Event:2"), *events))
    return path


def write_curve(folder, name, start, steps, **values):
    return write(folder, name, [scalars(n, start + n, **values) for n in steps], start)


def torchrl_obs(*arguments, before="pass"):
    code = f"import sys; {before}; from torchrl_obs.cli import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_every_form_of_scalar_and_nothing_else(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step, value in enumerate([0.0, 0.5, math.inf]):
            writer.add_scalar("simple", value, step)
            writer.add_scalar("tensor", value, step, new_style=True)
            writer.add_scalar("double", value + 0.1, step, new_style=True, double_precision=True)
        writer.add_scalar("nan", math.nan, 1)
        writer.add_histogram("weights", np.arange(5), 1)
        writer.add_text("args", '{"max_steps": 3, "hub_token": "s3cret"}')
        writer.add_pr_curve("curve", np.ones(3), np.ones(3), 1)
    packed = TensorProto(dtype="DT_FLOAT", tensor_content=struct.pack("<f", 2.5))
    values = [
        {
            "tag": "packed",
            "tensor": packed,
            "metadata": {"plugin_data": {"plugin_name": "scalars"}},
        },
        {"tag": "hp", "tensor": packed, "metadata": {"plugin_data": {"plugin_name": "hparams"}}},
    ]
    bare = [{"tag": value["tag"], "tensor": packed} for value in values]
    write(
        tmp_path, "2", [Event(step=n, summary={"value": v}) for n, v in enumerate([values, bare])]
    )

    run = Run(tmp_path)
    curves = run_curves(run)
    assert math.isnan(curves.pop("nan")[0][1])
    assert curves == {
        "simple": [(0, 0.0), (1, 0.5), (2, math.inf)],
        "tensor": [(0, 0.0), (1, 0.5), (2, math.inf)],
        "double": [(0, 0.1), (1, 0.6), (2, math.inf)],
        "packed": [(0, 2.5), (1, 2.5)],
    }
    assert (run.config, run.problems) == ({"max_steps": 3, "hub_token": "<redacted>"}, [])


def test_a_purge_replaces_what_tensorboard_forgets(tmp_path):
    write_curve(tmp_path, "1", 100, range(1, 7), reward=1, other=1)
    purge = Event(step=3, session_log=SessionLog(status=SessionLog.START))
    write(tmp_path, "2", [purge, scalars(4, 300, reward=2)], start=200)
    curves = run_curves(Run(tmp_path))
    assert curves == tensorboard_curves(tmp_path)
    assert curves["reward"] == [(1, 1), (2, 1), (4, 2)]
    assert Run(f"{tmp_path}@1").metrics().num_rows == 6


@pytest.mark.parametrize("resumed", [3, 4, 5])
def test_a_later_file_resumes_whatever_its_name(tmp_path, resumed):
    write_curve(tmp_path, "9", 100, range(1, 5), reward=1)
    write(
        tmp_path,
        "10",
        [scalars(0, 200, size=7), *(scalars(n, 201, reward=2) for n in range(resumed, 7))],
        200,
    )
    run = Run(tmp_path)
    assert run_curves(run)["reward"] == [(n, 1 if n < resumed else 2) for n in range(1, 7)]
    assert len(run.attempts()) == (1 if resumed == 5 else 2)


@pytest.mark.parametrize(("start", "name"), [(200, "accuracy"), (100.5, "reward")])
def test_an_evaluation_job_or_another_rank_hides_nothing(tmp_path, start, name):
    write_curve(tmp_path, "1", 100, range(1, 5), reward=1, loss=1, accuracy=1)
    write_curve(tmp_path, "2", start, [2], **{name: 3} | ({"loss": 1} if name == "reward" else {}))
    run = Run(tmp_path)
    assert run_curves(run)[name] == [(1, 1), (2, 2), (3, 1), (4, 1)]
    assert "Their values are combined" in run.problems[0]


def test_steps_that_go_back_or_below_zero_are_reported(tmp_path):
    run = Run(write_curve(tmp_path, "1", 100, [-1, 1, 2, 1, 2], reward=1))
    assert run_curves(run) == {"reward": [(1, 1), (2, 1)]}
    assert ["negative" in run.problems[0], "go back" in run.problems[1]] == [True, True]


def test_each_folder_is_a_run(tmp_path):
    for name, reward in [("first", 1), ("second", 2)]:
        write_curve(tmp_path / name, "1", 100, [1], reward=reward)
        (tmp_path / name / "._events.out.tfevents.1").write_bytes(b"\0\5\x16\7Mac OS X")
    with pytest.raises(RecordingError, match=r"(?s)first.*second"):
        Run(tmp_path)
    run = Run(tmp_path / "second")
    assert (run_curves(run), run.problems) == ({"reward": [(1, 2)]}, [])

    write_curve(tmp_path, "1", 100, [1], reward=3)
    assert f"other logs too, such as {tmp_path / 'first'}" in Run(tmp_path).problems[0]


def test_a_folder_for_the_evaluation(tmp_path):
    write_curve(tmp_path / "validation", "1", 100, [1], reward=3)
    assert Run(tmp_path).signals().to_pylist() == [{"step": 1, "eval_reward": 3}]


def test_a_renamed_file(tmp_path):
    path = write_curve(tmp_path, "1", 100, [1], reward=1).rename(tmp_path / "download")
    assert run_curves(Run(path)) == {"reward": [(1, 1)]}


@given(data=st.data(), cut=st.booleans())
def test_damage_costs_only_its_record_and_is_reported(tmp_path_factory, data, cut):
    records = [framed(scalars(step, reward=step)) for step in range(1, 9)]
    whole, size = bytearray(b"".join(records)), len(records[0])
    at = data.draw(st.integers(size, len(whole) - 1).filter(lambda at: at % size or not cut))
    whole[at] ^= data.draw(st.integers(1, 255))
    path = tmp_path_factory.mktemp("damaged") / "events.out.tfevents.1"
    path.write_bytes(whole[:at] if cut else whole)

    run, hit = Run(path), at // size + 1
    kept = [step for step in range(1, 9) if step < hit or (step > hit and not cut)]
    assert run_curves(run) == {"reward": [(step, step) for step in kept]}
    [problem] = run.problems
    assert ("half-written" if cut else f"from byte {at - at % size}") in problem


def test_reading_goes_on_after_a_hole_of_zeros(tmp_path):
    path = write_curve(tmp_path, "1", 100, [1], reward=1)
    path.write_bytes(path.read_bytes() + bytes(200_001) + framed(scalars(2, reward=2)))
    assert run_curves(Run(path)) == {"reward": [(1, 1), (2, 2)]}


VALUES = st.fixed_dictionaries(
    {"tag": st.sampled_from(["a", "step", "", "args/text_summary"])},
    optional={
        "tensor": st.fixed_dictionaries(
            {"dtype": st.integers(0, 23)},
            optional={
                "float_val": st.lists(st.floats(width=32), max_size=2),
                "tensor_content": st.binary(max_size=9),
                "string_val": st.lists(st.sampled_from([b"[" * 9999, b"\xff", b"{}"]), max_size=1),
            },
        )
    },
)
EVENTS = st.builds(
    lambda content, **fields: Event(**content, **fields),
    st.lists(VALUES, max_size=3).map(lambda values: {"summary": {"value": values}})
    | st.sampled_from([{"session_log": {"status": "START"}}, {"summary": scalars(0, a=1).summary}]),
    step=st.integers(-(2**63), 2**63 - 1),
    wall_time=st.floats(),
)


@given(st.lists(EVENTS | st.binary(max_size=20), max_size=8))
def test_any_records_give_a_result_or_a_clear_error(tmp_path_factory, events):
    path = write(tmp_path_factory.mktemp("any"), "1", events)
    with contextlib.suppress(RecordingError):
        assert all(step >= 0 for step in Run(path).metrics()["step"].to_pylist())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>Not found</html>", "no metrics.*damaged"),
        (framed(Event(file_version="brain.Event:2")), "no metrics"),
        (framed(scalars(1, **{f"m{n}": 1 for n in range(10_002)})), "10,000 metric names"),
    ],
    ids=["a web page", "empty", "too many names"],
)
def test_refusals(tmp_path, content, cause):
    (tmp_path / "events.out.tfevents.1").write_bytes(content)
    with pytest.raises(RecordingError, match=cause):
        Run(tmp_path).metrics()


def test_our_logger_reads_back_across_a_resume(tmp_path):
    for start, value in [(0, 1.0), (2, 2.0)]:
        backend = TensorboardLogger("run", log_dir=str(tmp_path))
        with PostTrainingLogger(backend, start_step=start, config={"note": "<a & b>"}) as obs:
            for step in range(start + 1, 5 - start // 2):
                obs.log_metrics({"reward": value}, step)
        backend.experiment.close()
    run = Run(tmp_path)
    assert run_curves(run) == {"reward": [(1, 1), (2, 1), (3, 2)]}
    assert (run.config, run.problems, len(run.attempts())) == ({"note": "<a & b>"}, [], 2)


def test_our_export_reads_back(tmp_path):
    with Recorder(tmp_path / "run") as recorder:
        recorder.log_step(0, reward=0.0)
        recorder.log_step(5, reward=0.25, kl=2.0)
    done = torchrl_obs("export", tmp_path / "run", tmp_path / "copy", "--format", "tensorboard")
    assert done.returncode == 0, done.stderr
    assert Run(tmp_path / "copy").metrics() == Run(tmp_path / "run").metrics()


def test_a_missing_extra_is_named(tmp_path):
    write_curve(tmp_path, "1", 100, [1], reward=1)
    done = torchrl_obs("show", tmp_path, before="sys.modules['tensorboard'] = None")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "'tensorboard' extra" in done.stderr


def test_a_real_file_equals_the_event_accumulator():
    folder = real_run("tensorboard/wordle-tb-1766306229")
    run, expected = Run(folder), tensorboard_curves(folder)
    assert [len(expected[name]) for name in ("train/reward", "eval/reward")] == [160, 8]
    # Transformers logs the epoch again at each evaluation.
    assert run_curves(run) == {name: list(dict(curve).items()) for name, curve in expected.items()}
    assert (run.config["logging_steps"], run.status, run.problems) == (1, "unknown", [])
