import json
import re
import subprocess
import sys

import pytest

from torchrl_obs import Recorder
from torchrl_obs.doctor.synth import synthesize

COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    synthesize(folder / "healthy")
    synthesize(folder / "sick", "kl_blowup")
    synthesize(folder / "slow", "straggler_rank")
    return folder


def test_json_and_exit_statuses(cli, runs):
    assert cli("doctor", runs / "healthy", "--json").json()["findings"] == []
    assert cli("doctor", runs / "slow", "--json").json()["findings"] != []
    assert cli("doctor", runs / "sick").status == 1
    result = cli("doctor", runs / "sick", "--json")
    report = json.loads(result.out)
    first = report["findings"][0]
    assert (result.status, first["signature"], first["severity"]) == (1, "kl_blowup", "critical")
    assert first.keys() >= {"onset_step", "confidence", "explanation", "evidence", "actions"}
    assert (report["halt_step"], report["run"]["algorithm"]) == (None, "synthetic")
    assert report["not_checked"][0]["signature"] == "straggler_rank"


def test_replay(cli, runs):
    step = json.loads(cli("doctor", runs / "sick", "--replay", "--json").out)["halt_step"]
    assert 248 < step < 500
    assert f"stopped it at step {step}," in cli("doctor", runs / "sick", "--replay").out
    assert "would not have stopped" in cli("doctor", runs / "healthy", "--replay").out


def test_config_and_signal(cli, runs, tmp_path):
    def found(*options):
        report = json.loads(cli("doctor", runs / "sick", "--json", *options).out)
        return "kl_blowup" in [finding["signature"] for finding in report["findings"]]

    (config := tmp_path / "doctor.toml").write_text("[kl_blowup]\nenabled = false\n")
    assert (found(), found("--config", config), found("--signal", "kl=lr")) == (True, False, False)
    config.write_text("[kl_blowp]\n")
    for command in ("doctor", "watch"):
        assert "Did you mean kl_blowup" in cli(command, runs / "sick", "--config", config).refusal()
    assert "does not exist" in cli("doctor", tmp_path / "none").refusal()


@pytest.mark.parametrize("width", [50, 80, 120])
def test_the_terminal_view_tells_the_story_in_order(terminal, runs, width):
    text = COLOUR.sub("", terminal("doctor", runs / "sick", width=width))
    assert max(map(len, text.splitlines())) <= width
    story = r"sick \(synthetic\).*CRITICAL +kl_blowup.*first +kl_blowup from step (\d+).*█.*\^ \1"
    story += r".*then +reward_collapse.*checkpoint .*ckpt-250.*rollouts .*try .*Not checked"
    assert re.search(story, text, re.DOTALL)


def test_the_marker_is_under_the_onset(terminal, tmp_path):
    with Recorder(tmp_path) as rec:
        for step in range(640):
            rec.log_step(step, reward_mean=(step < 400) + step % 3 / 100)
    lines = COLOUR.sub("", terminal("doctor", tmp_path)).splitlines()
    row = next(index for index, line in enumerate(lines) if "█▁" in line)
    assert lines[row + 1].index("^ 400") == lines[row].index("▁")


def test_what_is_not_checked_is_brief_only_in_a_terminal(cli, terminal, tmp_path):
    (log := tmp_path / "log.csv").write_text("step,loss\n1,0.5\n")
    lines = COLOUR.sub("", terminal("doctor", log)).splitlines()
    assert "Nothing could be checked." in lines
    assert len(lines) < 32
    assert "ref_log_probs" not in "".join(lines)
    assert "ref_log_probs" in terminal("doctor", log, "--full")
    assert "ref_log_probs" in dict(row for row in cli("doctor", log).rows() if row[1:])["kl_blowup"]


def test_model_text_stays_text(cli, terminal, tmp_path):
    evil = "[bold]\x1b]0;x\x07\u202e"
    for name, fall in [("a", 0), ("b", 1)]:
        with Recorder(tmp_path / name, trainer_config={evil: evil + name}) as rec:
            for step in range(100):
                reward = 1 - fall * (step >= 50) + step % 3 / 100
                rec.log_step(step, reward_mean=reward)
                rec.log_event("checkpoint", message=evil)
                text = f"so {evil} it is" if step >= 50 else "fine"
                sample = {"prompt_text": evil, "completion_text": text, "reward_total": reward}
                rec.log_samples(step, [sample] * 2)
    for command in (["doctor", tmp_path / "b"], ["diff", tmp_path / "a", tmp_path / "b"]):
        for output in (cli(*command).out, COLOUR.sub("", terminal(*command, width=120))):
            assert output.count(r"[bold]\x1b]0;x\x07\u202e") >= 3
            assert not re.search("[\x1b\x07\u202e]", output)


def test_diff(cli, terminal, runs):
    a, b = runs / "healthy", runs / "sick"
    result = cli("diff", a, b, "--json", "--prompts", 3).json()
    assert result["config"] == [{"key": "loss.kl_coef", "a": 0.01, "b": 0}]
    assert (result["signals"][0]["signal"], len(result["prompts"])) == ("kl", 3)
    assert ["loss.kl_coef", "0.01", "0.0"] in cli("diff", a, b).rows()
    assert "None parts" in cli("diff", a, f"{a}@1").out
    assert "no attempt 2" in cli("diff", a, f"{a}@2").refusal()
    text = COLOUR.sub("", terminal("diff", a, b))
    assert max(map(len, text.splitlines())) <= 80
    assert re.search(r"\nkl +2[45]\d +0\.0\d+ +\d+\.\d+ +[▁-█]+ +[▁-█]+", text)


def test_diff_leads_with_the_rewards_and_keeps_the_order_of_signals(cli, tmp_path):
    for name, fall in ("a", 0), ("b", 0.5):
        with Recorder(tmp_path / name) as rec:
            for step in range(100):
                rewards = {
                    "reward_mean": 1 - fall * (step >= 40),
                    "eval_reward": 0.75 - fall * (step >= 60),
                }
                rec.log_step(step, grad_norm=1 + 20 * fall * (step >= 20), **rewards)
    rows = cli("diff", tmp_path / "a", tmp_path / "b").rows()
    start = rows.index(["Rewards that part"])
    assert rows[start + 1 : start + 3] == [
        ["held-out", "0.75 in A and 0.25 in B, apart from step 60"],
        ["training", "1 in A and 0.5 in B, apart from step 40"],
    ]
    assert [row[0] for row in rows[start + 6 :][:3]] == ["grad_norm", "reward_mean", "eval_reward"]
    assert "Rewards that part" not in cli("diff", tmp_path / "a", tmp_path / "a").out


def test_synth_is_marked_and_never_overwrites(cli, tmp_path):
    made = cli("synth", tmp_path / "a", "--pathology", "no_learning", "--n-steps", 60, "--json")
    assert made.json()["onset_step"] == 1
    Recorder(tmp_path / "real").close()
    marks = {row[0]: row[-1] for row in cli("ls", tmp_path).rows()}
    assert (marks["a"], marks["real"]) == ("synthetic", "-")
    for command in (["show"], ["show", "--step", 5], ["samples"], ["doctor"]):
        result = cli(*command, tmp_path / "a")
        assert "synthetic" in (result.out + result.err).replace(str(tmp_path), "")
    assert "holds a recording" in cli("synth", tmp_path / "a").refusal()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--pathology", "flu"], "Use: kl_blowup"),
        (["--n-steps", 0], "50 to 2,000,000 steps"),
        (["--n-steps", 10**12], "50 to 2,000,000 steps"),
        (["--seed", -1], "0 or more"),
    ],
)
def test_synth_refuses_bad_options(cli, tmp_path, options, cause):
    assert cause in cli("synth", tmp_path / "a", *options).refusal()
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(
    ("arguments", "spared"),
    [(["--help"], "numpy"), (["ls"], "numpy"), (["doctor", "sick"], "pandas")],
)
def test_commands_import_only_what_they_need(runs, arguments, spared):
    script = "import atexit, sys, torchrl_obs.cli as cli\n"
    script += "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); cli.main()"
    command = [sys.executable, "-c", script, *arguments]
    modules = subprocess.run(command, cwd=runs, capture_output=True, text=True).stderr.split()
    assert "typer" in modules
    assert spared not in modules


def test_a_deleted_checkpoint_and_a_late_failure_are_explained(cli, tmp_path):
    with Recorder(tmp_path) as rec:
        for step in range(1, 116):
            rec.log_step(step, grad_norm=1.0 if step < 105 else float("nan"))
            if step % 40 == 0:
                rec.log_event("checkpoint", message=str(tmp_path / f"ckpt-{step}"))
    out = cli("doctor", tmp_path, "--replay").out
    assert "grad_pathology: Live checks had not found it for 10 steps" in out
    assert "None from before it is on disk. The last was from step 80" in out
    (tmp_path / "ckpt-40").mkdir()
    out = cli("doctor", tmp_path).out
    assert f"from step 40 ({tmp_path}/ckpt-40)" in out
    assert "A later one, from step 80, is not on disk." in out
