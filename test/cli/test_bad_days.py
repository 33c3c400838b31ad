"""Every command, with a failing disk, pipe or input. None may crash, or leave half a result."""

import json
import os
import shutil
import subprocess
import sys

import dump_files
import mishaps
import pytest
import trace_files
from montage import trials

from torchrl_obs import Recorder, Run
from torchrl_obs.cli.commands import COMMANDS, GROUPS
from torchrl_obs.recording import journal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It needs fork and /dev/full.")

LINES = [
    "ls IN",
    "show IN/run",
    "samples IN/run",
    "doctor IN/run",
    "watch IN/run --once",
    "diff IN/run IN/log.csv",
    "report IN/run -o OUT/new.html",
    "dashboard IN --port 0",
    "open --no-browser",
    "set-password --remove",
    "export IN/run OUT/new.parquet --table samples",
    "import IN/log.csv OUT/new",
    "import IN/run OUT/new",
    "cleanup IN --older-than-days 0",
    "montage IN/trial --num-videos 1 -o OUT/new.mp4",
    "synth OUT/new --n-steps 50",
    "profile timeline IN/traces --workers 1 -o OUT/new.parquet",
    "profile memory IN/memory --workers 1 -o OUT/new.parquet",
    "profile experts IN/experts --workers 1 -o OUT/new.parquet",
    "profile check IN/traces --workers 1",
    "profile preprocess IN/memory",
]
ODD = os.fsdecode(b"./-a b\n[c]*@2::d~%20#'caf\xe9")
# The call in mishaps.py, and the exit statuses that may follow, beside that of a good day.
MISHAPS = {
    "odd paths": (None, ()),
    "read-only": (None, (2,)),
    "full disk": (["full_disk"], (2,)),
    "full stdout": (["full_output", 1], (2,)),
    "closed pipe": (["closed_pipe", 1, 2], (0,)),
    "closed streams": (["closed_streams"], ()),
    "Ctrl-C": (["ctrl_c", 5], (130,)),
    "deleted": (["deleted", 13], (1, 2)),
}
GOOD_DAY = {"dashboard": 130, "open": 2}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal, "SEGMENT_BYTES", 500)
        with Recorder(folder / "run") as rec:
            for step in range(20):
                rec.log_step(step, reward_mean=0.5)
                rec.log_samples(step, [{"completion_text": "4", "reward_total": 0.5}])
    Recorder(folder / "old").close("failed")
    (folder / "log.csv").write_text("step,reward\n1,0.5\n2,0.75\n")
    trace_files.torch_trace(folder / "traces", trace_files.training_step(500))
    dump_files.write_ascend(folder / "memory", dump_files.memory_csv([("a", 1, 1.25, 5.5)]))
    dump_files.write_group_lists(folder / "experts", [[1, 2, 3]])
    trials.make_trial(folder / "trial", [[0, 9]])
    return folder


@pytest.fixture(scope="module")
def server():
    # Root obeys the modes of files only without these capabilities.
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("Root may write anywhere.")
    command = [*(unprivileged if os.geteuid() == 0 else ()), sys.executable, mishaps.__file__]
    environment = os.environ | {"PYTHONUNBUFFERED": "", "OPENBLAS_NUM_THREADS": "1"}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, env=environment, **pipes) as process:
        yield process


@pytest.fixture
def run(server, inputs, tmp_path):
    def run(line, mishap=None, prefix=""):
        words = [
            w.replace("IN", f"{prefix}in").replace("OUT", f"{prefix}out") for w in line.split()
        ]
        job = {"folder": str(tmp_path), "arguments": words, "mishap": mishap}
        print(json.dumps(job), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())

    shutil.copytree(inputs, tmp_path / "in")
    (tmp_path / "out").mkdir()
    yield run
    subprocess.run(["chmod", "-R", "u+rwX", tmp_path], check=True)


def test_the_lines_cover_every_command():
    groups = {" ".join(line.split()[: 1 + (line.split()[0] in GROUPS)]) for line in LINES}
    assert len(groups) == len(COMMANDS) + sum(len(group.COMMANDS) for group in GROUPS.values())


@pytest.mark.parametrize("day", MISHAPS)
@pytest.mark.parametrize("line", LINES)
def test_a_bad_day(run, tmp_path, line, day):
    (mishap, statuses), prefix = MISHAPS[day], ODD if day == "odd paths" else ""
    for name in ("in", "out"):
        (tmp_path / name).rename(tmp_path / f"{prefix}{name}")
    if day == "read-only":
        subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    status, said = run(line, mishap, prefix)

    assert "Traceback" not in said, said
    assert status in (GOOD_DAY.get(line.split()[0], 0), *statuses), said
    assert not list(tmp_path.rglob("*.tmp"))
    if status == 2 and day != "closed pipe":
        assert said.count("torchrl-obs: ") == 1 or "was not removed" in said
        assert "[(" not in said  # Python's own list of errors.
    if "OUT" in line and day in ("full disk", "read-only"):
        assert (status, list((tmp_path / "out").rglob("*.*"))) == (2, [])
        assert "out" in said
    if day == "odd paths":
        assert "Warning: " not in said
    if day != "deleted":
        kept = Run(tmp_path / f"{prefix}in" / "run")
        assert (len(kept.metrics()), len(kept.samples()), kept.problems) == (20, 20, [])


@pytest.mark.parametrize("mishap", [["closed_pipe", 2], ["full_output", 2]])
def test_a_failing_stderr_changes_no_status(run, mishap):
    assert run("show IN/missing", mishap)[0] == 2
    assert run("export IN/run OUT/new.csv", mishap)[0] == 0


@pytest.mark.parametrize("line", ["doctor IN/run", "export IN/run OUT/old.csv --force"])
def test_a_run_that_may_not_be_read_is_not_taken_for_an_empty_one(run, tmp_path, line):
    (tmp_path / "out/old.csv").write_text("an earlier export")
    for path in (tmp_path / "in/run/recording/attempt-0001").iterdir():
        path.chmod(0)
    status, said = run(line)
    assert (status, said.count("\n")) == (2, 1)
    assert "Permission denied" in said
    assert (tmp_path / "out/old.csv").read_text() == "an earlier export"


def test_the_import_of_a_read_only_run_can_be_resumed(run, tmp_path):
    subprocess.run(["chmod", "-R", "a-w", tmp_path / "in"], check=True)
    assert run("import IN/run OUT/copy")[0] == 0
    assert all(os.stat(path).st_mode & 0o200 for path in (tmp_path / "out").rglob("*"))
