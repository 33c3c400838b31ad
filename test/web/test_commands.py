"""``dashboard``, ``open`` and ``set-password``, as real processes."""

import json
import os
import pty
import signal
import socket
import stat
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest
from serving import Served

from torchrl_obs import Recorder
from torchrl_obs.cli.app import execute
from torchrl_obs.cli.views.address import show_address
from torchrl_obs.web.server import last
from torchrl_obs.web.server.keys import Keys
from torchrl_obs.web.server.listening import LOOPBACK, listen
from torchrl_obs.web.server.password import is_password, load_hash, password_file

PROGRAM = str(Path(sys.executable).with_name("torchrl-obs"))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ["XDG_STATE_HOME", "XDG_CONFIG_HOME"]:
        monkeypatch.setenv(name, str(tmp_path / name))
    for name in ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY", "TORCHRL_OBS_TOKEN"]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def runs(tmp_path):
    with Recorder(tmp_path / "runs/grpo") as rec:
        rec.log_step(1, reward_mean=0.5)
    return tmp_path / "runs"


@pytest.fixture
def cli(capsys):
    """Gives the status, stdout and stderr. A dashboard that it leaves behind is stopped."""
    before = psutil.Process().children()

    def run(*arguments):
        return execute(list(map(str, arguments))), *capsys.readouterr()

    yield run
    for child in set(psutil.Process().children()) - set(before):
        with suppress(psutil.NoSuchProcess):
            child.kill()
            child.wait()


def client(port, token):
    return Served(None, port, Keys(token), None)


def free_port():
    with listen(LOOPBACK, 0) as listener:
        return listener.getsockname()[1]


def is_private(path):
    return stat.S_IMODE(path.stat().st_mode) == 0o600


def test_dashboard_serves_until_ctrl_c_and_open_finds_it(runs, cli, tmp_path, monkeypatch):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([PROGRAM, "dashboard", "runs", "--port=0"], cwd=tmp_path, **pipes)
    url, found = process.stdout.readline(), last.recall()
    assert url == f"http://127.0.0.1:{found.port}/?token={found.keys.token}\n"
    assert (found.path, found.host, is_private(last.state_file())) == (runs, LOOPBACK, True)
    server = client(found.port, found.keys.token)
    assert "grpo" in server.request(f"?token={server.token}").text
    assert server.request().status_code == 401

    status, out, err = cli("open")
    assert (status, out) == (0, url)
    assert f"ssh -N -L {found.port}:127.0.0.1:{found.port}" in err

    (browser := tmp_path / "browser").write_text('#!/bin/sh\necho "$1" > "$0.url"')
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    assert json.loads(cli("open", "--json")[1])["pid"] == process.pid
    shown = (tmp_path / "browser.url").read_text().strip()
    assert server.token not in shown
    assert "grpo" in server.request(shown.rpartition("/")[2]).text

    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30) == ("", f"Serving {runs}. Ctrl-C stops it.\n")
    assert process.returncode == 130


def test_open_starts_the_last_dashboard_again(runs, cli):
    folder = runs.rename(runs.with_name(os.fsdecode(b"caf\xe9")))
    stopped = last.Dashboard(os.fsencode(folder), LOOPBACK, free_port(), 0, Keys())
    last.remember(stopped)
    status, out, err = cli("open", "--no-browser")
    assert (status, out) == (0, f"http://127.0.0.1:{stopped.port}/?token={stopped.keys.token}\n")
    assert "grpo" in client(stopped.port, stopped.keys.token).get().text
    pid = last.recall().pid
    assert f"`kill {pid}`" in err
    assert os.getsid(pid) == pid
    assert (is_private(last.log_file()), last.log_file().read_text().count("token=")) == (True, 0)


def test_open_tells_another_program_on_the_port_nothing(runs, cli):
    heard = []

    class Other(BaseHTTPRequestHandler):
        def do_HEAD(self):
            heard.append(f"{self.path} {self.headers}")
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer((LOOPBACK, 0), Other) as other:
        threading.Thread(target=other.serve_forever, args=[0.02], daemon=True).start()
        last.remember(last.Dashboard(bytes(runs), LOOPBACK, other.server_port, 0, keys := Keys()))
        started = json.loads(cli("open", "--json")[1])
        other.shutdown()
    assert started["port"] != other.server_port
    assert started["token"] != keys.token
    assert "grpo" in client(started["port"], started["token"]).get().text
    (request,) = heard
    assert not any(secret in request for secret in [keys.token, keys.secret, started["token"]])


def test_refusals_name_their_cause(runs, cli, tmp_path, monkeypatch):
    def refusal(*arguments):
        status, out, err = cli(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1)
        return err

    assert "No dashboard has run yet" in refusal("open")
    last.remember(last.Dashboard(bytes(tmp_path / "absent"), LOOPBACK, free_port(), 0, Keys()))
    assert "absent, of the last dashboard, is gone" in refusal("open")
    last.state_file().write_text("{")
    assert "is damaged" in refusal("open")
    assert "No such file" in refusal("dashboard", tmp_path / "absent")
    (tmp_path / "notes.txt").write_text("Nothing to plot.")
    assert "neither a folder nor a log" in refusal("dashboard", tmp_path / "notes.txt")
    assert "--port" in refusal("dashboard", runs, "--port", 65536)
    assert "--host" in refusal("dashboard", runs, "--host", "a..b")
    with socket.create_server((LOOPBACK, 0)) as busy:
        assert "is in use" in refusal("dashboard", runs, "--port", busy.getsockname()[1])
    monkeypatch.setenv("TORCHRL_OBS_TOKEN", "short")
    assert "TORCHRL_OBS_TOKEN must be" in refusal("dashboard", runs)


def test_a_host_beyond_loopback_is_named_with_a_warning(capsys):
    show_address(last.Dashboard(b"/runs", "0.0.0.0", 8720, 0, Keys("abc")), as_json=False)
    out, err = capsys.readouterr()
    assert out == f"http://{socket.gethostname()}:8720/?token=abc\n"
    assert "plain HTTP" in err


@pytest.fixture
def pipe(cli, tmp_path, monkeypatch):
    def set_password(content):
        (tmp_path / "stdin").write_bytes(content)
        with (tmp_path / "stdin").open() as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            return cli("set-password")

    return set_password


def test_a_password_is_kept_salted_and_private_until_it_is_removed(pipe, cli, capsys):
    hashes = set()
    for content in ["sésame ouvre", "\ufeffsésame ouvre\r\nmore"]:
        assert pipe(content.encode())[0] == 0
        hashes.add(stored := load_hash(password_file()))
        assert is_password(stored, "sésame ouvre".encode())
    assert len(hashes) == 2
    assert stored.startswith(b"$argon2id$")
    assert is_private(password_file())
    assert os.listdir(password_file().parent) == ["password"]
    show_address(last.Dashboard(b"/runs", LOOPBACK, 8720, 0, Keys()), as_json=False)
    assert capsys.readouterr().out == "http://127.0.0.1:8720/\n"
    assert json.loads(cli("set-password", "--remove", "--json")[1])["has_password"] is False
    assert load_hash(password_file()) is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b" \n", "empty"), (b"x" * 5000, "longer"), (b"\xe9", "not UTF-8")],
    ids=["nothing", "blank", "long", "latin-1"],
)
def test_a_password_that_would_lock_the_user_out_is_refused(pipe, content, cause):
    status, _, err = pipe(content)
    assert (status, cause in err, password_file().exists()) == (2, True, False)


@pytest.mark.parametrize(("again", "status"), [(b"sesame", 0), (b"sesami", 2)])
def test_a_terminal_asks_twice_and_shows_nothing(again, status):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen([PROGRAM, "set-password"], start_new_session=True, **streams) as process:
        os.close(theirs)
        shown = b""
        for prompt, typed in [(b"New password: ", b"sesame"), (b"Once more: ", again)]:
            while not shown.endswith(prompt):
                shown += os.read(ours, 1000)
            os.write(ours, typed + b"\n")
    shown += os.read(ours, 1000)
    os.close(ours)
    assert (process.returncode, password_file().exists()) == (status, status == 0)
    assert b"sesam" not in shown
