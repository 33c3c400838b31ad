"""``torchrl-obs montage``."""

from contextlib import nullcontext
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any

import typer

from torchrl_obs.cli.inputs import JsonFlag, reading
from torchrl_obs.cli.screen import Cell, counted_progress, open_screen, print_json, tell
from torchrl_obs.formats import counted
from torchrl_obs.montage.options import MontageOptions as Defaults
from torchrl_obs.montage.options import Schedule, TextLocation

if TYPE_CHECKING:
    from torchrl_obs.montage.film import Film


def _option(name: str, metavar: str | None, help: str, *short: str, **more: Any) -> Any:
    """Spelled with underscores or with hyphens."""
    spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}", *short])
    return typer.Option(*spellings, metavar=metavar, help=help, **more)


def _rate(text: str) -> float:
    try:
        return float(Fraction(text) if "/" in text else text)
    except (ValueError, ArithmeticError):
        raise typer.BadParameter(f"{text!r} is no number, such as 25 or 30000/1001") from None


def montage(
    context: typer.Context,
    trial_dir: Annotated[
        str, typer.Argument(metavar="TRIAL_DIR", help="The folder that holds the checkpoints.")
    ],
    num_videos: Annotated[int, _option("num_videos", "N", "How many checkpoints to show.")],
    schedule: Annotated[
        Schedule, _option("schedule", None, "exponential shows more of early training.")
    ] = Defaults.schedule,
    base: Annotated[
        float, _option("base", "X", "The exponential schedule's base.")
    ] = Defaults.base,
    video_name: Annotated[
        str, _option("video_name", "NAME", "The video in each checkpoint.")
    ] = Defaults.video_name,
    output: Annotated[
        str | None,
        _option("output", "FILE", "Where to write. Default: TRIAL_DIR/training_history.mp4.", "-o"),
    ] = None,
    fps: Annotated[
        float | None,
        _option("fps", "RATE", "Frames a second. Default: as the videos.", parser=_rate),
    ] = None,
    speed: Annotated[float, _option("speed", "X", "2 plays twice as fast.")] = Defaults.speed,
    text_height_pct: Annotated[
        float, _option("text_height_pct", "PCT", "The font size, in % of the frame's height.")
    ] = Defaults.text_height_pct,
    margin_pct: Annotated[
        float, _option("margin_pct", "PCT", "The label's margin, in % of the frame's height.")
    ] = Defaults.margin_pct,
    text_location: Annotated[
        TextLocation, _option("text_location", None, "Where the label is.")
    ] = Defaults.text_location,
    font_color: Annotated[
        str, _option("font_color", "COLOR", "A name or a hex code.")
    ] = Defaults.font_color,
    font_path: Annotated[str | None, _option("font_path", "FILE", "A TrueType font.")] = None,
    show_reward: Annotated[
        bool, _option("show_reward", None, "Add the mean return, and its curve over training.")
    ] = False,
    head_seconds: Annotated[
        float, _option("head_seconds", "S", "The hold on each clip's first frame.")
    ] = Defaults.head_seconds,
    tail_seconds: Annotated[
        float, _option("tail_seconds", "S", "The hold on each clip's last frame.")
    ] = Defaults.tail_seconds,
    transition_seconds: Annotated[
        float, _option("transition_seconds", "S", "The crossfade, no longer than either hold.")
    ] = Defaults.transition_seconds,
    generate_missing: Annotated[
        bool,
        _option("generate_missing", None, "Play checkpoints without a video. Runs their code."),
    ] = False,
    inference_episodes: Annotated[
        int, _option("inference_episodes", "N", "How many to play. The first is shown.")
    ] = Defaults.inference_episodes,
    explore_during_inference: Annotated[
        bool, _option("explore_during_inference", None, "Sample actions when playing.")
    ] = False,
    inference_command: Annotated[
        str | None,
        _option(
            "inference_command",
            "COMMAND",
            "Your program for --generate_missing, as in 'python play.py {checkpoint} {video}'.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Join the videos of a trial's checkpoints into one labelled film."""
    from torchrl_obs.montage import make_montage

    options = {name: value for name, value in context.params.items() if name != "as_json"}
    with reading() if show_reward else nullcontext():  # Only then is a run opened.
        film = make_montage(
            **options, progress=counted_progress, on_warning=lambda text: tell(f"Warning: {text}")
        )
    if as_json:
        scenes = [scene._asdict() | {"checkpoint": str(scene.checkpoint)} for scene in film.scenes]
        print_json(film._asdict() | {"path": str(film.path), "scenes": scenes})
    else:
        _show(film, show_reward)


def _show(film: "Film", show_reward: bool) -> None:
    columns = ["checkpoint", ">iteration", ">timesteps", ">start (s)", ">frames"]
    columns += [">mean return"] if show_reward else []
    rows: list[list[Cell]] = [
        [
            scene.checkpoint.name,
            scene.iteration,
            scene.timesteps,
            f"{scene.start_frame / film.fps:.1f}",
            scene.frames,
            scene.mean_return,
        ]
        for scene in film.scenes
    ]
    open_screen().table(columns, (row[: len(columns)] for row in rows))
    tell(
        f"Wrote {film.path}: {counted(film.frames, 'frame')} of {film.width}x{film.height}, "
        f"{film.frames / film.fps:.1f} s at {film.fps:.4g} fps"
    )
