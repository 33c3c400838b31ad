"""The options of a film, and their checks."""

import math
import numbers
import os
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal, get_args

from torchrl_obs.montage import names
from torchrl_obs.montage.errors import MontageError

Schedule = Literal["linear", "exponential"]
TextLocation = Literal["bottom-left", "bottom-right", "top-left", "top-right", "center"]

MIN_FPS, MAX_FPS = 0.01, 1000


@dataclass(frozen=True, kw_only=True)
class MontageOptions:
    """The options of ``torchrl-obs montage``, which :func:`make_montage` takes as keywords."""

    num_videos: int
    schedule: Schedule = "linear"
    base: float = 2.0
    video_name: str = names.video_name()
    output: str | os.PathLike[str] | None = None
    fps: float | None = None
    speed: float = 1.0
    text_height_pct: float = 5.0
    margin_pct: float = 3.0
    text_location: TextLocation = "bottom-left"
    font_color: str = "white"
    font_path: str | os.PathLike[str] | None = None
    show_reward: bool = False
    head_seconds: float = 1.0
    tail_seconds: float = 1.0
    transition_seconds: float = 0.5
    generate_missing: bool = False
    inference_episodes: int = 1
    explore_during_inference: bool = False
    inference_command: str | None = None

    def __post_init__(self) -> None:
        for name in ("num_videos", "inference_episodes"):
            count = getattr(self, name)
            is_whole = isinstance(count, numbers.Integral) and not isinstance(count, bool)
            self._require(name, is_whole and count > 0, "a whole number above 0")
        for name in ("speed", "text_height_pct"):
            self._require(name, self._number(name) > 0, "a finite number above 0")
        for name in ("margin_pct", "head_seconds", "tail_seconds", "transition_seconds"):
            self._require(name, self._number(name) >= 0, "a finite number of at least 0")
        for name, kind in (("schedule", Schedule), ("text_location", TextLocation)):
            choices = get_args(kind)
            self._require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        if self.schedule == "exponential":
            self._require("base", self._number("base") > 1, "a finite number above 1")
        if self.fps is not None:
            is_playable = MIN_FPS <= self._number("fps") <= MAX_FPS
            self._require("fps", is_playable, f"from {MIN_FPS} to {MAX_FPS}")
        video = PurePath(self.video_name)
        is_inside = bool(video.name) and not video.is_absolute() and ".." not in video.parts
        self._require("video_name", is_inside, "the name of a file inside each checkpoint")

    def _number(self, name: str) -> float:
        """NaN, which fails every comparison, for all but a finite number."""
        value = getattr(self, name)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return float(value) if is_number and math.isfinite(value) else math.nan

    def _require(self, name: str, holds: bool, rule: str) -> None:
        if not holds:
            raise MontageError(f"--{name} must be {rule}, got {getattr(self, name)!r}.")
