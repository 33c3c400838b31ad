import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from montage.trials import (
    ITERATION,
    STEPS,
    checkpoint,
    result,
    set_time,
    time_of,
    write_results,
)

from torchrl_obs.montage import MontageError
from torchrl_obs.montage.labels import Labeller
from torchrl_obs.montage.results import read_results
from torchrl_obs.montage.selection import find_checkpoints

REAL_TRIALS = Path(__file__).parents[3] / "shared" / "real-runs" / "ray_tune"
ROWS = [result(iteration) for iteration in range(1, 13)]


@pytest.fixture
def trial(tmp_path):
    """Checkpoints of iterations 3, 6 and 9 of 12, which only their times tell."""
    write_results(tmp_path, ROWS)
    for index, iteration in enumerate((3, 6, 9)):
        checkpoint(tmp_path, index).mkdir()
        set_time(checkpoint(tmp_path, index), time_of(iteration) + 2)
    return tmp_path


def labels(trial, chosen=None, warn=pytest.fail):
    found = find_checkpoints(trial, warn)
    labeller = Labeller(trial, found, warn)
    return [labeller.label(found[index]) for index in chosen or range(len(found))]


def iterations(trial, *arguments, **options):
    return [label.iteration for label in labels(trial, *arguments, **options)]


def put(folder, name, content):
    """Leaves the folder's time as it was."""
    time = folder.stat().st_mtime
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    set_time(folder, time)
    return folder / name


def lose_times(trial, *times):
    for index, time in enumerate(times):
        for path in (*checkpoint(trial, index).iterdir(), checkpoint(trial, index)):
            set_time(path, time)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sidecar_needs_no_results(trial, encoding):
    (trial / "result.json").write_text("damaged")
    stated = json.dumps({ITERATION: "250", STEPS: 1020000.0, "other": []})
    put(checkpoint(trial, 1), "video_labels.json", stated.encode(encoding))
    assert [label.text for label in labels(trial, [1])] == ["iter=250, timestep=1.02e+06"]


@pytest.mark.parametrize(
    "content",
    ["", "{", "[1]", json.dumps({ITERATION: 1})]
    + [json.dumps({ITERATION: bad, STEPS: 1}) for bad in (None, True, [1], "x", -1, float("inf"))],
)
def test_a_bad_sidecar_warns_and_falls_back(trial, content):
    put(checkpoint(trial, 1), "video_labels.json", content)
    warnings = []
    assert labels(trial, [1], warnings.append) == [(6, 24000, "file time")]
    assert ["video_labels.json" in warning for warning in warnings] == [True]


def test_markers_come_before_the_folder(trial):
    folder = checkpoint(trial, 1)
    set_time(put(folder, "algorithm_state.pkl", b"no pickle"), time_of(5))
    assert iterations(trial) == [3, 5, 9]
    set_time(put(folder, "rllib_checkpoint.json", "{}"), time_of(7))
    assert iterations(trial) == [3, 7, 9]


@pytest.mark.parametrize(("offset", "iteration"), [(30, 6), (-30, 5)])
def test_the_earlier_row_wins_a_tie(trial, offset, iteration):
    set_time(checkpoint(trial, 1), time_of(6) + offset)
    assert iterations(trial, [1]) == [iteration]


@pytest.mark.parametrize(("offset", "iteration"), [(-29, 6), (31, 7)])
def test_a_nearer_row_that_ended_after_the_save_wins_but_not_in_silence(trial, offset, iteration):
    set_time(checkpoint(trial, 1), time_of(6) + offset)
    warnings = []
    assert iterations(trial, [1], warnings.append) == [iteration]
    assert f"the last to end before that time was {iteration - 1}" in warnings[0]


@pytest.mark.parametrize("saved", [(3, 12, 12), (3, 3, 9), (3, 3)])
def test_an_iteration_may_be_saved_twice(trial, saved):
    if len(saved) == 2:
        checkpoint(trial, 2).rmdir()
    lose_times(trial, *(time_of(iteration) + index for index, iteration in enumerate(saved)))
    warnings = []
    assert iterations(trial, warn=warnings.append) == list(saved)
    assert ["but so is checkpoint_" in warning for warning in warnings] == [True, True]


@pytest.mark.parametrize("has_sidecar", [False, True])
def test_a_checkpoint_that_was_touched_does_not_stop_the_others(trial, has_sidecar):
    if has_sidecar:
        put(checkpoint(trial, 0), "video_labels.json", json.dumps(result(3)))
    set_time(checkpoint(trial, 0), time_of(11 if has_sidecar else 12) + 20)
    assert iterations(trial, [1, 2]) == [6, 9]


def test_a_touched_checkpoint_among_ones_with_sidecars_is_refused(trial):
    for index, iteration in ((0, 3), (2, 9)):
        put(checkpoint(trial, index), "video_labels.json", json.dumps(result(iteration)))
    set_time(checkpoint(trial, 1), time_of(12) + 20)
    with pytest.raises(MontageError, match=r"iteration 12, and that of checkpoint_000002 to 9"):
        labels(trial)


def test_a_gap_of_300_seconds_is_the_most(trial):
    set_time(checkpoint(trial, 2), time_of(12) + 300)
    assert iterations(trial) == [3, 6, 12]
    set_time(checkpoint(trial, 2), time_of(12) + 301)
    assert iterations(trial, [0, 1]) == [3, 6]
    with pytest.raises(MontageError, match=r"checkpoint_000002.* 301 s .*cp -a"):
        labels(trial)


@pytest.mark.parametrize("chosen", [0, 1, 2])
@pytest.mark.parametrize(
    "seconds_after_the_end", [(9e6,) * 3, (20, 21, 22), (22, 21, 20), (-200,) * 3, (320, 310, 299)]
)
def test_lost_times_stop_with_the_cause(trial, chosen, seconds_after_the_end):
    lose_times(trial, *(time_of(12) + seconds for seconds in seconds_after_the_end))
    with pytest.raises(MontageError, match="A copy loses the times"):
        labels(trial, [chosen])


def test_a_time_that_nothing_bears_out_is_not_silent(trial):
    for index in (1, 2):
        checkpoint(trial, index).rmdir()
    assert iterations(trial) == [3]
    lose_times(trial, time_of(12) + 100)
    warnings = []
    assert iterations(trial, warn=warnings.append) == [12]
    assert "no other checkpoint bears that out" in warnings[0]


def test_a_slow_copy_during_training_is_not_silent(trial):
    lose_times(trial, time_of(12) + 9, time_of(12) + 5, time_of(11))
    warnings = []
    labels(trial, [2], warnings.append)
    assert "no other checkpoint bears that out" in warnings[0]


def test_iterations_that_end_in_the_same_second_are_not_silent(trial):
    write_results(trial, [result(3), result(6), result(7, timestamp=time_of(6)), result(9)])
    warnings = []
    assert iterations(trial, warn=warnings.append) == [3, 6, 9]
    assert "the last to end before that time was 7" in warnings[0]


def test_results_that_name_their_checkpoints_need_no_times(trial):
    names = {2: 1, 3: 0, 6: 1, 9: 2}  # The second checkpoint was overwritten.
    rows = [
        result(i, checkpoint_dir_name=checkpoint(trial, names[i]).name if i in names else None)
        for i in range(1, 13)
    ]
    write_results(trial, rows)
    lose_times(trial, *[time_of(12) + 5] * 3)
    assert labels(trial) == [(i, 4000 * i, "results") for i in (3, 6, 9)]


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_the_state_tells_its_iteration_without_being_loaded(trial, protocol):
    for index, iteration in enumerate((3, 6, 9)):
        state = {"stop_on": [ITERATION, "x"], "code": MakesFolder(trial / "ran"), "steps": 77}
        content = pickle.dumps(state | {ITERATION: iteration}, protocol)
        put(checkpoint(trial, index), "algorithm_state.pkl", content)
    lose_times(trial, *[time_of(12) + 5] * 3)
    assert labels(trial) == [(i, 4000 * i, "state") for i in (3, 6, 9)]
    assert not (trial / "ran").exists()
    write_results(trial, ROWS[:8])
    with pytest.raises(MontageError, match="saved at iteration 9, which the results lack"):
        labels(trial)


def test_a_state_with_two_iterations_is_not_believed(trial):
    state = {"stop": {ITERATION: 12}, ITERATION: 6}
    set_time(put(checkpoint(trial, 1), "algorithm_state.pkl", pickle.dumps(state)), time_of(6))
    assert labels(trial, [1]) == [(6, 24000, "file time")]


@given(
    saved=st.sets(st.integers(1, 12), min_size=2),
    copied=st.none() | st.integers(0, 400),
    data=st.data(),
)
def test_a_label_is_right_or_refused(tmp_path_factory, saved, copied, data):
    write_results(trial := tmp_path_factory.mktemp("trial"), ROWS)
    for index, iteration in enumerate(saved := sorted(saved)):
        checkpoint(trial, index).mkdir()
        time = time_of(iteration) if copied is None else time_of(12) + copied
        set_time(checkpoint(trial, index), time + data.draw(st.integers(0, 25)))
    chosen = data.draw(st.integers(0, len(saved) - 1))
    if copied is None:
        assert iterations(trial, [chosen]) == [saved[chosen]]
    else:
        with pytest.raises(MontageError):
            labels(trial, [chosen])


def test_a_half_written_last_line_is_skipped(trial):
    write_results(trial, ROWS, end='\n\n{"training_iteration": 13, "num_env')
    warnings = []
    assert iterations(trial, warn=warnings.append) == [3, 6, 9]
    assert ["line 15" in warning for warning in warnings] == [True]


def test_progress_csv_is_read_only_without_result_json(trial):
    lines = [f"{i},{i * 1000}.0,{time_of(i)}\n" for i in range(1, 13)]
    header = f"{ITERATION},env_runners/{STEPS},timestamp\n"
    (trial / "progress.csv").write_text(header + "".join(lines) + "13,13")
    assert [label.steps for label in labels(trial)] == [12000, 24000, 36000]
    (trial / "result.json").unlink()
    assert [label.steps for label in labels(trial, warn=print)] == [3000, 6000, 9000]


def test_a_very_wide_progress_csv(tmp_path):
    names = [f"learners/policy/some_long_name_{i}" for i in range(3000)]
    lines = [[*names, ITERATION, STEPS, "timestamp"], ["0"] * 3000 + ["1", "50", "9"]]
    (tmp_path / "progress.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    assert read_results(tmp_path, pytest.fail) == [(1, 50, 9, None)]


@pytest.mark.parametrize(
    "steps",
    [
        {"env_runners": {STEPS: 900, "num_env_steps_sampled": 100}},
        {"timesteps_total": 900},
        {"num_env_steps_sampled": 900},
        {STEPS: 900, "timesteps_total": 0},
    ],
)
def test_the_places_of_the_step_count(tmp_path, steps):
    write_results(tmp_path, [{ITERATION: 9, "timestamp": 5, "loss": float("nan"), **steps}])
    assert read_results(tmp_path, pytest.fail) == [(9, 900, 5, None)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "neither result.json nor progress.csv"),
        ("\n\n", "has no rows"),
        (f"{{broken\n{json.dumps(ROWS[0])}\n", "damaged at line 1"),
        (json.dumps({ITERATION: 1, STEPS: 1}), "Row 1 of .* has no timestamp"),
        (json.dumps(ROWS[0] | {STEPS: "many"}), f"'many' as its {STEPS}"),
    ],
)
def test_bad_results(trial, content, cause):
    (trial / "result.json").unlink()
    if content is not None:
        (trial / "result.json").write_text(content)
    with pytest.raises(MontageError, match=f"checkpoint_000000. It has no video_labels.*{cause}"):
        labels(trial)


@pytest.mark.skipif(not REAL_TRIALS.exists(), reason="needs the real trials in ../shared")
@pytest.mark.parametrize("name", ["rllib1-ppo-model1", "rllib2-ppo-mimo", "rllib2-dqn-mimo"])
def test_real_results(tmp_path, name):
    rows = map(json.loads, (REAL_TRIALS / name / "result.json").read_text().splitlines())
    expected = [(r[ITERATION], r["timesteps_total"], r["timestamp"], None) for r in rows]
    shutil.copy(REAL_TRIALS / name / "progress.csv", tmp_path)
    assert read_results(REAL_TRIALS / name, pytest.fail) == expected
    assert read_results(tmp_path, pytest.fail) == expected
