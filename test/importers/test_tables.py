import math
import subprocess
import sys
import tracemalloc
from itertools import permutations

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from torchrl_obs import RecordingError, Run
from torchrl_obs.importers import lines
from torchrl_obs.importers.tables import parquet

CLEAN = "step,reward,kl\n1,0.5,0.25\n2,-1.5,\n3,2.25,0.125\n"
SIGNALS = {"step": [1, 2, 3], "reward_mean": [0.5, -1.5, 2.25], "kl": [0.25, None, 0.125]}


def column(run, name):
    return dict(zip(*run.metrics([name]).to_pydict().values(), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ", "),
        CLEAN.upper(),
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("-1.5,", "-1.5,N/A"),
        'My "best" run, step by step\nlr,0.1\n\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        ",step,reward,kl\n0,1.0,0.5,0.25\n1,2.0,-1.5,\n2,3.0,2.25,0.125\n",
        "step,reward,kl\n3,2.25,0.125\n2,-1.5,\n1,0.5,0.25\n",
        "step,kl,reward\n1,0.25,0.5\nstep,reward,kl\n2,-1.5,\n3,2.25,0.125\n",
    ],
)
@pytest.mark.parametrize("name", ["log.csv", "log.txt"])
def test_a_table_as_people_save_it(saved, content, name):
    run = Run(saved(content, name))
    assert run.signals().to_pydict() == SIGNALS
    assert (len(run.metric_names()), len(run.attempts()), run.problems) == (2, 1, [])


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        ("4,0.", "line 5 of log.csv: it has 2 cells"),
        ("4,1,2,3\n", "line 5 of log.csv: it has 4 cells"),
        ('4,"0.1\n5,1,1\n', "from line 5 on"),
        ("Total,1.25,0.375\n", "'Total' is not"),
        ("4.5,1,1\n", "'4.5' is not"),
        (",1,1\n", "rows that have no step"),
        ('4,"1,234",\n', "reward that are no plain number, as '1,234'"),
        ("4,45%,\n", "'45%'"),
    ],
)
def test_what_is_skipped_is_named(saved, tail, cause):
    run = Run(saved(CLEAN + tail))
    assert run.signals().to_pydict() == SIGNALS
    assert cause in run.problems[0]


def test_a_last_value_that_may_be_cut_short_is_reported(saved):
    assert "line 5 of log.csv may be cut short" in Run(saved(CLEAN + "4,1,1.5")).problems[0]


def test_text_in_another_encoding_is_reported(saved):
    run = Run(saved("step,completion\n1,café\n".encode("cp1252")))
    assert run.samples()["completion_text"].to_pylist() == ["caf\ufffd"]
    assert "not UTF-8" in run.problems[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("log.csv", "step,reward,reward\n1,2,3\n", "2 columns are called 'reward'"),
        ("log.csv", "step;reward;n\n1;0,5;1.234\n2;0,25;1\n", "1.234 at line 2 .* is ambiguous"),
        ("log.csv", 'step,reward\n1,"2"3\n2,4\n', "line 2 has a stray quote"),
        ("log.csv", "step,reward\n", "no metrics"),
        ("log.csv", "name,age\nAda,36\n", "none of these: .*a table.*column such as step"),
        ("notes.txt", "First, step, then jump\nand, then, rest\n", "none of these"),
        ("log.csv.gz", b"\x1f\x8b\x08", "Unpack"),
        ("log.parquet", b"PAR1 and no more", "cut off or damaged"),
        ("log.json", '[{"step": 1, "reward": 2}, {"st', "cut off"),
        ("log.jsonl", '{"step": 1, "a": ' + '{"a": ' * 70 + "1" + "}" * 71, "64 levels"),
        ("log.csv", "step,key,value\n1e300,kl,1\n", "step outside the range"),
        ("log.jsonl", [{"step": 1e300, "reward": 1}], "step outside the range"),
        ("log.jsonl", [{"step": 1} | dict.fromkeys(map(str, range(10_001)), 0)], "10,000 metric"),
        ("log.csv", "step,reward\n" + "1,0\n2,0\n" * 1001, "starts over more than 1,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_file_and_the_cause(saved, name, content, cause):
    with pytest.raises(RecordingError, match=f"{name}.*{cause}"):
        Run(saved(content, name))


def test_limits_on_size(saved, tmp_path, monkeypatch):
    pq.write_table(pa.table({"step": [1, 2], "reward": [1, 2]}), tmp_path / "log.parquet")
    monkeypatch.setattr(parquet, "MAX_VALUES", 3)
    with pytest.raises(RecordingError, match="3 values"):
        Run(tmp_path / "log.parquet")
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 10)
    with pytest.raises(RecordingError, match="line longer"):
        Run(saved(CLEAN))
    monkeypatch.setattr(lines, "MAX_TABLE_BYTES", 10)
    with pytest.raises(RecordingError, match="larger than"):
        Run(saved(CLEAN))


def test_json_lines_nest_and_may_be_half_written(saved):
    rows = (
        '{"step": 1, "data": {"a": {"b": NaN}, "c": "2"}}\n\n{"step": 2, "c": 1, "d": [1]}\n{"ste'
    )
    run = Run(saved(rows, "log.jsonl"))
    assert (run.metric_names(), column(run, "c")) == (["a/b", "c"], {1: 2, 2: 1})
    assert math.isnan(column(run, "a/b")[1])
    assert "line 4" in run.problems[0]


@pytest.mark.parametrize("time", [1700000000, 1700000000000, "2023-11-14T22:13:20Z"])
def test_a_time_is_no_metric(saved, time):
    run = Run(saved([{"step": 1, "timestamp": time, "time": 2.5}], "log.jsonl"))
    assert (run.metric_names(), column(run, "_wall_time")) == (["time"], {1: 1700000000})


def test_steps_that_are_logged_again_start_an_attempt(saved):
    path = saved("step,reward\n1,1\n2,1\n3,1\n2,5\n2,7\n")
    assert column(Run(path), "reward") == {1: 1, 2: 6}
    assert column(Run(f"{path}@1"), "reward") == {1: 1, 2: 1, 3: 1}


def test_a_late_evaluation_hides_nothing(saved):
    run = Run(saved("step,epoch,reward,eval_reward\n1,0,1,\n2,0,2,\n3,0,3,\n1,0,,9\n"))
    assert (column(run, "reward"), column(run, "eval_reward")) == ({1: 1, 2: 2, 3: 3}, {1: 9})


def test_steps_that_start_anew_with_each_epoch_are_counted_on(saved):
    run = Run(saved("epoch,step,reward\n0,0,1\n0,1,2\n1,0,3\n1,1,4\n2,0,5\n"))
    assert column(run, "reward") == {0: 1, 1: 2, 2: 3, 3: 4, 4: 5}
    assert "each epoch" in run.problems[0]


def test_rows_are_counted_where_there_is_no_step(saved):
    run = Run(saved("epoch,reward\n0.5,7\n1.0,8\n"))
    assert column(run, "reward") == {1: 7, 2: 8}
    assert "no column of steps" in run.problems[0]


@pytest.mark.parametrize(
    "content",
    [
        "step,split,reward\n1,train,1\n1,val,9\n",
        "step,split,metric,value\n1,train,reward,1\n1,val,reward,9\n",
        "step,split,completion,reward\n1,train,a,1\n1,val,b,9\n",
    ],
)
def test_rows_of_an_evaluation_are_kept_apart(saved, content):
    signals = Run(saved(content)).signals().to_pylist()
    assert signals == [{"step": 1, "reward_mean": 1, "eval_reward": 9}]


def test_a_row_per_value(saved):
    run = Run(saved("key,value,step\nkl,1,1\nkl,2,2\nreward,3,1\nreward,4,2\n"))
    assert run.signals().to_pydict() == {"step": [1, 2], "reward_mean": [3, 4], "kl": [1, 2]}
    chart = saved("Wall time,Step,Value\n1700000000,5,0.5\n", "run-a-tag-reward.csv")
    assert Run(chart).signals().to_pylist() == [{"step": 5, "reward_mean": 0.5}]


def test_a_critics_value_does_not_make_a_row_per_value(saved):
    assert Run(saved("step,name,reward,value\n1,ppo,2,3\n")).metric_names() == ["reward", "value"]


def test_a_reward_that_comes_late_in_a_table_is_read(saved):
    run = Run(saved("step,completion,reward\n" + "1,a,\n" * 1000 + "2,b,3\n"))
    assert column(run, "rollout/reward_mean") == {2: 3}


def test_seeds_are_not_averaged(saved):
    path = saved("step,seed,kl\n1,0,2\n1,7,4\n")
    assert column(Run(f"{path}::7"), "kl") == {1: 4}


def test_names_in_ever_new_orders(saved):
    rows = [{"step": n} | dict.fromkeys(names, n) for n, names in enumerate(permutations("abcdef"))]
    assert Run(saved(rows, "log.jsonl")).metrics().to_pylist() == rows


def test_runs_in_one_table_are_not_mixed(saved):
    path = saved("run,step,reward\npass@1,1,1\nb,1,5\npass@1,2,2\n")
    with pytest.raises(RecordingError, match=r"2 runs.*log.csv::pass@1.*log.csv::b"):
        Run(path)
    assert column(Run(f"{path}::pass@1"), "reward") == {1: 1, 2: 2}
    assert column(Run(f"{path}::b@1"), "reward") == {1: 5}
    with pytest.raises(RecordingError, match="no run called 'c'"):
        Run(f"{path}::c")


@pytest.mark.parametrize(
    ("rows", "steps"),
    [
        ([{"train/global_step": 5, "a": 1}, {"b": 1}], (5, 5)),
        ([{"rollout/step": 4, "a": 1}, {"training/step": 7, "b": 1}], (4, 7)),
        ([{"rollout/step": 4, "a": 1}, {"train/step": 16, "b": 1}], (4, 4)),
        ([{"timing_s/step": 0.5, "a": 1}, {"b": 1, "t": {"_type": "table", "size": 3}}], (0, 1)),
    ],
    ids=["trl", "torchrl", "slime", "verl"],
)
def test_wandb_history_is_read_against_the_trainers_step(saved, rows, steps):
    rows = [row | {"_step": n, "_runtime": 1.5} for n, row in enumerate(rows)]
    run = Run(saved(rows, "history.jsonl"))
    assert (*column(run, "a"), *column(run, "b")) == steps
    assert not {"_runtime", "_step", "t/size"} & set(run.metric_names())


def test_completions_give_rollouts_and_the_reward_of_each_step(saved):
    rows = '1,q,"a,\n""b""",1,x\n2,q,007,5,x\n1,q,=c,3,y\n1,q,d,NaN,y\n'
    run = Run(saved("Step,Prompt,Response,Reward,note\n" + rows))
    samples = run.samples().to_pydict()
    assert samples["completion_text"] == ['a,\n"b"', "=c", "d", "007"]
    assert samples["metadata"][0] == '{"note": "x"}'
    expected = {"step": [1, 2], "reward_mean": [2, 5], "reward_std": [math.sqrt(2), None]}
    assert run.signals().to_pydict() == expected


def test_a_sample_beside_the_metrics_does_not_make_them_rollouts(saved):
    run = Run(saved("step,loss,reward,completion\n1,2,3,hi\n"))
    assert run.signals().to_pylist() == [{"step": 1, "reward_mean": 3, "loss": 2}]


def test_the_completions_of_trl_have_turns_and_components(tmp_path):
    for step in (1, 2):
        row = {"step": step, "prompt": [{"role": "user", "content": "q"}], "completion": "a"}
        row |= {"right": 1.0 * step, "tidy": 0.5, "advantage": -1.0}
        pq.write_table(pa.Table.from_pylist([row]), tmp_path / f"completions_{step:05d}.parquet")
    run = Run(tmp_path)
    last = run.samples().to_pylist()[-1]
    assert [(t["role"], t["content"]) for t in last["turns"]] == [("user", "q"), ("assistant", "a")]
    assert (last["reward_total"], dict(last["reward_components"])) == (
        2.5,
        {"right": 2, "tidy": 0.5},
    )
    assert "plain sum of right, tidy" in run.problems[0]


@pytest.mark.parametrize(("folder", "signal"), [("dumps", "reward_mean"), ("val", "eval_reward")])
def test_the_dumps_of_verl_have_their_step_in_their_names(saved, folder, signal):
    for step in (10, 2):
        path = saved([{"input": "q", "output": "a", "score": step}], f"{folder}/{step}.jsonl")
    assert Run(path.parent).signals().to_pydict() == {"step": [2, 10], signal: [2, 10]}


def test_a_log_that_grows_is_read_again(saved):
    path = saved(CLEAN)
    run = Run(path)
    saved(CLEAN + "4,9,\n")
    assert column(run, "reward")[4] == 9
    path.unlink()
    with pytest.raises(RecordingError, match="deleted or moved"):
        run.metrics()


def test_showing_a_log_of_metrics_imports_no_pandas(saved):
    script = "import sys; from torchrl_obs.cli.app import execute; execute(sys.argv[1:]); "
    script += "sys.exit('pandas' in sys.modules)"
    path = saved("step,reward,kl\n" + "".join(f"{n},1,{n % 2 or ''}\n" for n in range(1001)))
    shown = subprocess.run([sys.executable, "-c", script, "show", path], capture_output=True)
    assert (shown.returncode, b"reward_mean" in shown.stdout) == (0, True)


def test_many_names_and_many_restarts_do_not_multiply(saved):
    names = "".join(f"1,k{number},1\n" for number in range(3000))
    with pytest.raises(RecordingError, match="starts over more than 1,000"):
        Run(saved("step,key,value\n" + "0,a,1\n1,a,1\n" * 20_000 + names))
    run = Run(saved("step,key,value\n" + "0,a,1\n1,a,1\n" * 900 + names))
    assert (len(run.attempts()), column(run, "k7")) == (900, {1: 1})


def test_a_row_for_each_name_takes_little_memory(saved):
    path = saved([{"step": 1, f"k{number}": 1} for number in range(3000)], "log.jsonl")
    tracemalloc.start()
    Run(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30e6


def test_parquet_in_a_folder_whose_name_is_not_utf8(tmp_path):
    (folder := tmp_path / "caf\udce9").mkdir()
    with (folder / "log.parquet").open("wb") as file:
        pq.write_table(pa.table({"step": [1, 2], "reward": [0.5, 1.0]}), file)
    assert Run(folder / "log.parquet").metrics()["reward"].to_pylist() == [0.5, 1.0]
