"""``torchrl-obs set-password``."""

import getpass
import sys
from typing import Annotated

import typer

from torchrl_obs.cli.inputs import JsonFlag
from torchrl_obs.cli.screen import print_json, tell


def set_password(
    remove: Annotated[bool, typer.Option("--remove", help="Go back to tokens.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Have your dashboards ask for a password. It is read from a prompt, or from stdin."""
    from torchrl_obs.web.server.password import MAX_PASSWORD_BYTES, password_file, save_password

    path = password_file()
    if remove:
        path.unlink(missing_ok=True)
        tell("Your dashboards ask for their tokens. `torchrl-obs open` prints the last one's.")
    else:
        password = _prompted() if sys.stdin.isatty() else _piped(MAX_PASSWORD_BYTES)
        if not password.strip():
            raise typer.BadParameter("the password is empty. To have none, pass --remove")
        if len(password) > MAX_PASSWORD_BYTES:
            raise typer.BadParameter(f"the password is longer than {MAX_PASSWORD_BYTES} bytes")
        save_password(path, password)
        tell(f"Your dashboards now ask for this password, with any user name. Its hash is {path}.")
    if as_json:
        print_json({"has_password": not remove, "file": str(path)})


def _prompted() -> bytes:
    try:
        password = getpass.getpass("New password: ")
        if password and getpass.getpass("Once more: ") != password:
            raise typer.BadParameter("the two passwords differ")
    except EOFError:
        return b""
    return password.encode(errors="surrogateescape")


def _piped(limit: int) -> bytes:
    """The first line. A browser sends UTF-8, so any other bytes would lock the user out."""
    line = sys.stdin.buffer.readline(2 * limit)
    try:
        return line.decode("utf-8-sig").rstrip("\r\n").encode()
    except UnicodeError:
        raise typer.BadParameter("the password is not UTF-8") from None
