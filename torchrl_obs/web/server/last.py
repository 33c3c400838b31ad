"""The dashboard that was started last, and how to bring it back."""

import http.client
import os
import secrets
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import msgspec
import platformdirs

from torchrl_obs.web.server.keys import CHALLENGE_HEADER, PROOF_HEADER, TOKEN_VARIABLE, Keys, same
from torchrl_obs.web.server.listening import ServerError, from_here, listen
from torchrl_obs.web.server.private import write_private

_ANSWER_WITHIN_S, _START_WITHIN_S = 5, 120
_HOW_TO_START = "Start one with `torchrl-obs dashboard DIR`."


class Dashboard(msgspec.Struct):
    """``folder`` is bytes, since a path need not be UTF-8. ``host`` is the socket's address."""

    folder: bytes
    host: str
    port: int
    pid: int
    keys: Keys

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(self.folder))

    def is_running(self) -> bool:
        """Whether it still has its port. Any other program there learns nothing from this."""
        challenge = secrets.token_hex()
        connection = http.client.HTTPConnection(from_here(self.host), self.port, _ANSWER_WITHIN_S)
        try:
            with closing(connection):
                connection.request("HEAD", "/", headers={CHALLENGE_HEADER: challenge})
                proof = connection.getresponse().getheader(PROOF_HEADER, "")
        except (OSError, http.client.HTTPException):
            return False
        return same(proof, self.keys.proof(challenge))


def state_file() -> Path:
    return platformdirs.user_state_path("torchrl_obs") / "dashboard.json"


def log_file() -> Path:
    return state_file().with_suffix(".log")


def remember(dashboard: Dashboard) -> None:
    write_private(state_file(), msgspec.json.encode(dashboard))


def recall() -> Dashboard:
    try:
        return msgspec.json.decode(state_file().read_bytes(), type=Dashboard)
    except FileNotFoundError:
        raise ServerError(f"No dashboard has run yet. {_HOW_TO_START}") from None
    except (msgspec.DecodeError, UnicodeError):
        raise ServerError(f"{state_file()} is damaged. {_HOW_TO_START}") from None


def start_again(last: Dashboard) -> Dashboard:
    """In a process that outlives this one and its terminal."""
    if not last.path.exists():
        raise ServerError(f"{last.path}, of the last dashboard, is gone. {_HOW_TO_START}")
    with listen(last.host, last.port, or_next=True) as free:
        port = free.getsockname()[1]
    # Whatever has taken the port may have been sent the old token, by a bookmark or a scraper.
    token = {TOKEN_VARIABLE: last.keys.token} if port == last.port else {}
    program = [sys.executable, "-P", "-c", "from torchrl_obs.cli import main; main()"]
    write_private(log_file(), b"")
    with log_file().open("ab") as log:
        process = subprocess.Popen(
            [*program, "dashboard", str(last.path), f"--host={last.host}", f"--port={port}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,  # The address, with its token.
            stderr=log,
            env=token | os.environ,
            start_new_session=True,
        )
    deadline = time.monotonic() + _START_WITHIN_S
    while time.monotonic() < deadline:
        ended = process.poll() is not None
        if (started := recall()) != last and started.is_running():
            return started
        if ended:
            break
        time.sleep(0.05)
    process.terminate()
    cause = log_file().read_text(errors="replace").strip().rpartition("\n")[2]
    raise ServerError(f"The dashboard did not start. See {log_file()}. {cause}".strip())
