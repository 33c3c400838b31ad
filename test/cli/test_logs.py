"""The commands on other trainers' logs."""

import json
import os
import subprocess

import pytest

from torchrl_obs import Recorder, Run
from torchrl_obs.run import listing
from torchrl_obs.run.strict_json import to_json, to_objects

TABLE = "step,timestamp,mine,kl\n1,1700000001,1,0.5\n2,1700000002,2,nan\n2,1700000003,4,\n"
VERL = "".join(
    f"step:{step} - critic/score/mean:{reward} - timing_s/gen:3.0 - timing_s/step:4.0\n"
    for step, reward in [(1, 0.1), (2, 0.2), (3, 0.3), (2, 0.7)]
)
PLUGIN = """
FORMAT = "a tally"

def recognises(source):
    return source.path.suffix == ".tally"

def read(source):
    from torchrl_obs.importers.log import Log
    log = Log()
    log.add_row(1, {"reward": len(source.text)})
    return log
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_show_names_the_metric_of_each_signal_and_takes_another(cli, tmp_path):
    log = write(tmp_path / "log.csv", TABLE)
    assert "--signal reward_mean=KEY" in cli("show", log).out
    rows = cli("show", log, "--signal", "reward_mean=mine").rows()
    assert ["reward_mean", "3", "1", "3", "▁█", "mine"] in rows
    assert ["status", "unknown"] in rows
    step = cli("show", log, "--step", 1, "--signal", "reward_mean=mine", "--json").json()
    assert (step["signals"], step["time"]) == ({"reward_mean": 1, "kl": 0.5}, 1700000001)
    assert "NAME=KEY" in cli("show", log, "--signal", "mine").refusal()
    assert "no metric 'yours'" in cli("show", log, "--signal", "kl=yours").refusal()


@pytest.mark.parametrize(("width", "apart"), [(60, True), (140, False)])
def test_a_terminal_of_any_width_shows_the_metric_unbroken(terminal, tmp_path, width, apart):
    shown = terminal("show", write(tmp_path / "verl.log", VERL), width=width)
    signals = shown.partition("Metrics")[0]
    assert ("critic/score/mean" in signals, "are read from" in signals) == (True, apart)


def test_views_say_that_phases_have_lengths_only(cli, tmp_path, run_dir):
    log = write(tmp_path / "verl.log", VERL)
    for arguments in (["show", log], ["show", log, "--step", 2]):
        assert "lengths of its phases only" in cli(*arguments).out
    assert "lengths of" not in cli("show", run_dir).out


def test_ls_lists_each_log_once_beside_the_recordings(cli, tmp_path, monkeypatch):
    state = json.dumps({"log_history": [{"step": 5, "reward": 2}]}, indent=1)
    for name in ("trl/checkpoint-4", "trl/checkpoint-5"):
        write(tmp_path / name / "trainer_state.json", state)
    for name in ("trl/own", "ours"):
        Recorder(tmp_path / name).close()
    write(tmp_path / "ours/copy.csv", TABLE)
    write(tmp_path / "sweep.csv", "run,step,reward\na,1,3\nb,2,4\n")
    write(tmp_path / "broken.csv", "step,a,a\n1,2,3\n")
    write(tmp_path / "data/train.jsonl", '{"prompt": "q", "completion": "a"}\n')
    write(tmp_path / "README.md", "# Runs\n")
    runs = {run["name"]: run for run in cli("ls", tmp_path, "--json").json()}
    assert {name: (run["step"], run["reward"]) for name, run in runs.items()} == {
        "trl": (5, 2),
        "sweep.csv::a": (1, 3),
        "sweep.csv::b": (2, 4),
        **dict.fromkeys(["trl/own", "ours", "broken.csv"], (None, None)),
    }
    assert runs["broken.csv"]["status"] == "unreadable"
    assert cli("show", runs["sweep.csv::b"]["path"], "--json").json()["reward"] == 4
    assert len(cli("ls", tmp_path / "sweep.csv", "--json").json()) == 2
    assert "holds several runs" in cli("show", tmp_path).refusal()
    monkeypatch.setattr(listing, "MAX_LISTED_BYTES", 10)
    assert cli("ls", tmp_path / "trl", "--json").json()[-1]["step"] is None


@pytest.mark.parametrize(
    ("name", "text"),
    [("log.csv", TABLE), ("verl.log", VERL), ("c.csv", "step,completion,reward\n1,é,2\n")],
    ids=["table", "console", "completions"],
)
def test_an_import_reads_as_its_source(cli, tmp_path, storage, name, text):
    source, dest = write(tmp_path / name, text), tmp_path / "new" / "run"
    assert cli("import", source, dest, "--json").json()["destination"] == str(dest)
    for attempt in ("", "@1"):
        ours, theirs = (Run(f"{path}{attempt}") for path in (dest, source))
        names = ["_wall_time", *theirs.metric_names()]
        assert to_json(ours.metrics(names).to_pylist()) == to_json(
            theirs.metrics(names).to_pylist()
        )
        assert (ours.samples(), ours.problems) == (theirs.samples(), [])
        assert ours.phases().to_pylist() == theirs.phases().to_pylist()
    keys = ("status", "step", "reward", "started", "updated", "attempts")
    ours, theirs = (cli("ls", path, "--json").json()[0] for path in (dest, source))
    assert [ours[key] for key in keys] == [theirs[key] for key in keys]
    assert ["source", str(source)] in cli("show", dest).rows()


def test_an_import_overwrites_nothing_and_leaves_nothing_half_done(cli, tmp_path, run_dir):
    log, before = write(tmp_path / "log.csv", TABLE), Run(run_dir).samples()
    assert "holds a recording already" in cli("import", log, run_dir).refusal()
    assert "is a file" in cli("import", log, log).refusal()
    assert "none of these" in cli("import", write(tmp_path / "x", "x"), tmp_path / "new").refusal()
    assert "log itself" in cli("export", log, log, "--force").refusal()
    assert (log.read_text(), (tmp_path / "new").exists()) == (TABLE, False)
    assert cli("import", run_dir, tmp_path / "copy").status == 0
    assert Run(tmp_path / "copy").samples()["reward_total"] == before["reward_total"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet"])
@pytest.mark.parametrize("storage", ["journal"])
def test_our_exports_read_back(cli, run_dir, tmp_path, suffix):
    turns = [{"role": "user", "content": "=1", "name": "n"}, {"role": "assistant", "content": "-"}]
    with Recorder(run_dir, join=True) as rec:
        rec.log_samples(3, [{"turns": turns, "truncated": True, "policy_version": 2}])
        rec.log_metrics({"-x": 1, "global_step": 7, "time": 2}, 3)
    run = Run(run_dir)
    for table, columns in [
        ("metrics", run.metric_names()),
        ("samples", run.samples().column_names[:-3]),
        ("events", ["time", "kind", "message"]),
        ("phases", ["name", "duration_s", "parent", "depth"]),
    ]:
        file = tmp_path / f"{table}.{suffix}"
        assert cli("export", run_dir, file, "--table", table).status == 0
        ours, theirs = (
            sorted(map(to_json, to_objects(getattr(source, table)(columns), table)))
            for source in (Run(file), run)
        )
        assert (ours, Run(file).problems) == (theirs, [])


def test_a_log_without_times_goes_to_tensorboard(cli, tmp_path):
    log = write(tmp_path / "log.csv", "step,reward\n1,0.5\n")
    assert cli("export", log, tmp_path / "tb", "--to", "tensorboard").status == 0
    assert Run(tmp_path / "tb").signals().to_pylist() == [{"step": 1, "reward_mean": 0.5}]
    assert cli("show", log, "--step", 1, "--json").json()["time"] is None


def test_another_package_adds_a_format(program, tmp_path):
    write(tmp_path / "tally.py", PLUGIN)
    write(tmp_path / "tally-1.dist-info/METADATA", "Name: tally\nVersion: 1\n")
    points = "[torchrl_obs.importers]\ntally = tally\nbroken = no_such_module\n"
    write(tmp_path / "tally-1.dist-info/entry_points.txt", points)
    command = [program, "show", write(tmp_path / "run.tally", "|||"), "--json"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert json.loads(result.stdout)["reward"] == 3
    assert "no_such_module" in result.stderr
