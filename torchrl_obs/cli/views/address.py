"""Where a dashboard is, and how to get in."""

import sys
from typing import TYPE_CHECKING

from torchrl_obs.cli.screen import print_json, tell
from torchrl_obs.web.server.listening import from_anywhere, is_loopback, web_address

if TYPE_CHECKING:
    from torchrl_obs.web.server.last import Dashboard


def show_address(dashboard: "Dashboard", as_json: bool) -> None:
    """Only the address goes to stdout, and the token goes nowhere else."""
    from torchrl_obs.web.server.password import has_password

    token = None if has_password() else dashboard.keys.token
    if token is None:
        tell("It asks for your password. Any user name will do.")
    if not is_loopback(dashboard.host):
        tell(
            "Warning: other machines can reach this dashboard, over plain HTTP. Unless you trust "
            "the network, use an SSH tunnel or an HTTPS proxy."
        )
    url = web_address(from_anywhere(dashboard.host), dashboard.port, token)
    if as_json:
        where = {"folder": str(dashboard.path), "host": dashboard.host, "port": dashboard.port}
        print_json({"url": url, "token": token, **where, "pid": dashboard.pid})
    else:
        print(url)
    sys.stdout.flush()
