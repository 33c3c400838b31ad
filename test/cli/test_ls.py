import os
import shutil
import subprocess
import sys

import pytest

from torchrl_obs import Recorder


def test_a_row_has_status_progress_and_reward(cli, run_dir):
    header, row = cli("ls", run_dir.parent).rows()
    assert header == ["name", "status", "step", "progress", "reward", "attempts", "active"]
    assert row[:6] == ["grpo", "finished", "38", "50%", "5.42857", "1"]


def test_runs_are_found_at_any_depth_once_and_the_latest_comes_first(cli, tmp_path, monkeypatch):
    for name in ("a", "sweep/recording/b", "a/eval"):
        Recorder(tmp_path / name).close()
    (tmp_path / "latest").symlink_to("a")
    (tmp_path / "sweep" / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("nothing")
    monkeypatch.chdir(tmp_path)
    assert [r["name"] for r in cli("ls", "--json").json()] == ["a/eval", "sweep/recording/b", "a"]


def test_a_running_run_shows_its_latest_step(cli, tmp_path):
    with Recorder(tmp_path / "live") as rec:
        rec.log_step(3, reward_mean=float("nan"))
        rec.flush()
        (run,) = cli("ls", tmp_path / "live", "--json").json()
    assert (run["name"], run["status"], run["step"], run["reward"]) == ("live", "running", 3, "NaN")


@pytest.mark.parametrize("name", ["train/reward", "Mean Reward", "ray/tune/episode_reward_mean"])
def test_the_reward_is_the_one_that_show_takes(cli, tmp_path, name):
    with Recorder(tmp_path) as rec:
        rec.log_step(1, **{"eval/reward": 9, name: 2, "rollout/rewards": 0})
    assert cli("ls", tmp_path, "--json").json()[0]["reward"] == 2
    assert cli("show", tmp_path, "--json").json()["reward"] == 2


def test_an_unreadable_run_is_listed_with_the_cause(cli, run_dir):
    newer = shutil.copytree(run_dir, run_dir.with_name("newer"))
    (newer / "recording" / "format.json").write_text('{"format_version": 99}')
    result = cli("ls", run_dir.parent)
    assert [row[:2] for row in result.rows()[1:]] == [["grpo", "finished"], ["newer", "unreadable"]]
    assert "version 99" in result.err


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read anything")
@pytest.mark.parametrize("closed", [".", "recording", "recording/attempt-0001"])
def test_a_run_that_may_not_be_read_is_listed(cli, tmp_path, closed):
    Recorder(tmp_path / "private").close()
    (tmp_path / "private" / closed).chmod(0)
    rows = cli("ls", tmp_path).rows()
    (tmp_path / "private" / closed).chmod(0o700)
    assert rows[1][:2] == ["private", "unreadable"]


def test_an_empty_folder_says_how_to_record(cli, tmp_path):
    result = cli("ls", tmp_path)
    assert (result.status, result.out) == (0, "")
    assert "run_dir" in result.err
    assert cli("ls", tmp_path, "--json").json() == []


@pytest.mark.parametrize("arguments", [["ls"], ["ls", "--json"], ["--help"], ["export", "--help"]])
def test_ls_and_help_import_nothing_heavy(tmp_path, arguments):
    with Recorder(tmp_path / "run") as rec:
        rec.log_step(1, reward_mean=1)
    script = (
        "import sys; sys.modules.update(numpy=None, pyarrow=None, torch=None);"
        "from torchrl_obs.cli import main; main()"
    )
    command = [sys.executable, "-c", script, *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "run" in result.stdout


def test_progress_comes_from_the_latest_step_of_whoever_logs(cli, tmp_path):
    with Recorder(tmp_path), Recorder(tmp_path, rank=1) as rank:
        rank.log_step(50, reward_mean=0.5)
        rank.log_step(1, reward_mean=0.2)
    assert [cli("ls", tmp_path).rows()[1][column] for column in (2, 4)] == ["50", "0.5"]
