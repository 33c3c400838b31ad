"""``torchrl-obs dashboard``."""

import os
import re
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from torchrl_obs.cli.inputs import JsonFlag
from torchrl_obs.cli.screen import tell
from torchrl_obs.cli.startup import keep_arrow_from_pandas
from torchrl_obs.cli.views.address import show_address
from torchrl_obs.web.server.keys import TOKEN_VARIABLE, Keys
from torchrl_obs.web.server.listening import DEFAULT_PORT, LOOPBACK, listen


def dashboard(
    folder: Annotated[
        str, typer.Argument(metavar="DIR", help="A folder of recordings or logs, at any depth.")
    ] = ".",
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 lets other machines in."),
    ] = LOOPBACK,
    port: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=65535,
            help=f"0 is any free one. Default: the first that is free from {DEFAULT_PORT}.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Serve a live dashboard of the runs under a folder, and print its address."""
    root, keys = Path(os.path.expanduser(folder)).absolute(), _keys()
    # Read as Arrow is imported. Its default pool cannot give back what idle threads have freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

    from torchrl_obs.web.catalog import Catalog
    from torchrl_obs.web.catalog.fence import lone_log
    from torchrl_obs.web.render import prepare
    from torchrl_obs.web.server.app import create_app
    from torchrl_obs.web.server.last import Dashboard, remember
    from torchrl_obs.web.server.password import password_file
    from torchrl_obs.web.server.runner import create_server, share_one_heap

    share_one_heap()
    keep_arrow_from_pandas()
    if root.is_file():
        lone_log(root)
    else:
        os.scandir(root).close()
    listener = listen(host, DEFAULT_PORT if port is None else port, or_next=port is None)
    with listener, closing(Catalog(root)) as catalog:
        server = create_server(create_app(catalog, keys, password_file()))
        bound_host, bound_port = listener.getsockname()[:2]
        this = Dashboard(os.fsencode(root), bound_host, bound_port, os.getpid(), keys)
        try:
            remember(this)
        except OSError as error:
            tell(f"Warning: `torchrl-obs open` will not find this dashboard. {error}")
        tell(f"Serving {root}. Ctrl-C stops it.")
        show_address(this, as_json)
        prepare()  # While the user reaches for the link.
        server.run([listener])


def _keys() -> Keys:
    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
        return Keys()
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,256}", token):
        raise typer.BadParameter(
            f"{TOKEN_VARIABLE} must be 16 to 256 letters, digits, - or _, such as the output of "
            "`openssl rand -hex 24`"
        )
    return Keys(token)
