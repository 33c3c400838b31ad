"""A backend that waits on the network holds up neither the loop nor ``close()``."""

import http.server
import sqlite3
import subprocess
import sys
import threading
import time

import pytest
from batches import Spy
from torchrl.record.loggers import CSVLogger, MLFlowLogger

from torchrl_obs import PostTrainingLogger
from torchrl_obs.logger.backends import queued
from torchrl_obs.relay import outbox


class Gated(Spy):
    """Hangs until its gate is opened."""

    def __init__(self):
        super().__init__()
        self.gate = threading.Event()

    def log_metrics(self, metrics, step=None):
        self.gate.wait()
        super().log_metrics(metrics, step)


@pytest.fixture
def gated(monkeypatch):
    monkeypatch.setattr(queued, "_LONGEST_WAIT_S", 0.1)
    backend = Gated()
    yield backend
    backend.gate.set()


def test_what_was_queued_arrives_in_order_and_unchanged(gated, warned):
    healthy = Spy()
    with PostTrainingLogger([gated, healthy]) as obs:
        for step in range(50):
            obs.log_metrics({"n": step}, step).clear()
        assert gated.calls == []
        gated.gate.set()
    assert gated.calls == healthy.calls == [(step, {"n": step}) for step in range(50)]
    assert warned() == []


def test_close_gives_up_on_a_backend_that_hangs(gated, warned, monkeypatch):
    monkeypatch.setattr(outbox, "STALL_S", 0.5)
    with PostTrainingLogger(gated) as obs:
        obs.log_metrics({"n": 1})
        obs.log_metrics({"n": 2})
    [warning] = warned()
    assert "3 calls have not reached Gated" in warning  # The flush is one.


def test_an_overflow_is_counted(gated, warned, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_ITEMS", 10)
    with PostTrainingLogger(gated) as obs:
        for step in range(25):
            obs.log_metrics({"n": step}, step)
        assert "10 calls are waiting for Gated" in warned()[0]
        gated.gate.set()
        while len(gated.calls) < 10:
            time.sleep(0.01)
    assert [step for step, _ in gated.calls] == list(range(10))
    assert warned()[1:] == ["torchrl_obs: 15 calls never reached Gated."]


def test_a_failure_in_the_queue_is_reported(gated, warned):
    gated.calls = None
    with PostTrainingLogger(gated) as obs:
        obs.log_metrics({"n": 1})
        gated.gate.set()
    [warning] = warned()
    assert "Could not log n to Gated. AttributeError" in warning


def test_a_backend_that_is_often_slow_is_not_waited_for(monkeypatch):
    class Slow(Spy):
        def log_metrics(self, metrics, step=None):
            time.sleep(0.02 * (step % 2))

    waits, wait = [], outbox.Outbox.wait
    obs = PostTrainingLogger(Slow())
    monkeypatch.setattr(outbox.Outbox, "wait", lambda box, _: waits.append(1) or wait(box, 60))
    for step in range(12):
        obs.log_metrics({"n": 1}, step)
        time.sleep(0.03)
    assert 3 <= len(waits) <= 6


def test_backends_that_buffer_or_ask_for_it_are_called_in_line(tmp_path):
    threads = []

    def note(self, *args, **kwargs):
        threads.append(threading.current_thread())

    csv = type("Noting", (CSVLogger,), {"log_metrics": note})("run", str(tmp_path))
    own = type("Own", (), {"log_metrics": note, "log_in_line": True})()
    PostTrainingLogger([csv, own]).log_metrics({"n": 1})
    assert threads == [threading.current_thread()] * 2


def test_a_backend_may_hold_a_database_connection(warned):
    class Database:
        connection = sqlite3.connect(":memory:")
        connection.execute("create table steps (step)")

        def log_metrics(self, metrics, step=None):
            self.connection.execute("insert into steps values (?)", [step])

    with PostTrainingLogger(Database()) as obs:
        for step in (1, 2):
            obs.log_metrics({"n": 1}, step)
    assert Database.connection.execute("select * from steps").fetchall() == [(1,), (2,)]
    assert warned() == []


def test_an_mlflow_server_that_stops_answering(warned, monkeypatch):
    import mlflow

    monkeypatch.setattr(outbox, "STALL_S", 0.5)
    gate, batches = threading.Event(), []

    class Server(http.server.BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path.endswith("log-batch"):
                gate.wait()
                batches.append(body)
            run = '{"info": {"run_id": "r%d", "experiment_id": "1"}}' % len(batches)  # noqa: UP031
            experiment = '{"experiment_id": "1", "lifecycle_stage": "active"}'
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f'{{"run": {run}, "experiment": {experiment}}}'.encode())

        do_GET = do_POST = answer

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "")
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "1")
        try:
            obs = PostTrainingLogger(MLFlowLogger("run", f"http://127.0.0.1:{server.server_port}"))
            for step in range(3):
                obs.log_metrics({"n": step}, step)
            obs.close()
            assert (batches, "have not reached MLFlowLogger" in warned()[0]) == ([], True)
            gate.set()
            while len(batches) < 3:
                time.sleep(0.01)
            assert all(b'"r0"' in batch for batch in batches), "all went to the user's run"
        finally:
            gate.set()
            mlflow.end_run()
            mlflow.set_tracking_uri(None)
            server.shutdown()


def test_the_queue_is_emptied_at_exit():
    script = """
import time
from torchrl_obs import PostTrainingLogger

class Slow:
    def log_metrics(self, metrics, step=None):
        time.sleep(0.02)
        print(step, flush=True)

obs = PostTrainingLogger(Slow())
for step in range(20):
    obs.log_metrics({"n": 1}, step)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert list(map(int, result.stdout.split())) == list(range(20))
