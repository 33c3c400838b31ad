"""The kinds of figure. Every string in them is drawn as text."""

import base64
from typing import Any, Literal

import msgspec
import numpy as np

from torchrl_obs.text import printable

Window = tuple[float, float]


class Mark(msgspec.Struct):
    """A labelled vertical line, such as a finding's onset."""

    x: float
    label: str
    tone: Literal["info", "warning", "critical"] = "info"


class Figure(msgspec.Struct, kw_only=True, tag_field="kind"):
    """What all kinds share.

    Attributes:
        unit: Of the values. ``"%"`` shows a share from 0 to 1 as a percentage, and ``"s"`` and
            ``"B"`` are scaled, as in 3 ms and 2 GiB.
        axis: Names the x axis. The figures of a page that have the same one zoom together, and the
            page's URL holds their range as ``AXIS=LOW~HIGH``. With none, a figure does not zoom.
        extent: All that there is along x, also where the figure holds only a window of it.
        view: What is shown until the user zooms. By default the extent.
        follows: Another axis, at whose zoom the chart is fetched again.
        link: Where a click leads, with ``{x}`` for the nearest x that has data.
        note: A line under the title.
        empty: Shown in place of the drawing, if there is nothing to draw.
    """

    title: str
    unit: str = ""
    x_label: str = ""
    axis: str | None = None
    extent: Window | None = None
    view: Window | None = None
    follows: str | None = None
    marks: list[Mark] = []
    link: str | None = None
    note: str = ""
    empty: str = ""


class Curve(msgspec.Struct):
    """Make one with :func:`~torchrl_obs.web.figures.thinning.curve`.

    Attributes:
        mean_x, mean_y: Where it is thinned, the mean of each bucket, to smooth in place of ``y``.
        band_x, low, high: A shaded spread around it.
        not_finite: The x of values that are NaN or infinite.
        color: A place in the palette. By default its place among the curves.
    """

    name: str
    x: np.ndarray
    y: np.ndarray
    mean_x: np.ndarray | None = None
    mean_y: np.ndarray | None = None
    band_x: np.ndarray | None = None
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    not_finite: np.ndarray | None = None
    color: int | None = None


class Lines(Figure, kw_only=True, tag="lines"):
    """Curves, which follow the page's smoothing and log scale.

    Attributes:
        stepped: Each value holds until the next, as memory in use does. It is never smoothed.
    """

    curves: list[Curve]
    stepped: bool = False


class Stack(Figure, kw_only=True, tag="stack"):
    """Areas on top of each other. ``values`` has a row for each name and a column for each x.

    Attributes:
        colors: Each name's place in the palette, where -1 is grey. By default their order.
    """

    names: list[str]
    x: np.ndarray
    values: np.ndarray
    colors: list[int] | None = None


class Bars(Figure, kw_only=True, tag="bars"):
    """A horizontal bar for each label, stacked from a row of ``values`` for each name."""

    labels: list[str]
    names: list[str]
    values: np.ndarray
    colors: list[int] | None = None


class Histogram(Figure, kw_only=True, tag="histogram"):
    """``edges`` has one more entry than ``counts``, whose ``unit`` says what is counted."""

    edges: np.ndarray
    counts: np.ndarray


class Heatmap(Figure, kw_only=True, tag="heatmap"):
    """Cells of equal size, from a matrix with a row for each y. NaN is left blank.

    Attributes:
        x_span: The outer edges of the columns.
        y_span: The outer edges of the rows, the first of which is at the bottom.
        rows: In place of ``y_span``, a label for each row, the first of which is at the top.
        bands: With ``rows``, the first row of each group of rows, and the group's name.
    """

    values: np.ndarray
    x_span: Window
    y_span: Window | None = None
    rows: list[str] | None = None
    bands: list[tuple[int, str]] = []
    y_label: str = ""


class Lanes(Figure, kw_only=True, tag="lanes"):
    """Spans of time, in seconds. The arrays have an entry for each span.

    Attributes:
        lane, name: Places in ``lanes`` and in ``names``.
        depth: 0, or how many spans of its lane it lies within.
        step: Shown on hover, and put for ``{x}`` in ``link``. NaN for none.
        colors: As in :class:`Stack`.
        numbered: The place of a name whose spans are labelled with their step, and which the
            legend leaves out.
    """

    lanes: list[str]
    names: list[str]
    lane: np.ndarray
    name: np.ndarray
    start: np.ndarray
    end: np.ndarray
    depth: np.ndarray
    step: np.ndarray | None = None
    numbered: int | None = None
    colors: list[int] | None = None


def to_json(figures: Figure | list[Figure]) -> bytes:
    """Arrays travel as their bytes, which keeps NaN and is quick to read."""
    return msgspec.json.encode(_printable(msgspec.to_builtins(figures, enc_hook=_encode)))


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return value if "dtype" in value else {key: _printable(v) for key, v in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    return printable(value) if isinstance(value, str) else value


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    is_small = value.dtype.name in ("float32", "int32", "int16", "uint8")
    array = np.ascontiguousarray(value, value.dtype if is_small else np.float64)
    data = base64.b64encode(array.tobytes()).decode()
    return {"dtype": array.dtype.name, "shape": array.shape, "data": data}
