"""The formats that are folders, or that lie beside other files of their run."""

import json
import os

import numpy as np
import pytest
from torchrl.record import CSVLogger

from torchrl_obs import RecordingError, Run
from torchrl_obs.importers import axes
from torchrl_obs.importers.log import Points
from torchrl_obs.run.listing import list_runs


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def rewards(path):
    signals = Run(path).signals().to_pydict()
    return dict(zip(signals["step"], signals["reward_mean"], strict=True))


def save_state(folder, step):
    history = [{"step": n, "reward": n / 2, "loss": None} for n in range(1, step + 1)]
    state = {"global_step": step, "log_history": history, "max_steps": 10, "logging_steps": 1}
    return write(folder / "trainer_state.json", json.dumps(state, indent=2))


def test_trainer_state_in_all_its_forms(tmp_path):
    output = tmp_path / "output"
    save_state(output / "checkpoint-9", 9)
    save_state(output, 4)  # From before a resume.
    state = save_state(output / "checkpoint-10", 10)
    history = write(tmp_path / "h.json", json.dumps(json.loads(state.read_text())["log_history"]))
    renamed = write(tmp_path / "state.txt", "\ufeff" + state.read_text())
    for path in (output, state.parent, state, history, renamed):
        assert rewards(path) == {step: step / 2 for step in range(1, 11)}
    run = Run(output)
    assert (run.status, run.config) == ("finished", {"max_steps": 10, "logging_steps": 1})
    checkpoints = [(event["step"], event["message"]) for event in run.events().to_pylist()]
    assert checkpoints == [(step, str(output / f"checkpoint-{step}")) for step in (9, 10)]
    assert Run(output / "checkpoint-9").status == "unknown"


def test_a_torn_checkpoint_gives_way_to_the_one_before(tmp_path):
    save_state(tmp_path / "checkpoint-2", 2)
    torn = save_state(tmp_path / "checkpoint-3", 3)
    torn.write_text(torn.read_text()[:-60])
    assert rewards(tmp_path) == {1: 0.5, 2: 1}
    assert "checkpoint-3/trainer_state.json is cut off" in Run(tmp_path).problems[0]
    with pytest.raises(RecordingError, match="is cut off"):
        Run(torn)


def test_a_run_that_started_over_in_the_same_folder_is_pointed_out(tmp_path):
    os.utime(save_state(tmp_path / "checkpoint-4", 4), (1e9, 1e9))
    later = save_state(tmp_path / "checkpoint-2", 2)
    assert Run(tmp_path).problems == []  # A copy has its files in any order.
    later.write_text(later.read_text().replace("0.5", "7"))
    assert "checkpoint-2 was saved later and has another history" in Run(tmp_path).problems[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("1.jsonl", '{"output": "a", "score": 1}'),
        ("chart.csv", "Step,a - reward\n1,1\n"),
        ("checkpoint-1/trainer_state.json", '{"log_history": [{"step": 1, "reward": 1}]}'),
    ],
)
def test_a_run_does_not_hide_the_others_in_its_folder(tmp_path, name, text):
    write(tmp_path / name, text)
    save_state(tmp_path / "other/checkpoint-2", 2)
    assert sorted(run["step"] for run in list_runs(tmp_path)) == [1, 2]
    assert f"other logs too, such as {tmp_path / 'other'}" in Run(tmp_path).problems[0]


def test_numbered_files_of_metrics_are_runs_of_their_own(tmp_path):
    for seed in (0, 1):
        write(tmp_path / f"{seed}.jsonl", json.dumps({"step": 1, "reward": seed}))
    assert sorted(run["reward"] for run in list_runs(tmp_path)) == [0, 1]


def test_the_folder_of_torchrls_csv_logger(tmp_path):
    for steps, reward in [(range(6), 0.0), (range(3, 5), 1.0)]:
        logger = CSVLogger("run", log_dir=tmp_path)
        logger.log_hparams({"lr": 0.1, "hf_token": "abc"})
        for step in steps:
            logger.log_scalar("buffer/reward_mean", reward, step)
    logger.log_scalar("eval/reward", 7.0, 1)
    with (tmp_path / "run/scalars/buffer/reward_mean.csv").open("a") as file:
        file.write("5,1.2")
    for path in ("", "run", "run/scalars", "run/scalars/buffer/reward_mean.csv"):
        assert rewards(tmp_path / path) == {0: 0, 1: 0, 2: 0, 3: 1, 4: 1}
    run = Run(tmp_path / "run@1")
    assert run.signals()["eval_reward"].to_pylist() == [None, 7, None, None, None, None]
    assert Run(tmp_path).config == {"lr": "0.1", "hf_token": "<redacted>"}
    assert "line 9" in run.problems[0]


@pytest.mark.parametrize("text", ["0;0,5\r\n1;2\r\n", '"0"\t"0.5"\n1\t2\n', "Title\n0,.5,\n1,2,\n"])
def test_a_file_of_the_csv_logger_that_a_spreadsheet_saved_again(tmp_path, text):
    write(tmp_path / "scalars/reward.csv", text)
    assert rewards(tmp_path) == {0: 0.5, 1: 2}


def test_signals_on_axes_that_cannot_be_aligned_are_marked(tmp_path):
    write(tmp_path / "scalars/kl.csv", "".join(f"{n},1\n" for n in range(10)))
    write(tmp_path / "scalars/reward.csv", "".join(f"{n},1\n" for n in range(100)))
    assert Run(tmp_path).shares_an_axis
    write(tmp_path / "scalars/reward.csv", "".join(f"{n * 512},1\n" for n in range(10)))
    run = Run(tmp_path)
    assert not run.shares_an_axis
    assert "kl and reward seem to count steps in different ways" in run.problems[0]


def test_other_axes_are_aligned_by_time():
    def points(steps, times):
        return Points(np.array(steps), np.zeros(len(steps)), np.array(times, float))

    metrics = {
        "reward": points(range(1, 21), range(100, 2001, 100)),
        "loss": points([8, 80, 152], [110, 990, 1910]),
        "slow_eval": points([5, 15], [700, 1800]),
        "later_eval": points([5, 15], [5000, 6000]),
    }
    problems = []
    steps = {name: p.steps.tolist() for name, p in axes.aligned(metrics, problems.append).items()}
    assert (steps["loss"], steps["slow_eval"], steps["later_eval"]) == (
        [1, 10, 19],
        [5, 15],
        [5, 15],
    )
    assert "such as loss" in problems[0]


def test_the_charts_of_a_folder_are_one_run(tmp_path):
    header = '"Step","a - 1 - {0}","a - 1 - {0}__MIN","a - 1 - {0}__MAX","b - {0}"\n'
    write(tmp_path / "r.csv", header.format("reward") + '"1","2","0","9",""\n"2","3","0","9","4"')
    write(tmp_path / "k.csv", header.format("kl") + '"2","5","0","9","6"')
    run = Run(f"{tmp_path}::a - 1")
    assert run.metrics().to_pydict() == {"step": [1, 2], "kl": [None, 5], "reward": [2, 3]}
    assert (len(run.attempts()), rewards(f"{tmp_path}/r.csv::b")) == (1, {2: 4})
    write(tmp_path / "e.csv", '"train/global_step","b - entropy"\n"1","1"')
    with pytest.raises(RecordingError, match="different x axes"):
        Run(f"{tmp_path}::b")


def test_a_chart_of_many_runs(tmp_path):
    names = [f"{'run' * 50}{number}" for number in range(500)]
    header = "".join(f',"{name} - reward"' for name in names)
    chart = write(tmp_path / "c.csv", f'"Step"{header}\n1,{",".join(map(str, range(500)))}\n')
    assert rewards(f"{chart}::{names[-1]}") == {1: 499}


def test_a_chart_over_time_needs_its_steps(tmp_path):
    header = '"Relative Time (Process)","a - reward","a - reward__MIN"'
    assert rewards(write(tmp_path / "c.csv", f'{header},"a - _step"\n"9.5","1","1","3"')) == {3: 1}
    with pytest.raises(RecordingError, match="over Step"):
        Run(write(tmp_path / "c.csv", f'{header}\n"9.5","1","1"'))


def test_a_ray_tune_trial(tmp_path):
    learners = {"default_policy": {"mean_kl_loss": 0.5}}
    row = {"env_runners": {"episode_return_mean": 3}, "learners": learners, "step": 99, "pid": 7}
    row |= {"done": False, "training_iteration": 1, "config": {"lr": 0.1}}
    write(tmp_path / "trial/result.json", json.dumps(row) + "\n")
    write(tmp_path / "trial/error.txt", "Failure # 1\nValueError: nan\n")
    run = Run(tmp_path)
    assert run.signals().to_pylist() == [{"step": 1, "reward_mean": 3, "kl_to_old": 0.5}]
    assert (run.status, run.config, len(run.metric_names())) == ("failed", {"lr": 0.1}, 3)
    assert run.error.endswith("ValueError: nan")


@pytest.mark.parametrize("name", ["result.json", "progress.csv"])
def test_a_ray_tune_trial_keeps_real_nans_and_drops_placeholders(tmp_path, name):
    from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback

    class Trial:
        local_path, config, storage = str(tmp_path), {}, None
        init_local_path = staticmethod(lambda: None)

    nan, trial = np.nan, Trial()
    # Sound, then no episode ended, then no update was made, then diverged.
    rows = [(1, 9, 0.5, 32), (nan, nan, 0.5, 32), (1, 9, nan, nan), (nan, 9, np.float32(nan), 32)]
    for writer in JsonLoggerCallback(), CSVLoggerCallback():
        writer._restore_from_remote = lambda *_: None
        for step, (reward, length, loss, batch) in enumerate(rows, 1):
            episodes = {"episode_return_mean": reward, "episode_len_mean": length}
            learners = {"p": {"policy_loss": loss, "module_train_batch_size_mean": batch}}
            result = {"training_iteration": step, "env_runners": episodes, "learners": learners}
            writer.log_trial_result(step, trial, result)
        writer.log_trial_end(trial)
    signals = Run(tmp_path / name).signals().to_pydict()
    assert str(signals["reward_mean"]) == "[1.0, None, 1.0, nan]"
    assert str(signals["loss"]) == "[0.5, 0.5, None, nan]"


def test_an_rlprobe_recording_is_what_rlprobe_reads(tmp_path):
    synth = pytest.importorskip("rlprobe.testing.synth")
    from rlprobe.storage import RunReader

    theirs, run = RunReader(synth.generate_run(tmp_path, "kl_blowup", n_steps=30)), Run(tmp_path)
    signals, steps = run.signals().to_pydict(), theirs.steps()
    for signal, field in [("step", "step"), ("kl", "kl_mean"), ("advantage_std", "adv_std")]:
        assert signals[signal] == [getattr(step, field) for step in steps]
    first_quarter = [np.mean(s.kl_positional[: len(s.kl_positional) // 4]) for s in steps]
    assert signals["kl_quarter_1"] == pytest.approx(first_quarter)
    for name in steps[0].reward_components:
        assert signals[f"reward/{name}"] == [step.reward_components[name] for step in steps]
    assert [(s["completion_text"], s["reward_total"]) for s in run.samples().to_pylist()] == [
        (sample.completion_text, sample.reward_total) for sample in theirs.samples()
    ]
    assert run.events()["kind"].to_pylist() == [event.kind for event in theirs.events()]
    assert (run.config, run.problems) == (theirs.manifest.trainer_config, [])
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"schema_version": 1', '"schema_version": 2'))
    with pytest.raises(RecordingError, match="schema_version"):
        Run(tmp_path)
