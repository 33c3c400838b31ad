"""Tables that hold evaluations or several runs, or that a library lays out in its own way."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrl_obs import RecordingError, Run
from torchrl_obs.importers import table
from torchrl_obs.importers.tables import layout


@pytest.mark.parametrize(
    "rows",
    [
        [{"reward": 1, "type": "train"}, {"reward": 9, "type": "eval"}],
        [{"reward": 1, "is_eval": False}, {"reward": 9, "is_eval": True}],
        [{"data": {"reward": 1}}, {"data": {"reward": 9, "split": "held_out"}}],
        [*[{"reward": 1}] * 1001, {"reward": 9, "split": "eval"}],
        [*[{"reward": 1, "response": "a"}] * 1001, {"reward": 9, "response": "b", "mode": "test"}],
    ],
)
def test_an_evaluation_is_never_averaged_into_the_training_reward(saved, rows):
    [signals] = Run(saved([{"step": 1} | row for row in rows], "log.jsonl")).signals().to_pylist()
    assert (signals["reward_mean"], signals["eval_reward"]) == (1, 9)


@pytest.mark.parametrize(
    ("name", "signal"),
    [
        ("eval_metrics.csv", "eval_reward"),
        ("Validation.csv", "eval_reward"),
        ("grpo_eval_every_10.csv", "reward_mean"),
        ("train_val_log.csv", "reward_mean"),
        ("test.csv", "reward_mean"),
    ],
)
def test_a_file_that_is_named_after_an_evaluation(saved, name, signal):
    run = Run(saved("step,reward\n1,2\n", name))
    assert run.signals().to_pylist() == [{"step": 1, signal: 2}]
    assert bool(run.problems) == (signal == "eval_reward")


def test_one_dump_of_an_evaluation(saved):
    run = Run(saved([{"output": "a", "score": 2}], "val/5.jsonl"))
    assert run.signals().to_pylist() == [{"step": 5, "eval_reward": 2}]
    assert "called val" in run.problems[0]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("algorithm,step,reward\na,1,1\na,2,2\nb,1,8\nb,2,9\n", "b"),
        ("step,model,reward\n1,a,1\n1,b,8\n2,a,2\n2,b,9\n", "b"),
        ("run,seed,step,reward\na,1,1,1\na,2,1,8\na,2,2,9\nb,1,1,3\n", "a,2"),
        ("run,step,reward\na,1,1\n,2,2\nb,1,8\n,2,9\n", "b"),
        ("seed,step,reward\n" + "".join(f"1,{n},0\n" for n in range(1001)) + "2,1,8\n2,2,9\n", "2"),
    ],
    ids=["stacked", "interleaved", "two columns", "merged cells", "late"],
)
def test_runs_are_told_apart_by_their_settings(saved, content, name):
    path = saved(content)
    with pytest.raises(RecordingError, match=r"holds \d runs"):
        Run(path)
    assert Run(f"{path}::{name}").signals().to_pydict() == {"step": [1, 2], "reward_mean": [8, 9]}


def test_a_setting_that_changes_within_a_run_does_not_split_it(saved):
    run = Run(saved("step,seed,split,reward\n1,5,train,1\n1,0,val,9\n2,6,train,2\n"))
    assert run.signals()["reward_mean"].to_pylist() == [1, 2]


def test_the_parts_of_a_step_are_one_run(saved):
    rows = [{"step": 1, "name": "rollout", "reward": 1}, {"step": 1, "name": "update", "loss": 2}]
    run = Run(saved([*rows, *[{"step": 1, "timer": 3}] * 2], "log.jsonl"))
    assert run.signals().to_pylist() == [{"step": 1, "reward_mean": 1, "loss": 2}]
    assert not run.problems


def test_the_table_of_a_wandb_project_is_no_curve(saved):
    with pytest.raises(RecordingError, match="2 runs"):
        Run(saved("Name,State,train/global_step,train/reward\na,finished,1,1\nb,failed,2,2\n"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("step,colour,reward\n1,red,1\n1,blue,3\n", "first at 1, and are combined"),
        ("step,response,reward\n1,a,1\n2,a,1\n1,a,3\n", "return to step 1 after step 2"),
        ('step,kl,reward\n1,1,"[1, 2]"\n', "values of reward"),
        ('{"step": 1, "kl": 1, "reward": [1, 2]}\n', "values of reward"),
    ],
)
def test_what_is_mixed_or_left_out_is_reported(saved, content, cause):
    assert cause in Run(saved(content, "log.txt")).problems[0]


def test_a_list_beside_the_signal_is_no_problem(saved):
    assert not Run(saved([{"step": 1, "reward": 1, "rewards": [0, 2]}], "log.jsonl")).problems


@pytest.mark.parametrize(
    ("content", "steps"),
    [
        ("episode,steps,reward\n1,200,7\n2,35,8\n3,200,9\n", [1, 2, 3]),
        ("episode,step,reward\n1,0,7\n1,1,8\n2,0,9\n", [0, 1, 2]),
        ("episode,step,reward\n1,1,7\n2,1,7\n3,2,8\n4,3,9\n", [1, 2, 3]),
        ("epoch,step,reward\n0,0,1\n0,1,1\n1,0,1\n1,1,1\n0,0,7\n0,1,8\n1,0,9\n", [0, 1, 2]),
        ("_step,eval/step,reward\n0,,7\n1,0,8\n2,,9\n", [0, 1, 2]),
        ("_step,step,reward\n0,10,7\n1,,\n2,20,8\n3,30,9\n", [10, 20, 30]),
        (
            "step,reward\n1,tensor(7.)\n2,np.float64(8.0)\n3,\"tensor(9., device='cuda:0')\"\n",
            [1, 2, 3],
        ),
        ("step,variable,value\n1,reward,7\n2,reward,8\n3,reward,9\n", [1, 2, 3]),
    ],
)
def test_the_steps_of_a_table(saved, content, steps):
    assert Run(saved(content)).signals().to_pydict() == {"step": steps, "reward_mean": [7, 8, 9]}


ROWS = [{"step": 10, "reward": 1}, {"step": 20, "reward": 2}]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        {"step": [10, 20], "reward": [1, 2], "sizes": [3], "note": "a"},
        {"step": {"0": 10, "1": 20}, "reward": {"0": 1, "1": 2}},
        {"columns": ["step", "reward"], "index": [0, 1], "data": [[10, 1], [20, 2]]},
        {"config": {"lr": 1}, "history": ROWS},
        {"eval": [{"step": 10, "kl": 9}], "train": ROWS},
        [{"metrics": row} for row in ROWS],
        [[1700000000.5, 10, 1], [1700000001.5, 20, 2]],
    ],
)
def test_json_as_scripts_pandas_and_tensorboard_write_it(saved, document, indent):
    run = Run(saved(json.dumps(document, indent=indent), "run-a-tag-reward.json"))
    assert run.signals().to_pydict() == {"step": [10, 20], "reward_mean": [1, 2]}


@pytest.mark.parametrize("tag", ["critic_score_mean", "train_reward (1)", "train_objective_scores"])
def test_a_download_from_tensorboard_gets_its_slashes_back(saved, tag):
    run = Run(saved("Wall time,Step,Value\n1700000000,5,2\n", f"run-a-tag-{tag}.csv"))
    assert run.signals().to_pylist() == [{"step": 5, "reward_mean": 2}]


def test_steps_in_the_index_of_a_data_frame(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"reward": [1, 2]}, pandas.RangeIndex(10, 30, 10, name="step"))
    frame.to_parquet(tmp_path / "log.parquet")
    assert Run(tmp_path / "log.parquet").metrics().to_pylist() == ROWS


ODD_CELLS = ["", "", "nan", "-inf", "1e-3", " 2", "+1", "1_0", "0x1", '"2"', '"2"3', "NA", "true"]
CELLS = st.sampled_from(ODD_CELLS) | st.integers(-1, 5).map(str) | st.floats().map(repr)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    names=st.lists(
        st.sampled_from(["reward", "kl", "timestamp", "epoch", "is_eval", ""]),
        min_size=2,
        max_size=2,
        unique=True,
    ),
    rows=st.lists(
        st.tuples(st.sampled_from([1, 1, 1, 5, 0]), CELLS, CELLS), min_size=2, max_size=4
    ),
    as_parquet=st.booleans(),
)
def test_whole_columns_give_what_rows_give(tmp_path_factory, names, rows, as_parquet):
    def outcome():
        try:
            run = Run(path)
        except RecordingError as error:
            return str(error)
        return repr([run.metrics(["_wall_time", *run.metric_names()]).to_pydict(), run.problems])

    path, header = tmp_path_factory.mktemp("columns") / "log.csv", ["step", *names]
    steps = [sum(row[0] for row in rows[: n + 1]) for n in range(len(rows))]
    lines = [header, *([str(step), *row[1:]] for step, row in zip(steps, rows, strict=True))]
    path.write_text("".join(",".join(line) + "\n" for line in lines))
    if as_parquet:
        values = [[1.7e9 + len(cell) if cell else None for cell in row[1:]] for row in rows]
        pq.write_table(pa.table([steps, *map(list, zip(*values, strict=True))], header), path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "_FIRST_ROWS", 2)
        with_shortcut = outcome()
        patch.setattr(table, "add_whole_columns", lambda *arguments: False)
        assert with_shortcut == outcome()
