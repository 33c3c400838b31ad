import ast
import contextlib
import io
import json
import math
import re
import tracemalloc
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from readback import real_run, run_curves
from transformers.trainer_callback import PrinterCallback, ProgressCallback

from torchrl_obs import Run
from torchrl_obs.importers.console.scanner import MAX_LINE_CHARACTERS
from torchrl_obs.recording.layout import RecordingError

RAY = "\x1b[36m(TaskRunner pid=7)\x1b[0m "
TRACEBACK = 'Traceback (most recent call last):\n  File "x.py", line 1\n    raise OSError("no")\n'


@pytest.fixture
def opened(tmp_path):
    def open_log(text, encoding="utf-8"):
        (tmp_path / "train.log").write_bytes(text.encode(encoding))
        return Run(tmp_path / "train.log")

    return open_log


@pytest.mark.parametrize("prefix", ["0: ", "12: ", "2025-01-01T00:00:00.123Z "])
def test_bars_after_the_label_of_srun_or_the_time_of_a_container(opened, prefix):
    row = "{{'loss': 1, 'reward': {0}, 'epoch': 0.{0}}}\n {0}%|#  | {0}/99 [00:01<00:09, 1.00it/s]"
    lines = "\n".join(row.format(step) for step in (10, 20, 30)).splitlines()
    run = opened("".join(f"{prefix}{line}\n" for line in lines))
    assert run_curves(run)["reward"] == [(10, 10), (20, 20), (30, 30)]


@pytest.mark.parametrize(
    ("end", "error"),
    [
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", "Detected 1 oom_kill"),
        ("0: Traceback (most recent call last):\n0: OSError: no", "OSError: no"),
    ],
)
def test_how_a_slurm_job_failed(opened, end, error):
    run = opened(f"step:1 - critic/score/mean:0.5\n{end}\n")
    assert (run.status, run.error[: len(error)]) == ("failed", error)


def trl_output(last, *, first=1, total=None, every=1, eval_every=0, bars=True, buffer=0, **options):
    """What Transformers' own callbacks print. Each reward is its step."""
    total, sink = total or last, io.BytesIO()
    stderr = io.TextIOWrapper(sink, "utf-8", newline="", write_through=True)
    pending = []

    class Stdout(io.StringIO):
        def write(self, text):
            pending.append(text)
            if sum(map(len, pending)) > buffer:
                self.flush()

        def flush(self):
            stderr.write("".join(pending))
            pending.clear()

    callback, stdout = ProgressCallback() if bars else PrinterCallback(), Stdout()
    state = SimpleNamespace(is_world_process_zero=True, is_local_process_zero=True, max_steps=total)

    def log(**metrics):
        epoch = round(state.global_step / 700, options.get("decimals", 9))
        callback.on_log(None, state, None, logs={**metrics, "epoch": epoch})

    def evaluate():
        callback.on_prediction_step(None, state, None, eval_dataloader=range(3))
        log(eval_reward=float(state.global_step), eval_runtime=1.5)
        callback.on_evaluate(None, state, None)

    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        state.global_step = first - 1
        callback.on_train_begin(None, state, None)
        if options.get("eval_on_start"):
            evaluate()
        for step in range(first, last + 1):
            state.global_step = step
            callback.on_step_end(None, state, None)
            if step % every == 0 or (step == 1 and options.get("logging_first_step")):
                log(loss=0.5, reward=float(step))
            if eval_every and step % eval_every == 0:
                evaluate()
        if last == total:
            log(train_runtime=2.0 * (last - first + 1), train_steps_per_second=0.5, train_loss=0.5)
        if not options.get("killed"):
            stdout.flush()
        text = sink.getvalue().decode()
        callback.on_train_end(None, state, None)
    return text


def verl_row(step, score=0.5, **metrics):
    pairs = {"critic/score/mean": score, **metrics, "perf/throughput": 10}
    return RAY + " - ".join([f"step:{step}", *(f"{k}:{v}" for k, v in pairs.items())]) + "\n"


def at_their_steps(steps):
    return [(step, float(step)) for step in steps]


@settings(max_examples=60)
@given(
    every=st.integers(1, 7),
    eval_every=st.sampled_from([0, 5, 14]),
    first=st.sampled_from([1, 15, 21]),
    buffer=st.sampled_from([0, 300, 8192]),
    logging_first_step=st.booleans(),
    eval_on_start=st.booleans(),
    decimals=st.sampled_from([2, 9]),
)
def test_bars_give_every_row_its_step(tmp_path_factory, **options):
    path = tmp_path_factory.mktemp("bars") / "train.log"
    path.write_bytes(trl_output(60, **options).encode())
    run, steps = Run(path), range(options["first"], 61)
    curves = run_curves(run)

    first_too = options["logging_first_step"]
    logged = [n for n in steps if n % options["every"] == 0 or (n == 1 and first_too)]
    evaluated = [steps[0] - 1] * options["eval_on_start"]
    evaluated += [n for n in steps if options["eval_every"] and n % options["eval_every"] == 0]
    assert curves["reward"] == at_their_steps(logged)
    assert (curves["train_loss"], run.status) == ([(60, 0.5)], "finished")
    if options["eval_on_start"] and options["first"] > 1 and options["decimals"] == 2:
        assert curves["eval_reward"][1:] == at_their_steps(evaluated[1:])
        assert "estimated from their rounded epochs" in run.problems[0]
    else:
        assert (curves.get("eval_reward", []), run.problems) == (at_their_steps(evaluated), [])


@settings(max_examples=40)
@given(
    every=st.integers(1, 10),
    first=st.sampled_from([1, 101]),
    eval_every=st.sampled_from([0, 25]),
    logging_first_step=st.booleans(),
)
def test_without_bars_the_summary_and_epochs_give_the_steps(tmp_path_factory, **options):
    path = tmp_path_factory.mktemp("plain") / "train.log"
    path.write_bytes(trl_output(400, bars=False, **options).encode())
    run = Run(path)
    curves = run_curves(run)
    assert len(curves["reward"]) >= 30
    if options["first"] > 1 and run.problems:  # Versions differ in what a resume's summary counts.
        assert "no progress bar" in run.problems[0].lower()
    else:
        assert all(
            step == value for step, value in curves["reward"] + curves.get("eval_reward", [])
        )
        assert run.problems == []


def test_steps_that_nothing_tells_are_reported(opened):
    text = trl_output(30, total=99, every=10, bars=False)
    run = opened(text)
    assert run_curves(run)["reward"] == [(1, 10), (2, 20), (3, 30)]
    assert "no progress bar" in run.problems[0].lower()
    assert run.status == "unknown"

    for setting in ("logging_steps=10,", "{'seed': 1, 'logging_steps': 10.0}", "logging_steps: 10"):
        run = opened(f"Arguments\n{setting}\n{text}")
        assert (run_curves(run)["reward"], run.problems) == (at_their_steps([10, 20, 30]), [])


def test_missing_and_echoed_rows_do_not_shift_the_rest(opened):
    lines = trl_output(20, bars=False).splitlines(keepends=True)
    run = opened("".join(line * 2 for line in lines[:5] + lines[9:]))
    assert run_curves(run)["reward"] == at_their_steps([*range(1, 6), *range(10, 21)])


def test_rows_still_in_the_buffer_at_a_kill(opened):
    run = opened(trl_output(50, total=99, every=2, buffer=500, killed=True))
    rewards = run_curves(run)["reward"]
    assert 10 < len(rewards) < 25
    assert rewards == at_their_steps(range(2, 2 * len(rewards) + 1, 2))


@pytest.mark.parametrize("options", [{}, {"buffer": 500}, {"bars": False}], ids=str)
@pytest.mark.parametrize("checkpoint", [0, 20, 34])
def test_a_crash_and_a_resume(opened, tmp_path, options, checkpoint):
    crashed = trl_output(35, total=60, every=2, **options) + TRACEBACK + "OSError: no\n"
    run = opened(crashed)
    assert (run.status, run.error) == ("failed", "OSError: no")

    run = opened(crashed + trl_output(60, first=checkpoint + 1, every=2, **options))
    assert run_curves(run)["reward"] == at_their_steps(range(2, 61, 2))
    assert (run.status, run.problems) == ("finished", [])
    if checkpoint < 34:
        assert Run(f"{tmp_path}/train.log@1").status == "failed"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\r", "\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\xa0"),
        lambda text: re.sub(r"\x1b\[A", "", text),
        lambda text: re.sub(r"(?m)^(?=\{)|(?<=\r)(?=[{ 1])", "[rank0]:", text),
        lambda text: text.replace("{'", "\x1b[32m{'").replace("}", "}\x1b[0m"),
        lambda text: text.replace("\r{", "\r{'question': 'x', 'epoch': 1}\n{"),
        lambda text: re.sub(r"(?m)^.*\r", "", text),
    ],
)
def test_trl_logs_as_people_save_them(opened, save):
    text = trl_output(40, every=4, eval_every=10)
    assert run_curves(opened(save(text))) == run_curves(opened(text))


def test_powershell_writes_utf_16(opened):
    assert run_curves(opened(trl_output(3), "utf-16"))["reward"] == at_their_steps([1, 2, 3])


def test_the_spellings_of_trl_numbers(opened):
    row = (
        "{'loss': '1e-05', 'kl': nan, 'a': 'nan', 'b': -inf, 'c': np.float64(2.5), 'd': None, "
        "'e': tensor(0.25, device='cuda:0'), 'f': '3m 5s', 'g': __import__('os').abort(), "
        "'step': 7, 'epoch': 1}\n"
    )
    expected = {"loss": 1e-5, "kl": math.nan, "a": math.nan, "b": -math.inf, "c": 2.5, "e": 0.25}
    [read] = opened(row).metrics().to_pylist()
    assert read == pytest.approx({"step": 7, "epoch": 1, **expected}, nan_ok=True)


def test_token_rates_in_training_rows_are_no_summary(opened):
    rows = [{"loss": 0.5, "train_runtime": n, "step": n, "epoch": n} for n in (1, 2)]
    run = opened("".join(f"{row}\n" for row in rows))
    assert (run.status, len(run.attempts())) == ("unknown", 1)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (trl_output(3, bars=False).rpartition("'3'")[0] + "'3", "reward"),
        (verl_row(1) + verl_row(2) + verl_row(3, 0.125).rpartition("5")[0], "critic/score/mean"),
    ],
    ids=["trl", "verl"],
)
def test_a_half_written_number_is_never_read(opened, text, name):
    run = opened(text)
    assert [step for step, _ in run_curves(run)[name]] == [1, 2]
    assert re.search("cut off|half-written", " ".join(run.problems))


def test_the_spellings_of_verl_numbers(opened):
    numbers = {"a/lr(1e-4)": "np.float64(1e-06)", "val/my set:2/mean@1": "nan", "n/a": "None"}
    row = verl_row(3, **numbers).replace("\n", "Training Progress:  5%|# | 3/60 [00:01<00:19]\n")
    [read] = opened("global_step:9 - a/b:1\n" + row).metrics().to_pylist()
    expected = {"critic/score/mean": 0.5, "a/lr(1e-4)": 1e-6, "val/my set:2/mean@1": math.nan}
    assert read == pytest.approx({"step": 3, "perf/throughput": 10, **expected}, nan_ok=True)


@pytest.mark.parametrize("checkpoint", [2, 3])
def test_verl_resumes_by_validating_its_checkpoint(opened, checkpoint):
    def validation(step):
        return f"{RAY}step:{step} - val-core/acc:0.{step}\n"

    text = validation(0) + "".join(verl_row(n, 1, **{"val-core/acc": 0}) for n in range(1, 5))
    text += TRACEBACK + "OSError: no\n" + validation(checkpoint) + verl_row(checkpoint + 1, 2) * 2
    run = opened(text)
    kept = [(step, 1) for step in range(1, checkpoint + 1)]
    assert run_curves(run)["critic/score/mean"] == [*kept, (checkpoint + 1, 2)]
    assert [attempt.status for attempt in run.attempts()] == ["failed", "unknown"]


def test_a_late_verl_validation_is_no_restart(opened):
    run = opened(verl_row(1) + verl_row(2) + "step:1 - val-core/acc:0.5\n" + verl_row(3))
    assert len(run.attempts()) == 1


@pytest.mark.parametrize(
    ("tail", "status", "error"),
    [
        (TRACEBACK + "KeyboardInterrupt\n", "cancelled", "KeyboardInterrupt"),
        (
            "".join(
                RAY + line
                for line in (TRACEBACK + "torch.OutOfMemoryError: 2 GiB\n").splitlines(True)
            ),
            "failed",
            "torch.OutOfMemoryError: 2 GiB",
        ),
        (TRACEBACK + "OSError: no\n" + verl_row(2), "unknown", None),
        ("Exception ignored in: <function>\n" + TRACEBACK + "OSError: no\n", "unknown", None),
        ("'Final validation metrics: None'\n" + TRACEBACK + "OSError: no\n", "finished", None),
        (
            "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 12:00 DUE TO TIME LIMIT ***\n",
            "cancelled",
            "JOB 1 ON n1 CANCELLED AT 12:00 DUE TO TIME LIMIT",
        ),
    ],
)
def test_endings(opened, tail, status, error):
    run = opened(verl_row(1) + tail)
    assert (run.status, run.error) == (status, error)


@pytest.mark.parametrize(("step_s", "testing_in"), [(9, None), (14, "step")])
def test_verl_timings_are_nested_phases_with_no_start(opened, step_s, testing_in):
    lengths = {"reshard": 1, "gen": 6, "update_actor": 3, "testing": 5, "step": step_s}
    timings = {f"timing_s/{name}": seconds for name, seconds in lengths.items()}
    phases = opened(verl_row(1, **timings, **{"timing_s/tool/max": 2})).phases().to_pylist()
    assert {row["name"]: (row["parent"], row["duration_s"]) for row in phases} == {
        "reshard": ("gen", 1),
        "gen": ("step", 6),
        "update_actor": ("step", 3),
        "testing": (testing_in, 5),
        "step": (None, step_s),
    }
    assert [row["start"] for row in phases] == [None] * 5


@pytest.mark.parametrize("separator", ["\r", "\b"])
def test_one_long_line_of_bars_takes_little_memory(tmp_path, separator):
    bars = f"{separator} 50%|#####     | 1/2 [00:01<00:01,  1.00it/s]" * 1_000_000
    (tmp_path / "train.log").write_text(verl_row(1) + bars + verl_row(2), newline="")
    tracemalloc.start()
    try:
        steps = Run(tmp_path / "train.log").metrics()["step"].to_pylist()
        assert tracemalloc.get_traced_memory()[1] < len(bars) / 2
    finally:
        tracemalloc.stop()
    assert steps == [1, 2]


def test_a_row_across_two_reads_and_one_past_the_limit(opened):
    filler = "x" * (MAX_LINE_CHARACTERS - 40) + "\n"
    run = opened(filler + verl_row(1) + verl_row(2, note="y" * 3 * MAX_LINE_CHARACTERS))
    assert run_curves(run)["critic/score/mean"] == [(1, 0.5)]
    assert "line of over 1 Mi characters" in run.problems[0]


FRAGMENTS = [
    *re.findall(r"[^\r\n]*[\r\n]", trl_output(4, eval_every=2)),
    *[verl_row(1), verl_row(0, **{"timing_s/step": "nan"}), TRACEBACK, "logging_steps=3,", "\r"],
    *[
        f"{{'loss': 1, '{name}': {n}, 'learning_rate': 0}}"
        for name in ("epoch", "step")
        for n in ("0", "-1", "1e999", "nan", "1e-320", "1e18")
    ],
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=25))
def test_any_text_gives_a_result_or_a_clear_error(tmp_path_factory, pieces):
    path = tmp_path_factory.mktemp("any") / "train.log"
    path.write_bytes("".join(["Starting\n", *pieces]).encode())
    with contextlib.suppress(RecordingError):
        steps = Run(path).metrics()["step"].to_pylist()
        assert steps == sorted(set(steps))


def test_a_real_trl_log_equals_its_trainer_state():
    state = json.loads(
        real_run("trl_trainer_state/cotmath-coder15b/trainer_state.json").read_text()
    )
    run = Run(real_run("trl_console/cotmath-slurm/slurm-4608249.out"))
    curves, history = run_curves(run), state["log_history"]
    assert len(curves["reward"]) == 231
    for name in history[0].keys() - {"step", "epoch"}:
        assert curves[name] == [(row["step"], row[name]) for row in history], name
    assert (run.status, run.problems) == ("finished", [])


def test_real_quoted_numbers_without_bars():
    path = real_run("trl_console/dyn-gate2-rho1.00-seed43/gate2_rho1.00_seed43.log")
    rows = [ast.literal_eval(line) for line in path.read_text().splitlines() if "{'loss'" in line]
    curves = run_curves(Run(path))
    assert len(rows) == 200
    for name in rows[0]:
        assert curves[name] == [(step, float(row[name])) for step, row in enumerate(rows, 1)]


def test_a_real_verl_log():
    path, expected = real_run("verl_console/gpg-qwen2-7b/qwen2-7b_math.log"), {}
    for step, pairs in re.findall(r"step:(\d+) - (.*)", path.read_text()):
        for name, value in re.findall(r"(\S+):(\S+)", pairs):
            expected.setdefault(name, []).append((int(step), float(value)))
    run = Run(path)
    assert len(expected["critic/score/mean"]) == 210
    assert run_curves(run) == expected
    generations = [row for row in run.phases().to_pylist() if row["name"] == "gen"]
    assert [(row["step"], row["duration_s"]) for row in generations] == expected["timing_s/gen"]
    assert (run.status, run.problems) == ("finished", [])


def test_a_reward_that_trl_prints_as_none_is_nan(opened):
    row = "{'loss': 0.5, 'reward': %s, 'rewards/code/mean': None, 'epoch': %s}\n"
    metrics = opened(row % (1, 0.1) + row % (None, 0.2) + row % ("'None'", 0.3)).metrics()
    assert str(metrics["reward"].to_pylist()) == "[1.0, nan, nan]"
    assert "rewards/code/mean" not in metrics.column_names
