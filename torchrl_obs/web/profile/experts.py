"""The page and the picture of ``profile experts``."""

from typing import BinaryIO

import numpy as np

from torchrl_obs.profile.experts.dumps import Place
from torchrl_obs.profile.experts.load import ExpertLoad, Layer, Stage, mean_imbalance
from torchrl_obs.profile.registry import view
from torchrl_obs.web.figures import Curve, Figure, Heatmap, Lines
from torchrl_obs.web.figures.thinning import curve
from torchrl_obs.web.profile.writing import write_page, write_picture

HEADING = "Expert load"
MAX_ROLES = 8
MAX_ROWS, MAX_CELLS = 1000, 150_000  # Of a heatmap.
MAX_TABLE_ROWS = 200
# Above this, the equal rows of a layer's stages are drawn as one.
_MAX_STAGE_ROWS = 140


@view("experts", ".html")
def write_html(load: ExpertLoad, file: BinaryIO) -> None:
    by_layer = load.by_layer()
    roles = [
        {
            "name": role,
            "figures": _figures(load, role, by_layer[role]),
            "layers": [
                (layers[0], mean_imbalance(layers))
                for layers in list(by_layer[role].values())[:MAX_TABLE_ROWS]
            ],
        }
        for role in _shown_roles(load)
    ]
    values = {"counts": load.counts(), "worst": load.worst(10), "roles": roles}
    write_page(file, "experts", HEADING, load, _notes(load), values)


@view("experts", ".png")
def write_png(load: ExpertLoad, file: BinaryIO) -> None:
    by_layer = load.by_layer()
    figures = [f for role in _shown_roles(load) for f in _figures(load, role, by_layer[role])]
    write_picture(file, HEADING, load, _notes(load), figures)


def _shown_roles(load: ExpertLoad) -> list[str]:
    worst_first = dict.fromkeys(layer.role for layer in load.worst(len(load.balance)))
    return sorted(list(worst_first)[:MAX_ROLES])


def _notes(load: ExpertLoad) -> list[str]:
    if (count := load.counts()["Roles"]) <= MAX_ROLES:
        return load.notes
    return [f"The {MAX_ROLES} least even of {count} roles are drawn. Use --role.", *load.notes]


def _figures(load: ExpertLoad, role: str, layers: dict[int, list[Layer]]) -> list[Figure]:
    return [_heatmap(load, role), _imbalance(role, layers)]


def _heatmap(load: ExpertLoad, role: str) -> Heatmap:
    bands = {place: band for place, band in load.bands.items() if place.role == role}
    note = "A row for each stage."
    if sum(map(len, bands.values())) > _MAX_STAGE_ROWS:
        bands = {place: list({s.layer: s for s in band}.values()) for place, band in bands.items()}
        note = "A row for each layer."
    width = max(len(stage.loads) for band in bands.values() for stage in band)
    shown = _least_even(load, bands, min(MAX_ROWS, MAX_CELLS // width))
    stages = [stage for band in shown.values() for stage in band]
    if len(stages) < (total := sum(map(len, bands.values()))):
        note += f" The least even steps and ranks: {len(stages):,} of {total:,} rows."
        note += " For others, use --step and --rank."
    values = np.full((len(stages), width), np.nan, np.float32)
    for row, stage in zip(values, stages, strict=True):
        row[: len(stage.loads)] = stage.loads
    firsts = np.cumsum([0, *map(len, shown.values())]).tolist()
    return Heatmap(
        title=f"Tokens for each expert: {role}",
        note=note,
        unit="tokens",
        x_label="expert",
        values=values,
        x_span=(-0.5, width - 0.5),
        rows=[f"layer {stage.layer}" for stage in stages],
        bands=[
            (first, f"step {place.step}, rank {place.rank_id}")
            for first, place in zip(firsts, shown, strict=False)
        ],
    )


def _least_even(
    load: ExpertLoad, bands: dict[Place, list[Stage]], rows: int
) -> dict[Place, list[Stage]]:
    """As many whole bands as fit, in their order. The first is cut if it alone is too long."""
    places = (Place(row.step, row.role, row.rank_id) for row in load.worst(len(load.balance)))
    shown: dict[Place, list[Stage]] = {}
    for place in filter(bands.__contains__, dict.fromkeys(places)):
        if shown and len(bands[place]) > rows:
            break
        shown[place] = bands[place][:rows]
        rows -= len(shown[place])
    return dict(sorted(shown.items()))


def _imbalance(role: str, by_layer: dict[int, list[Layer]]) -> Lines:
    x, groups = np.array(list(by_layer)), by_layer.values()
    worst = np.array([layers[0].imbalance for layers in groups], float)
    curves: list[Curve] = [curve("imbalance", x, worst)]
    if any(len(layers) > 1 for layers in groups):
        mean = np.array(list(map(mean_imbalance, groups)))
        curves = [curve("mean of steps and ranks", x, mean), curve("worst", x, worst)]
    return Lines(
        title=f"Imbalance of each layer: {role}",
        note="The busiest expert's tokens over the mean. 1 is even.",
        x_label="layer",
        curves=curves,
        empty="No expert got a token.",
    )
