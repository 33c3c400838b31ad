"""Figures as plain data. The browser draws them, with the scripts in ``static/js``."""

from torchrl_obs.web.figures.kinds import (
    Bars,
    Curve,
    Figure,
    Heatmap,
    Histogram,
    Lanes,
    Lines,
    Mark,
    Stack,
    Window,
    to_json,
)

__all__ = [
    "Bars",
    "Curve",
    "Figure",
    "Heatmap",
    "Histogram",
    "Lanes",
    "Lines",
    "Mark",
    "Stack",
    "Window",
    "to_json",
]
