import csv
import json
import pickle
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from torchrl_obs import RecordingError, Run
from torchrl_obs.run.strict_json import to_json
from torchrl_obs.run.summary import summarize_run

KEYS = ["step", "_step", "epoch", "timestamp", "reward", "completion", "prompt", "messages", "run"]
KEYS += ["split", "metric", "value", "advantage", "truncated", "text_left_out", "turns", "data"]
KEYS += ["reward_components", "role", "name", "duration_s", "depth", "time", "kind", "writer"]
KEYS += ["training_iteration", "config", "done", "global_step", "max_steps", "\ud800"]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "val", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2)
    ),
    max_leaves=4,
)
ROWS = st.lists(
    st.dictionaries(st.sampled_from(KEYS), st.integers(0, 3) | JSON, max_size=7), max_size=4
)
SAMPLES = {
    "log.csv": 'step,reward,completion\n1,0.5,"a\nb"\n2,1e-3,c\n',
    "chart.csv": '"Step","a - kl","a - kl__MIN"\n"1","0.5","0.5"\n"2","1","1"',
    "log.jsonl": '{"step": 1, "a": {"b": NaN}}\n{"step": 2, "reward": 1}\n',
    "trainer_state.json": '{"log_history": [{"step": 1, "reward": 1}], "max_steps": 2}',
    "scalars/reward.csv": "0,0.5\n1,nan\n0,2.0\n",
    "progress.csv": "training_iteration,done,timestamp,episode_reward_mean\n1,True,1700000000,2\n",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs")
    (path / "scalars").mkdir()
    return path


def show_or_refuse(path):
    with suppress(RecordingError):
        to_json(summarize_run(Run(path), lambda *_: 5)).encode()


@given(
    values=st.lists(st.tuples(st.floats(allow_nan=False), st.none() | st.floats(0, 1)), min_size=1),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    random=st.randoms(),
)
@settings(max_examples=40)
def test_every_format_gives_the_same_numbers_in_any_order(
    folder, values, delimiter, encoding, random
):
    rows = [{"step": 3 * n, "a": a, "b": b} for n, (a, b) in enumerate(values)]
    shuffled = random.sample(rows, len(rows))
    with (folder / "t.csv").open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, ["a", "step", "b"], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(shuffled)
    (folder / "t.jsonl").write_text("\n".join(map(json.dumps, shuffled)), encoding)
    (folder / "t.json").write_text(json.dumps(shuffled, indent=1), encoding)
    pq.write_table(pa.Table.from_pylist(shuffled), folder / "t.parquet")
    for name in ("t.csv", "t.jsonl", "t.json", "t.parquet"):
        run = Run(folder / name)
        assert (run.metrics(["a", "b"]).to_pylist(), run.problems) == (rows, [])


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4))
@example(["step", "reward"])
@example(["1,5", "0,25"])
@example(["42"])
@settings(max_examples=50)
def test_any_text_survives_a_csv(folder, texts):
    with (folder / "c.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [[1, text, text, 1] for text in texts]
        csv.writer(file).writerows([["step", "prompt", "completion", "reward"], *rows])
    assert Run(folder / "c.csv").samples()["completion_text"].to_pylist() == texts


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "scalars/reward.csv"])
def test_a_file_that_is_cut_anywhere_gives_no_wrong_number_in_silence(folder, name):
    rows = {1: 1.25e-05, 20: 123.5, 300: -0.75}
    lines = [f"{step},{reward}\n" for step, reward in rows.items()]
    if name == "log.jsonl":
        lines = [json.dumps({"step": s, "reward": reward}) + "\n" for s, reward in rows.items()]
    start = ("step,reward\n" if name == "log.csv" else "") + lines[0]
    whole = start + "".join(lines[1:])
    for size in range(len(start), len(whole)):
        (folder / name).write_text(whole[:size])
        run = Run(folder / name)
        read = zip(*run.metrics(["reward"]).to_pydict().values(), strict=True)
        assert run.problems or set(read) <= rows.items()


@given(rows=ROWS, name=st.sampled_from(["any.jsonl", "result.json", "trainer_state.json"]))
@settings(max_examples=200)
def test_any_rows_give_a_run_or_a_refusal(folder, rows, name):
    state = json.dumps({"log_history": rows, **next(iter(rows), {})})
    (folder / name).write_text(state if "state" in name else "\n".join(map(json.dumps, rows)))
    show_or_refuse(folder / name)


@given(
    name=st.sampled_from(list(SAMPLES)),
    edits=st.lists(st.tuples(st.integers(0, 80), st.integers(0, 4), st.binary(max_size=3))),
)
@settings(max_examples=200)
def test_damaged_files_give_a_run_or_a_refusal(folder, name, edits):
    content = bytearray(SAMPLES[name].encode())
    for at, length, new in edits[:3]:
        content[at : at + length] = new
    (folder / name).write_bytes(content)
    show_or_refuse(folder / name)


def test_nothing_is_evaluated_or_unpickled(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    (tmp_path / "params.pkl").write_bytes(pickle.dumps(Payload()))
    (tmp_path / "result.json").write_text(json.dumps({"training_iteration": 1, "a": 1, "b": code}))
    assert Run(tmp_path).metric_names() == ["a"]
    assert not (tmp_path / "ran").exists()
