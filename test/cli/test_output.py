import os
import re
import shutil
import subprocess

import msgspec
import pytest
from rich.cells import cell_len

from torchrl_obs import Recorder
from torchrl_obs.run.storage.parts import Part

HOSTILE = "[/b][red]:smile:\x1b[2J\x9b\u2028\r"
SPELLED = r"[/b][red]:smile:\x1b[2J\x9b\u2028\r"
STYLE = re.compile(r"\x1b\[[0-9;]*m")
PROGRESS_BAR = re.compile(r"(?s)\A\x1b\[\?25l.*\x1b\[1A\x1b\[2K")
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028]")


@pytest.fixture
def hostile(tmp_path):
    path = tmp_path / HOSTILE
    rec = Recorder(path, algorithm=HOSTILE, trainer_config={HOSTILE: HOSTILE})
    with rec.phase(HOSTILE, 1):
        rec.log_metrics({HOSTILE: 1, "tab\tand\nline": 2}, 1)
    rec.log_event(HOSTILE, 1, HOSTILE)
    turn = {"role": HOSTILE, "content": HOSTILE + "\0\ud800", "tool_calls": HOSTILE}
    rec.log_samples(1, [{"turns": [turn], "group_id": HOSTILE, "reward_components": {HOSTILE: 1}}])
    rec.close("failed", HOSTILE)
    return path


@pytest.mark.parametrize(
    ("arguments", "places"),
    [
        (["ls", "{run}/../.."], 1),
        (["show", "{run}", "--config"], 11),
        (["show", "{run}", "--step", "1"], 11),
        (["samples", "{run}"], 5),
        (["show", "{run}/missing"], 1),
        (["samples", "{run}", "--sort", HOSTILE], 1),
    ],
)
def test_text_is_never_taken_for_escapes_markup_or_emoji(cli, terminal, hostile, arguments, places):
    arguments = [argument.replace("{run}", str(hostile)) for argument in arguments]
    piped = cli(*arguments)
    shown = PROGRESS_BAR.sub("", STYLE.sub("", terminal(*arguments, width=400)))
    for text in (piped.out + piped.err, shown):
        assert text.count(SPELLED) == places
        assert not CONTROL.search(text)


def test_json_keeps_text_exact_and_inert(cli, hostile):
    result = cli("samples", hostile, "--json")
    assert not CONTROL.search(result.out)
    assert result.json()["samples"][0]["group_id"] == HOSTILE


def test_a_path_that_is_not_utf8_gives_json_that_strict_parsers_take(cli, tmp_path):
    Recorder(tmp_path / "plain").close()
    (tmp_path / "plain").rename(tmp_path / os.fsdecode(b"caf\xe9"))
    assert msgspec.json.decode(cli("ls", tmp_path, "--json").out)[0]["name"] == r"caf\udce9"


def test_a_record_stays_one_line_in_a_pipe(cli, hostile):
    assert [r"tab\tand\nline", "2"] in cli("show", hostile, "--step", 1).rows()


@pytest.mark.parametrize("width", [60, 80, 140])
def test_a_terminal_gets_colour_and_lines_that_fit(terminal, tmp_path, width):
    with Recorder(tmp_path) as rec:
        for step in range(100):
            rec.log_metrics({"q" * 90: -1.234e-7 * (step + 1)}, step)
    shown = terminal("show", tmp_path, width=width)
    plain = STYLE.sub("", shown)
    assert plain != shown
    assert max(map(cell_len, plain.splitlines())) <= width
    assert plain.partition("Metrics")[2].partition("Rollouts")[0].count("q") == 90
    assert "-1.23e-5  -1.23e-5  -1.23e-7" in plain


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ls missing", "missing: No such file"),
        ("ls file", "file: Not a directory"),
        ("show missing", "does not exist"),
        ("samples file", "holds no recording"),
        ("export .", "torchrl-obs ls"),
        ("show run@7", "no attempt 7"),
        ("show newer", "version 99"),
        ("show", "Missing argument"),
        ("nothing", "No such command"),
        ("show run --step -1", "--step"),
        ("samples run --sort luck", "advantage"),
        ("samples run --window 3", "--around"),
        ("export run missing/m.csv", "Cannot write missing/m.csv"),
        ("export run file/m.csv", "Cannot write file/m.csv"),
        ("export run newer --to csv --force", "is a folder"),
        ("export run run/recording/format.json --force", "inside the recording"),
        ("export run m.xlsx", "--format"),
        ("export run a.csv -o b.csv", "not both"),
        ("export run --to parquet", "needs a DEST"),
        ("export run --to csv --json", "cannot share stdout"),
        ("export run --to tensorboard", "Name a folder"),
        ("export run file --to tensorboard", "is a file"),
        ("export run tb --to tensorboard --table samples", "only metrics"),
        ("export run --project p", "--to wandb"),
    ],
)
def test_bad_input_gets_one_line(cli, tmp_path, monkeypatch, line, cause):
    monkeypatch.chdir(tmp_path)
    for name in ("run", "newer"):
        Recorder(name).close()
    (tmp_path / "newer/recording/format.json").write_text('{"format_version": 99}')
    (tmp_path / "file").touch()
    assert cause in cli(*line.split()).refusal()
    assert sorted(os.listdir()) == ["file", "newer", "run"]


@pytest.mark.parametrize("command", ["show", "samples"])
def test_a_run_deleted_in_mid_read_gets_one_line(cli, run_dir, monkeypatch, command):
    read = Part.read

    def delete_then_read(*arguments):
        shutil.rmtree(run_dir, ignore_errors=True)
        return read(*arguments)

    monkeypatch.setattr(Part, "read", delete_then_read)
    assert "deleted" in cli(command, run_dir).refusal()


@pytest.mark.parametrize("line", ["ls .", "samples .", "export . --table samples"])
def test_a_closed_pipe_is_quiet(program, tmp_path, line):
    with Recorder(tmp_path) as rec:
        rec.log_samples(0, [{"completion_text": "x" * 100_000}])
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        command = [program, *line.split()]
        result = subprocess.run(command, cwd=tmp_path, stdout=closed, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (0, b"")


def test_an_unknown_home_and_a_link_loop_are_refused(cli, tmp_path):
    Recorder(tmp_path).close()
    (tmp_path / "loop.csv").symlink_to("loop.csv")
    assert "does not exist" in cli("show", "~no-such-user/run").refusal()
    assert "No such file" in cli("ls", "~no-such-user").refusal()
    assert "--force" in cli("export", tmp_path, tmp_path / "loop.csv").refusal()
