import os
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from chat_server import SECRET, ChatServer

from torchrl_obs import Recorder
from torchrl_obs.doctor import registry, webhook
from torchrl_obs.doctor.findings import Symptom
from torchrl_obs.doctor.watch import Watcher, follower, silence, watcher
from torchrl_obs.recording.layout import RecordingError


class Heard:
    def __init__(self):
        self.notes, self.findings, self.endings = [], [], []
        self.note = self.notes.append

    def found(self, run, finding):
        self.findings.append((finding.signature, finding.severity))

    def ended(self, run, report):
        self.endings.append(run.status)


@pytest.fixture(autouse=True)
def clock(tmp_path, monkeypatch):
    """Only sleeping moves it. Each sleep of a watch first calls the next of ``meanwhile``."""
    clock = SimpleNamespace(now=1.0, meanwhile=[], process_time=lambda: 0.0)
    started = time.time()

    def sleep(seconds):
        clock.now += seconds
        assert clock.now < 1e6, "The watch does not end."
        if clock.meanwhile:
            clock.meanwhile.pop(0)()

    clock.sleep, clock.monotonic = sleep, lambda: clock.now
    clock.time = lambda: started + clock.now
    for module in (follower, silence, watcher, webhook):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return clock


@pytest.fixture(autouse=True)
def fever(monkeypatch):
    """The only check besides run_stalled, so that these tests do not hang on thresholds."""

    def fever(seen):
        steps, levels = seen.series.get("entropy", ([], []))
        if len(levels) and levels[-1]:
            severity = ("info", "warning", "critical")[int(levels[-1]) - 1]
            return Symptom(severity, int(steps[levels > 0][0]), 0.9, "It said <!channel>.")
        return None

    monkeypatch.setattr(
        registry, "_SIGNATURES", {"run_stalled": registry.signatures()["run_stalled"]}
    )
    registry.signature(needs="entropy", actions=["Rest."])(fever)


@pytest.fixture
def run_dir(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


@pytest.fixture
def watch(run_dir, clock):
    """Starts a watch, and gives what it tells. Its ``poll`` lets a second pass first."""

    def start(path=run_dir, url=None, **options):
        heard = Heard()
        heard.watcher = Watcher(str(path), heard, webhook=url and webhook.Webhook(url), **options)
        heard.poll = lambda seconds=1: (clock.sleep(seconds), heard.watcher.poll())
        return heard

    return start


def record(run_dir, levels, start_step=0, status=None):
    with Recorder(run_dir, start_step=start_step) as rec:
        for step, level in enumerate(levels, start_step + 1):
            rec.log_step(step, entropy=level)
        rec.close(status, status and "CUDA out of memory")


def append(log, *rows):
    with log.open("a") as file:
        file.writelines(f"{row}\n" for row in rows)


def test_a_finding_is_reported_once_and_again_only_if_it_worsens(run_dir, watch, server):
    heard = watch(url=server.url)
    with Recorder(run_dir) as rec:
        for step, level in enumerate([0, 1, 2, 2, 0, 2, 3, 3, 2, 3]):
            rec.log_step(step, entropy=level)
            heard.poll()
    assert heard.findings == [("fever", "info"), ("fever", "warning"), ("fever", "critical")]
    assert [text.split(",")[0] for text in server.accepted] == [
        "run: fever (warning",
        "run: fever (critical",
    ]
    assert "&lt;!channel&gt;" in server.accepted[0]


@pytest.mark.parametrize(("total_steps", "told_at"), [(None, 100), (2000, 200), (90, None)])
def test_a_young_run_is_given_time_to_learn(run_dir, watch, total_steps, told_at):
    @registry.signature(needs="", actions=[])
    def no_learning(seen):
        return Symptom("warning", 0, 0.9, "Flat.")

    heard, told = watch(), []
    with Recorder(run_dir, total_steps=total_steps) as rec:
        for step in range(10, min(total_steps or 300, 300), 10):
            rec.log_step(step, entropy=0)
            heard.poll()
            told += [step] if heard.findings else []
    heard.poll()
    assert (next(iter(told), None), len(heard.findings)) == (told_at, 1)


def test_a_restarted_watch_repeats_nothing_and_leaves_the_run_alone(tmp_path, watch, server):
    record(run_dir := tmp_path / "run", [0, 3], status="failed")
    files = {path: path.stat().st_mtime_ns for path in [run_dir, *run_dir.rglob("*")]}
    first = watch(url=server.url)
    first.watcher.follow(1)
    second = watch(f"{run_dir}/../run/", url=server.url)
    second.watcher.follow(1)
    assert (first.findings, second.findings) == ([("fever", "critical")], [])
    assert second.watcher.report.is_critical
    assert "reported before" in second.notes[0]
    assert len(server.accepted) == 2
    assert "failed. CUDA out of memory" in server.accepted[1]
    assert files == {path: path.stat().st_mtime_ns for path in [run_dir, *run_dir.rglob("*")]}
    [state] = (tmp_path / "state" / "torchrl_obs" / "watch").iterdir()
    assert SECRET not in state.read_text()


def test_without_a_place_for_its_state_it_warns_once_and_goes_on(tmp_path, run_dir, watch):
    (tmp_path / "state").write_text("A file, where a folder should be")
    heard = watch()
    with Recorder(run_dir) as rec:
        for step in range(3):
            rec.log_step(step, entropy=3)
            heard.poll()
    assert heard.findings == [("fever", "critical")]
    assert sum("--state" in note for note in heard.notes) == 1


def test_what_was_not_delivered_is_sent_later(run_dir, watch, server):
    server.answers = [(429, {"Retry-After": "500"})]
    heard = watch(url=server.url)
    with Recorder(run_dir) as rec:
        rec.log_step(1, entropy=3)
        heard.poll()
        rec.log_step(2, entropy=0)
        heard.poll(490)
        assert len(server.requests) == 1
        heard.poll(20)
        heard.poll(100)
    assert (len(server.accepted), len(heard.findings)) == (1, 1)


def test_what_was_not_delivered_is_sent_by_the_next_watch(run_dir, watch, server):
    record(run_dir, [3])
    server.answers = [(500, {})] * 4
    first = watch(url=server.url)
    first.watcher.follow(1)
    assert "status 500" in first.notes[1]
    assert "Not all alerts were delivered" in first.notes[2]
    assert server.accepted == []
    watch(url=server.url).watcher.follow(1)
    assert len(server.accepted) == 1


def test_an_alert_outlasts_the_watch_and_the_attempt_that_it_is_about(run_dir, watch, server):
    record(run_dir, [0, 3], status="failed")
    server.answers = [(404, {})]
    watch(url=server.url).watcher.follow(1)
    record(run_dir, [0], start_step=1)
    for _ in range(2):
        watch(url=server.url).watcher.follow(1)
        assert [text[:16] for text in server.accepted] == ["run: fever (crit", "run: The run is "]


@pytest.mark.parametrize("is_cron", [False, True])
def test_a_crash_and_a_restart_between_two_looks(run_dir, watch, server, is_cron):
    record(run_dir, [0], status="failed")  # Before anybody watched.
    heard = watch(url=server.url)
    with Recorder(run_dir, start_step=1) as rec:
        rec.log_step(2, entropy=0)
        heard.poll()
        rec.close("failed", "NCCL timeout")
    record(run_dir, [0], start_step=2, status="cancelled")
    record(run_dir, [0], start_step=3)
    for _ in range(2):
        (watch(url=server.url) if is_cron else heard).poll()
    assert server.accepted == [
        "run: Attempt 2 ended with the status failed, and the run restarted. NCCL timeout"
    ]


def test_a_crash_before_a_chosen_metric_is_logged_is_reported(run_dir, watch, server):
    heard = watch(url=server.url, signals={"eval_reward": "my/score"})
    with Recorder(run_dir) as rec:
        rec.log_step(1, entropy=0)
        heard.poll()
        rec.close("failed", "CUDA out of memory")
    heard.poll()
    assert heard.endings == ["failed"]
    assert len(server.accepted) == 1


def test_a_log_is_checked_before_and_after_a_chosen_metric_appears(tmp_path, watch):
    append(log := tmp_path / "metrics.csv", "step,entropy,mine", "1,3,")
    heard = watch(log, signals={"eval_reward": "mine"})
    heard.poll()
    assert heard.findings == [("fever", "critical")]
    append(log, "2,3,0.5")
    heard.poll()
    assert "no metric 'mine'" in heard.notes[0]
    assert heard.watcher._follower.run.signal_sources()["eval_reward"] == ["mine"]


def test_a_short_log_that_went_quiet_is_no_longer_young(tmp_path, watch):
    @registry.signature(needs="", actions=[])
    def no_learning(seen):
        return Symptom("warning", 0, 0.9, "Flat.")

    append(log := tmp_path / "metrics.csv", "step,entropy", "50,0")
    heard = watch(log)
    heard.poll()
    assert heard.findings == []
    heard.poll(4000)
    assert {name for name, _ in heard.findings} == {"no_learning", "run_stalled"}


def test_waits_for_a_run_and_ends_with_it(run_dir, watch, clock):
    recorders = []
    clock.meanwhile += [
        lambda: None,
        run_dir.mkdir,
        lambda: recorders.append(Recorder(run_dir)),
        lambda: recorders[0].log_step(1, entropy=0),
        lambda: (recorders[0].log_step(2, entropy=3), recorders[0].close()),
    ]
    heard = watch()
    heard.watcher.follow(1)
    assert (heard.findings, heard.endings) == ([("fever", "critical")], ["finished"])
    assert sum("does not exist" in note for note in heard.notes) == 1


def test_follows_a_restart(run_dir, watch, clock):
    record(run_dir, [0, 0, 3, 3], status="failed")
    clock.meanwhile += [
        lambda: None,
        lambda: record(run_dir, [3], start_step=4, status="cancelled"),  # The same fever.
        lambda: record(run_dir, [0, 3], start_step=2),  # From before it, and it comes again.
    ]
    heard = watch()
    heard.watcher.follow(1, restart_s=5)
    assert heard.findings == [("fever", "critical")] * 2
    assert heard.endings == ["failed", "cancelled", "finished"]
    assert "attempt 3" in heard.notes[-1]


def test_a_new_run_at_the_same_path_is_news(run_dir, watch):
    heard = watch()
    for _ in range(2):
        record(run_dir, [3])
        heard.poll()
        shutil.rmtree(run_dir)
        heard.poll()
    assert len(heard.findings) == 2


def test_a_log_that_appears_grows_and_is_overwritten(tmp_path, watch):
    heard = watch(log := tmp_path / "metrics.csv")
    for rows in [[], ["step,entropy,reward"], ["1,0,0.5"], ["2,3,0.5"], ["3,3,0.5"]]:
        append(log, *rows)
        heard.poll()
    assert (heard.findings, heard.endings) == ([("fever", "critical")], [])
    again = watch(log)
    again.poll()
    assert again.findings == []
    log.write_text("")
    heard.poll()
    append(log, "step,entropy,reward", "1,0,0.25", "2,3,0.5")
    heard.poll()
    assert len(heard.findings) == 2


def test_a_log_that_stops_growing_has_stalled_each_time(tmp_path, watch):
    append(log := tmp_path / "metrics.csv", "step,entropy", "0,0")
    heard = watch(log)
    for step in range(1, 12):
        for _ in range(16 if step in (5, 10) else 2):  # A step takes 100 s, and the limit is ten.
            heard.poll(100 if step in (5, 10) else 50)
        assert len(heard.findings) == step // 5
        append(log, f"{step},0")
    assert heard.findings == [("run_stalled", "warning")] * 2


def test_an_old_log_has_stalled_unless_the_config_says_not_to_check(tmp_path, watch):
    append(log := tmp_path / "metrics.csv", "step,entropy", "0,0")
    os.utime(log, (1e9, 1e9))
    for enabled in (False, True):
        heard = watch(log, config={"run_stalled": {"enabled": enabled}})
        heard.watcher.check_once()
        assert len(heard.findings) == enabled


def test_a_live_recording_that_hangs_has_stalled(run_dir, watch, clock, monkeypatch):
    heard = watch()
    with Recorder(run_dir) as rec:
        for step in range(30):
            rec.log_step(step, entropy=0)
        heard.poll()
        assert heard.findings == []
        monkeypatch.setattr(time, "time", clock.time)
        for _ in range(50):
            heard.poll(60)
    assert heard.findings == [("run_stalled", "warning"), ("run_stalled", "critical")]


def test_a_writer_that_is_killed_ends_the_watch_with_one_alert(run_dir, watch, server):
    script = (
        "import os, sys, torchrl_obs as t; t.Recorder(sys.argv[1]).log_step(1, x=0); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", script, run_dir], check=False)
    heard = watch(url=server.url)
    heard.watcher.follow(1)
    assert ([name for name, _ in heard.findings], heard.endings) == (["run_stalled"], ["lost"])
    assert len(server.accepted) == 1


@pytest.mark.parametrize(("is_growing", "most"), [(False, 45), (True, 52)])
def test_few_looks_examine_the_run(run_dir, watch, clock, monkeypatch, is_growing, most):
    examined, examine = [], follower.examine
    monkeypatch.setattr(follower, "examine", lambda *a: examined.append(1) or examine(*a))
    clock.process_time = lambda: is_growing * len(examined)  # A second for each.
    heard = watch()
    with Recorder(run_dir) as rec:
        for step in range(1000):
            rec.log_step(step * is_growing, entropy=0)
            heard.poll()
        assert 10 < len(examined) <= most
        rec.log_step(1000, entropy=3)
    heard.poll()
    assert heard.findings == [("fever", "critical")]


def test_what_no_waiting_can_cure_is_an_error(tmp_path, run_dir, watch):
    record(run_dir, [0])
    record(tmp_path / "other", [0])
    with pytest.raises(RecordingError, match="several runs"):
        watch(tmp_path).poll()
    with pytest.raises(RecordingError, match="no metric 'typo'"):
        watch(signals={"entropy": "typo"}).poll()
    with pytest.raises(RecordingError, match="does not exist"):
        watch(tmp_path / "none").watcher.check_once()
    (run_dir / "recording" / "format.json").write_text('{"format_version": 99}')
    with pytest.raises(RecordingError, match="Upgrade"):
        watch().poll()


@pytest.mark.parametrize(
    ("exists", "told"),
    [
        (True, "Last checkpoint before it"),
        (False, "No checkpoint from before it is on disk. The last"),
    ],
)
def test_an_alert_names_the_checkpoint(tmp_path, run_dir, watch, server, exists, told):
    saved = tmp_path / "ckpt-1"
    if exists:
        saved.mkdir()
    with Recorder(run_dir) as rec:
        rec.log_event("checkpoint", 1, str(saved))
        for step, level in enumerate([0, 0, 0, 3, 3]):
            rec.log_step(step, entropy=level)
    watch(url=server.url).poll()
    assert f"{told}: step 1, {saved}\n" in server.accepted[0]
