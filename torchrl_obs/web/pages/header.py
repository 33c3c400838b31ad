"""What heads every page about one run."""

from typing import Any

from torchrl_obs.run.listing import describe_status
from torchrl_obs.web.catalog import OpenRun
from torchrl_obs.web.render import template_function


@template_function
def about_run(run: OpenRun) -> dict[str, Any]:
    return run.cached("status", lambda: describe_status(run.run.attempts()))
