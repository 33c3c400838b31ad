"""One step of a run."""

from typing import Any

from torchrl_obs.cli.screen import Screen
from torchrl_obs.cli.views import sections
from torchrl_obs.cli.views.rollout import print_rollout
from torchrl_obs.run.synthetic import labelled


def print_step(screen: Screen, step: dict[str, Any], argument: str, full: bool) -> None:
    """``argument`` is the run as it is typed in a command."""
    screen.heading(f"{labelled(step['name'], step['synthetic'])}, step {step['step']}")
    screen.fields([("logged", screen.moment(step["time"]))])
    for heading, noun in (("Signals", "signal"), ("Metrics", "metric")):
        if values := step[heading.lower()]:
            screen.heading(heading)
            screen.table([f"~{noun}", ">value"], values.items())
    sections.print_phases(screen, step["phases"])
    sections.print_events(screen, step["events"], len(step["events"]), full)
    command = f"torchrl-obs samples {argument} --around {step['step']}"
    none = f"None at this step. Look nearby: {command}"
    sections.print_rollout_count(screen, step["rollouts"], f"{command} --window 0", none)
    for rank in ("best", "worst"):
        if rollout := step["rollouts"][rank]:
            title = "A rollout" if rollout["reward_total"] is None else f"{rank.title()} rollout"
            print_rollout(screen, title, rollout, full)
