"""``torchrl-obs open``."""

import os
import sys
from typing import Annotated

import typer

from torchrl_obs.cli.inputs import JsonFlag
from torchrl_obs.cli.screen import tell, waiting
from torchrl_obs.cli.views.address import show_address
from torchrl_obs.web.server.listening import bracketed, from_here, web_address


def open_(
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the last dashboard in the browser, and start it if need be."""
    from torchrl_obs.web.server.last import log_file, recall, start_again
    from torchrl_obs.web.server.password import has_password

    with waiting("Starting"):
        last = recall()
        dashboard = last if last.is_running() else start_again(last)
    if dashboard is not last:
        tell(f"Serving {dashboard.path} in the background. `kill {dashboard.pid}` stops it.")
        tell(f"Its log is {log_file()}.")
    show_address(dashboard, as_json)
    ticket = None if has_password() else dashboard.keys.ticket()
    host, port = from_here(dashboard.host), dashboard.port
    if not (no_browser or _open_browser(web_address(host, port, ticket))):
        tell(
            "There is no browser here. To use the one on your own machine, first run there: "
            f"ssh -N -L {port}:{bracketed(host)}:{port} THIS_HOST"
        )


def _open_browser(url: str) -> bool:
    """With no display, Python would pick a browser for the terminal, which shows no charts."""
    if sys.platform == "linux" and not any(
        map(os.getenv, ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY"])
    ):
        return False
    import webbrowser

    return webbrowser.open(url)
