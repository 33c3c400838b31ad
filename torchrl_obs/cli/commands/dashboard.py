"""``torchrl-obs dashboard``."""

from pathlib import Path
from typing import Annotated

import typer


def dashboard(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A folder of runs.")] = ".",
    port: Annotated[int, typer.Option(help="The port to listen on.")] = 8720,
) -> None:
    """Serve a live dashboard of the runs under a folder."""
    import uvicorn

    from torchrl_obs.web.catalog import Catalog
    from torchrl_obs.web.server.app import create_app

    print(f"http://127.0.0.1:{port}/", flush=True)
    uvicorn.run(create_app(Catalog(Path(folder))), port=port, log_level="warning")
