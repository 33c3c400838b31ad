"""``torchrl-obs synth``."""

import shlex
from typing import Annotated

import typer

from torchrl_obs.cli.inputs import JsonFlag
from torchrl_obs.cli.screen import print_json, progress, tell
from torchrl_obs.run.export.destination import needing_room


def synth(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A folder with no recording in it.")],
    pathology: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A signature, such as kl_blowup. Default: healthy."),
    ] = None,
    n_steps: Annotated[int, typer.Option(metavar="N", help="The length of the run.")] = 500,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of its noise.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Make up a healthy or a sick run."""
    from torchrl_obs.doctor.synth import synthesize

    with progress("Writing") as track, needing_room(folder):
        onset = synthesize(folder, pathology, n_steps, seed, track)
    if as_json:
        made = {"pathology": pathology, "onset_step": onset, "n_steps": n_steps, "seed": seed}
        return print_json({"destination": folder, "synthetic": True, **made})
    health = f"with {pathology} from step {onset}" if pathology else "that is healthy"
    tell(f"Wrote a synthetic run {health} to {folder}")
    return tell(f"Try: torchrl-obs doctor {shlex.quote(folder)}")
