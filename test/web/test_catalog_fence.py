"""Each test has a secret beside the dashboard's folder."""

import json
import os
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from torchrl_obs import Recorder
from torchrl_obs.web.catalog import Catalog
from torchrl_obs.web.errors import PageError

STATE = json.dumps({"global_step": 1, "log_history": [{"step": 1, "reward": 1}]})


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "outside"
    record(folder / "secret")
    (folder / "secret.csv").write_text("step,reward\n1,1\n")
    return folder


@pytest.fixture
def catalog(tmp_path, outside):
    (tmp_path / "runs").mkdir()
    with closing(Catalog(tmp_path / "runs")) as opened:
        yield opened


def record(path):
    with Recorder(path) as rec:
        rec.log_step(1, reward_mean=1)


def write_events(folder):
    writer = EventFileWriter(str(folder))
    value = summary_pb2.Summary.Value(tag="reward", simple_value=1)
    writer.add_event(event_pb2.Event(step=1, summary=summary_pb2.Summary(value=[value])))
    writer.close()
    return next(folder.glob("*tfevents*"))


def move_out(path, outside):
    path.symlink_to(path.rename(outside / "moved"))


def refusal(catalog, name):
    with pytest.raises(PageError) as raised:
        catalog.open(name)
    assert raised.value.status == 404
    return str(raised.value)


def causes(catalog):
    return {row.name: row.error for row in catalog.roster.rows()}


def test_no_name_leads_out(catalog, outside, monkeypatch):
    monkeypatch.setenv("HOME", str(outside))
    record(catalog.folder / "a")
    (catalog.folder / "link").symlink_to(outside)
    ways = ["../outside", "a/../../outside", str(outside), "~", "link", "a\0/../../outside"]
    for way in ways:
        for end in ["secret", "secret@1", "secret.csv", "absent"]:
            name = f"{way}/{end}"
            assert refusal(catalog, name).startswith(f"There is no run called {name!r}")
            assert catalog.version([name]) == catalog.version(["absent"])
    for path in [outside, catalog.folder / "link/secret.csv", catalog.folder / "a\0"]:
        with pytest.raises(PageError):
            catalog.inside(path)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(
    st.lists(
        st.sampled_from(["..", ".", "/", "~", "\0", "::", "@1", "outside", "secret", "\ud800"])
        | st.text(max_size=3)
    )
)
def test_any_name_in_an_empty_folder_is_a_404(catalog, pieces):
    refusal(catalog, "".join(pieces))


@pytest.mark.parametrize(
    "moved",
    [
        "a",
        "a/recording",
        "a/recording/format.json",
        "a/recording/attempt-0001",
        "a/recording/attempt-0001/writer.json",
        "a/recording/attempt-0001/metrics-00000000.segment",
    ],
)
@pytest.mark.parametrize("was_open", [False, True])
def test_a_link_out_of_a_recording_is_named(catalog, outside, moved, was_open):
    record(catalog.folder / "a")
    if was_open:
        catalog.open("a")
    move_out(catalog.folder / moved, outside)
    assert refusal(catalog, "a").startswith(f"{moved} is a link that leads out")
    assert causes(catalog) == {"a": refusal(catalog, "a")}


@pytest.mark.parametrize("moved", ["checkpoint-1", "checkpoint-1/trainer_state.json"])
def test_a_link_deep_in_a_log_is_named(catalog, outside, moved):
    (catalog.folder / "trl/checkpoint-1").mkdir(parents=True)
    (catalog.folder / "trl/checkpoint-1/trainer_state.json").write_text(STATE)
    move_out(catalog.folder / "trl" / moved, outside)
    assert refusal(catalog, "trl").startswith(f"trl/{moved} is a link that leads out")
    assert causes(catalog) == {"trl": refusal(catalog, "trl")}


@pytest.mark.parametrize("suffix", ["", ".pt", ".log"])
def test_linked_files_are_not_read(catalog, outside, suffix):
    events = write_events(outside / "board")
    (catalog.folder / "board").mkdir()
    (catalog.folder / "board" / (events.name + suffix)).symlink_to(events)
    (catalog.folder / "hop").symlink_to(outside / "secret.csv")
    (catalog.folder / "log.csv").symlink_to("hop")
    assert causes(catalog) == {name: refusal(catalog, name) for name in ("board", "log.csv")}


def test_a_file_stands_for_the_folder_only_if_it_is_a_whole_log(outside):
    (outside / "scalars").mkdir()
    (outside / "scalars/reward.csv").write_text("1,0.5\n2,0.75\n")
    (outside / "manifest.json").write_text('{"schema_version": 1, "run_id": 1, "algorithm": 1}')
    for part in ("scalars/reward.csv", "manifest.json"):
        catalog = Catalog(outside / part)
        refusal(catalog, catalog.folder.name)
        assert "only a part of a log" in catalog.survey.error
    whole = Catalog(outside / "secret.csv").open("secret.csv")
    assert whole.run.signals()["reward_mean"].to_pylist() == [1]


def test_a_log_names_nothing_that_lies_beyond_a_link(catalog, outside):
    write_events(catalog.folder / "board")
    (catalog.folder / "board/link").symlink_to(outside)
    assert catalog.open("board").run.problems == []


def test_links_that_stay_inside_or_are_never_read_do_no_harm(catalog, outside):
    folder = catalog.folder
    record(folder / "a")
    os.symlink((folder / "a/recording/attempt-0001").rename(folder / ".kept"), folder / "swap")
    (folder / "swap").rename(folder / "a/recording/attempt-0001")
    (folder / "a/checkpoints").symlink_to(outside)
    (folder / "latest").symlink_to("a")
    (folder / "loop").symlink_to(".")
    (folder / "trl").mkdir()
    (folder / "trl/trainer_state.json").write_text(STATE)
    for name in ("model.safetensors", "debug-core.log"):
        (folder / "trl" / name).symlink_to(outside / "secret.csv")
    (folder / "best").symlink_to("trl")
    assert causes(catalog) == {"a": None, "trl": None}
    for name in ("a", "latest", "trl", "best"):
        assert catalog.open(name).run.signals()["reward_mean"].to_pylist() == [1]
