import contextlib
import json
import math
import struct
import subprocess
import sys
import zlib

import pytest
import wandb
from hypothesis import given
from hypothesis import strategies as st
from readback import run_curves, wandb_curves
from torchrl.record.loggers import WandbLogger
from wandb.proto.wandb_internal_pb2 import Record

from torchrl_obs import PostTrainingLogger, Recorder, Run
from torchrl_obs.recording.layout import RecordingError

HEADER = b":W&B\xe1\xbe\0"
BLOCK = 32 << 10


def write(folder, records):
    """For records that fit in one block."""
    payloads = [b"\1" + (r if isinstance(r, bytes) else r.SerializeToString()) for r in records]
    chunks = [struct.pack("<IH", zlib.crc32(data), len(data) - 1) + data for data in payloads]
    (folder / "run-1.wandb").write_bytes(b"".join([HEADER, *chunks]))
    return folder / "run-1.wandb"


def row(step, **values):
    """As older versions of W&B write it: whole JSON values under plain keys."""
    items = [{"key": k, "value_json": json.dumps(v)} for k, v in {**values, "_step": step}.items()]
    return Record(history={"item": items})


def axis(pattern, step_metric):
    return Record(metric={"glob_name": pattern, "step_metric": step_metric})


@pytest.fixture(scope="module")
def long_file(tmp_path_factory):
    """Written by W&B itself, with records that span blocks."""
    folder = tmp_path_factory.mktemp("long")
    with wandb.init(dir=folder) as run:
        for step in range(60):
            run.log({"reward": step, "text": "x" * (70_000 if step == 30 else 2_000)})
    return next(folder.glob("wandb/offline-*/*.wandb")).read_bytes()


def test_torchrl_axes_as_our_logger_writes_them(tmp_path):
    backend = WandbLogger("run", offline=True, save_dir=str(tmp_path), project="test")
    with PostTrainingLogger(backend, config={"lr": 0.1}) as obs:
        for step in (10, 30, 20):
            obs.log_metrics({"batch/reward_mean": step / 4, "top": 1.0}, step)
            obs.log_metrics({"eval/v1.5/score": 2.0}, step + 1)
        obs.log_event("checkpoint", 30, "text")
    backend.experiment.finish()

    run = Run(tmp_path)
    curves, expected = run_curves(run), wandb_curves(tmp_path)
    assert curves["batch/reward_mean"] == [(10, 2.5), (20, 5.0), (30, 7.5)]
    assert curves == {n: sorted(c) for n, c in expected.items() if not isinstance(c[0][1], str)}
    assert (run.config["lr"], run.status, run.problems) == (0.1, "finished", [])


def test_values_config_and_exit_code(tmp_path):
    live = wandb.init(dir=tmp_path, config={"lr": 1, "api_key": "s3cret", "model": {"layers": 2}})
    live.config.update({"lr": 2}, allow_val_change=True)
    live.define_metric("val.*", step_metric="round")
    live.log({"loss": math.inf, "done": True, "table": wandb.Table(["a"], [[1]])}, step=3)
    live.log({"loss": math.nan, "val": {"acc": 0.5}, "round": 9, "id": "007"}, step=7)
    live.finish(exit_code=1)

    run = Run(tmp_path / "wandb" / "latest-run")
    curves = run_curves(run)
    assert repr(curves.pop("loss")) == "[(3, inf), (7, nan)]"
    assert curves == {"done": [(3, 1.0)], "val/acc": [(9, 0.5)]}
    assert run.config == {"lr": 2, "api_key": "<redacted>", "model": {"layers": 2}}
    assert (run.status, run.error) == ("failed", "Exit code 1.")


@pytest.mark.parametrize(
    ("records", "status"), [([], "unknown"), ([{"exit_code": 255}], "cancelled")]
)
def test_a_kill_and_ctrl_c(tmp_path, records, status):
    assert Run(write(tmp_path, [row(0, a=1), *(Record(exit=r) for r in records)])).status == status


def test_a_second_training_on_the_global_step_is_an_attempt(tmp_path):
    logged = [(10, 1), (20, 1), (30, 1), (20, 2)]
    rows = [row(n, **{"train/global_step": s, "reward": r}) for n, (s, r) in enumerate(logged, 1)]
    extra = row(9, profile={"s": 3}, image={"_type": "image-file", "width": 8})
    run = Run(write(tmp_path, [row(0, early=4), axis("*", "train/global_step"), *rows, extra]))
    assert run_curves(run) == {
        "early": [(0, 4)],
        "reward": [(10, 1), (20, 2)],
        "profile/s": [(20, 3)],
    }
    assert (len(run.attempts()), run.problems) == (2, [])


@pytest.mark.parametrize("name", ["epoch", "never_logged"])
def test_an_axis_that_gives_no_steps_is_reported(tmp_path, name):
    run = Run(write(tmp_path, [axis("*", name), row(4, epoch=0.5, reward=1)]))
    assert run_curves(run) == {"epoch": [(4, 0.5)], "reward": [(4, 1)]}
    assert f"The x axis {name}" in run.problems[0]


def test_our_export_reads_back(tmp_path):
    with Recorder(tmp_path / "run", trainer_config={"lr": 0.5}) as recorder:
        recorder.log_step(0, reward=0.1)
        recorder.log_step(5, reward=0.2, kl=2.0)
    command = [sys.executable, "-c", "from torchrl_obs.cli import main; main()", "export"]
    subprocess.run([*command, tmp_path / "run", tmp_path / "copy", "--format", "wandb"], check=True)
    copy, run = Run(tmp_path / "copy"), Run(tmp_path / "run")
    assert (run_curves(copy), copy.config) == (run_curves(run), run.config)


def test_records_that_span_blocks(tmp_path, long_file):
    (tmp_path / "renamed").write_bytes(long_file)
    run = Run(tmp_path / "renamed")
    assert (run_curves(run), run.problems) == ({"reward": [(n, n) for n in range(60)]}, [])


@given(data=st.data(), cut=st.booleans())
def test_damage_is_reported_and_gives_no_wrong_value(tmp_path_factory, long_file, data, cut):
    # Clear of each block's padding, where damage costs nothing.
    at = data.draw(
        st.integers(BLOCK, len(long_file) - 1).filter(lambda n: 0 < n % BLOCK < BLOCK - 7)
    )
    damaged = bytearray(long_file[:at] if cut else long_file)
    if not cut:
        damaged[at] ^= data.draw(st.integers(1, 255))
    path = tmp_path_factory.mktemp("damaged") / "run-1.wandb"
    path.write_bytes(damaged)

    run = Run(path)
    rewards = run_curves(run)["reward"]
    assert all(step == value for step, value in rewards)
    if cut:
        assert [step for step, _ in rewards] == list(range(len(rewards)))
        assert all("half-written" in problem for problem in run.problems)
    else:
        assert len(rewards) >= 60 - 17
        assert run.problems


NAMES = st.sampled_from(
    ["a", "a.b", "_step", "_timestamp", "train/global_step", "*", "", "a/_type"]
)
JSON = st.sampled_from(
    ["1", "-1", "0.5", "1e999", "NaN", "null", '{"a": 1}', '"2"', "{", "[" * 2000]
)
ITEMS = st.lists(st.fixed_dictionaries({"key": NAMES, "value_json": JSON}), max_size=3)
RECORDS = st.one_of(
    ITEMS.map(lambda items: Record(history={"item": items})),
    ITEMS.map(lambda items: Record(config={"update": items})),
    st.builds(axis, NAMES, NAMES),
    st.binary(max_size=12),
)


@given(st.lists(RECORDS, max_size=5))
def test_any_records_give_a_result_or_a_clear_error(tmp_path_factory, records):
    path = write(tmp_path_factory.mktemp("any"), records)
    with contextlib.suppress(RecordingError):
        assert all(step >= 0 for step in Run(path).metrics()["step"].to_pylist())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER[:-1] + b"\3more", r"version 3 of the \.wandb format"),
        (b"", "written nothing"),
        (b"version https://git-lfs", "signature"),
        (HEADER, "no metrics"),
    ],
)
def test_refusals(tmp_path, content, cause):
    (tmp_path / "run-1.wandb").write_bytes(content)
    with pytest.raises(RecordingError, match=cause):
        Run(tmp_path / "run-1.wandb").metrics()


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises((ImportError, RecordingError), match="'wandb' extra"):
        Run(write(tmp_path, [row(0, a=1)])).metrics()
