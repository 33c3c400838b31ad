"""Draw figures into one PNG, with no browser and no display. Importing this imports matplotlib."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from functools import singledispatch

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from torchrl_obs.text import printable
from torchrl_obs.web.figures.kinds import Bars, Figure, Heatmap, Lanes, Lines

PALETTE = (
    *("#2f62d4", "#e8710a", "#1a9b6c", "#c93b8f", "#7a52d1"),
    *("#0e9bb5", "#b08900", "#d1413b", "#5c8a1f", "#8a5a44"),
)
_GREY, _MUTED, _LINE = "#c3c9d2", "#5d6877", "#e0e4ea"
_HEAT = LinearSegmentedColormap.from_list("heat", ["#eef3fc", "#5f8fe8", "#10276b"])
_TONES = {"info": "#4a6583", "warning": "#9a5b00", "critical": "#c42b2b"}
_WIDTH, _ROW_HEIGHT, _DPI = 13, 0.2, 110  # Inches.
_MAX_ROW_LABELS, _MAX_LEGEND, _MAX_NOTE_LINES, _LINE_CHARACTERS = 56, 16, 30, 170
_BYTES = ("B", "KiB", "MiB", "GiB", "TiB")
_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "figure.constrained_layout.w_pad": 0.12,
    "font.size": 9,
    "axes.edgecolor": _LINE,
    "axes.labelcolor": _MUTED,
    "axes.axisbelow": True,
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "grid.color": _LINE,
    "legend.frameon": False,
}


def to_png(figures: Sequence[Figure], title: str, notes: Sequence[str] = ()) -> bytes:
    """The figures one below the other, under a title and its notes."""
    lines = [line for note in notes for line in _wrapped(note)]
    if len(lines) > _MAX_NOTE_LINES:
        lines[_MAX_NOTE_LINES:] = [f"and {len(lines) - _MAX_NOTE_LINES:,} more lines"]
    heights = [0.45 + 0.17 * len(lines), *map(_height, figures)]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # It is drawn as a box.
        sheet = matplotlib.figure.Figure((_WIDTH, sum(heights)), _DPI, layout="constrained")
        head, *panels = sheet.subfigures(len(heights), squeeze=False, height_ratios=heights).flat
        head.text(0.01, 1 - 0.1 / heights[0], _label(title, 110), size=14, weight="bold", va="top")
        head.text(0.01, 1 - 0.42 / heights[0], "\n".join(lines), color=_MUTED, va="top")
        for figure, panel in zip(figures, panels, strict=True):
            panel.suptitle(_label(figure.title, 130), x=0.01, ha="left", size=11, weight="bold")
            _fill(panel.subplots(), figure)
        sheet.savefig(image := io.BytesIO(), format="png", dpi=_DPI, facecolor="white")
    return image.getvalue()


def _fill(axes: Axes, figure: Figure) -> None:
    if figure.note:
        axes.set_title(_label(figure.note, 130), loc="left", size=9, color=_MUTED)
    if _is_empty(figure):
        axes.set_axis_off()
        axes.text(0.5, 0.5, _label(figure.empty or "Nothing to draw.", 130), ha="center")
        return
    axes.set_xlabel(_label(figure.x_label))
    _draw(figure, axes)
    if (window := figure.view or figure.extent) and window[0] < window[1]:
        axes.set_xlim(window)
    for mark in figure.marks:
        axes.axvline(mark.x, color=_TONES[mark.tone], linestyle="--", linewidth=1)
        is_left = mark.x < np.mean(axes.get_xlim())
        axes.text(
            *(mark.x, 0.98, f" {_label(mark.label)} "),
            transform=axes.get_xaxis_transform(),
            color=_TONES[mark.tone],
            ha="left" if is_left else "right",
            va="top",
            clip_on=True,
        )


@singledispatch
def _draw(figure: Figure, axes: Axes) -> None:
    raise TypeError(f"A {type(figure).__name__} cannot be drawn as PNG.")


@_draw.register
def _lines(figure: Lines, axes: Axes) -> None:
    colors = _colors([at if c.color is None else c.color for at, c in enumerate(figure.curves)])
    style = "steps-post" if figure.stepped else "default"
    for curve, color in zip(figure.curves, colors, strict=True):
        marker = "o" if len(curve.x) == 1 else ""
        axes.plot(curve.x, curve.y, color=color, drawstyle=style, linewidth=1.2, marker=marker)
    axes.margins(x=0.005, y=0.12)
    axes.grid()
    if all(np.array_equal(curve.x, np.round(curve.x)) for curve in figure.curves):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _scale(axes.yaxis, figure.unit)
    _legend(axes, [curve.name for curve in figure.curves], colors)


@_draw.register
def _bars(figure: Bars, axes: Axes) -> None:
    colors = _colors(figure.colors or range(len(figure.names)))
    values = np.nan_to_num(figure.values)
    rows = np.arange(len(figure.labels))
    for value, end, color in zip(values, values.cumsum(0), colors, strict=True):
        _boxes(axes, (end - value, end), (rows - 0.38, rows + 0.38), color)
    axes.set_xlim(0, 1.02 * values.sum(0).max() or 1)
    _label_rows(axes, figure.labels)
    axes.grid(axis="x")
    _scale(axes.xaxis, figure.unit)
    if len(figure.names) > 1:
        _legend(axes, figure.names, colors)


@_draw.register
def _lanes(figure: Lanes, axes: Axes) -> None:
    colors = _colors(figure.colors or range(len(figure.names)))
    order = np.argsort(figure.depth, kind="stable")
    lane, name, depth = (
        part[order].astype(int) for part in (figure.lane, figure.name, figure.depth)
    )
    start, end = figure.start[order], figure.end[order]
    levels = np.zeros(len(figure.lanes))
    np.maximum.at(levels, lane, depth + 1)
    filled = 0.86 if len(figure.lanes) <= 4 * _MAX_ROW_LABELS else 1  # A thin gap would flicker.
    top = lane - filled / 2 + filled * depth / levels[lane]
    _boxes(axes, (start, end), (top, lane + filled / 2), colors[name])
    if start.min() < end.max():
        axes.set_xlim(start.min(), end.max())
    _label_rows(axes, figure.lanes)
    axes.grid(axis="x")
    _scale(axes.xaxis, "s")
    used = np.unique(name)
    longest = used[np.argsort(-np.bincount(name, end - start)[used], kind="stable")]
    _legend(axes, [figure.names[place] for place in longest], colors[longest])


@_draw.register
def _heatmap(figure: Heatmap, axes: Axes) -> None:
    count = len(figure.values)
    low, high = figure.y_span or (-0.5, count - 0.5)
    image = axes.imshow(
        figure.values,
        extent=(*figure.x_span, low, high),
        origin="lower",
        aspect="auto",
        cmap=_HEAT,
        vmin=np.nanmin(figure.values, initial=0),
        interpolation="nearest",
    )
    axes.set_ylabel(_label(figure.y_label))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if figure.rows is not None:
        bands = dict(figure.bands)
        _label_rows(axes, figure.rows)
        for row in bands if len(bands) <= _MAX_ROW_LABELS else ():
            axes.axhline(row - 0.5, color="white", linewidth=1.5)
        if bands:
            side = axes.secondary_yaxis("right")
            middles = (np.add(list(bands), [*list(bands)[1:], count]) - 1) / 2
            every = -(-len(bands) // _MAX_ROW_LABELS)
            side.set_yticks(middles[::every], list(map(_label, bands.values()))[::every])
            side.tick_params(length=0)
    _scale(axes.figure.colorbar(image, pad=0.01, fraction=0.02, aspect=30).ax.yaxis, figure.unit)


def _boxes(
    axes: Axes,
    x: tuple[np.ndarray, np.ndarray],
    y: tuple[np.ndarray, np.ndarray],
    colors: np.ndarray,
) -> None:
    (left, right), (top, bottom) = x, y
    corners = np.stack([left, top, right, top, right, bottom, left, bottom], 1).reshape(-1, 4, 2)
    axes.add_collection(PolyCollection(corners, facecolors=colors, linewidths=0))  # type: ignore[arg-type]


def _label_rows(axes: Axes, labels: list[str]) -> None:
    every = -(-len(labels) // _MAX_ROW_LABELS)
    axes.set_yticks(range(0, len(labels), every), [_label(label) for label in labels[::every]])
    axes.set_ylim(len(labels) - 0.5, -0.5)


def _scale(axis: Axis, unit: str) -> None:
    """Puts the ticks at round values of the unit that suits the largest."""
    largest = max(map(abs, axis.get_view_interval()))
    units = {
        "B": [(1024.0**power, f" {name}") for power, name in enumerate(_BYTES)],
        "s": [(1e-6, " µs"), (1e-3, " ms"), (1.0, " s")],
        "%": [(0.01, "%")],
    }.get(unit)
    if units is None:
        axis.set_label_text(axis.get_label_text() or _label(unit))
        return
    size, suffix = max((pair for pair in units if pair[0] <= largest), default=units[0])
    low, high = np.divide(axis.get_view_interval(), size)
    ticks = np.asarray(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high))
    axis.set_ticks(ticks[(low <= ticks) & (ticks <= high)] * size)
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / size:,.8g}{suffix}"))


def _legend(axes: Axes, names: list[str], colors: np.ndarray) -> None:
    keys = [Patch(color=color) for color in colors[:_MAX_LEGEND]]
    labels = [_label(name) for name in names[:_MAX_LEGEND]]
    axes.legend(keys, labels, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1)


def _colors(places: Sequence[int]) -> np.ndarray:
    return to_rgba_array([_GREY if at < 0 else PALETTE[at % len(PALETTE)] for at in places])


def _is_empty(figure: Figure) -> bool:
    match figure:
        case Lines(curves=curves):
            return not any(len(curve.x) for curve in curves)
        case Lanes(start=values) | Bars(values=values) | Heatmap(values=values):
            return not values.size
    return False


def _height(figure: Figure) -> float:
    """In inches. Rows get thinner once there are too many to label."""
    match figure:
        case Lanes(lanes=rows, names=names):
            count = max(2 * len(rows), min(len(names), _MAX_LEGEND))
        case Bars(labels=rows, names=names):
            count = max(len(rows), min(len(names), _MAX_LEGEND))
        case Heatmap(rows=list() as rows):
            count = max(len(rows), 4)
        case Lines(curves=curves):
            count = max(11, min(len(curves), _MAX_LEGEND))
        case _:
            count = 11
    return 1.2 + _ROW_HEIGHT * min(count, _MAX_ROW_LABELS)


def _wrapped(note: str) -> list[str]:
    return textwrap.wrap(_label(note, 4 * _LINE_CHARACTERS), _LINE_CHARACTERS)


def _label(text: str, limit: int = 60) -> str:
    """One line, which keeps both ends: a role is at the start of a label and a rank at its end."""
    text = " ".join(printable(text).split())
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
