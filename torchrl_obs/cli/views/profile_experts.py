"""Expert load in a terminal."""

import numpy as np

from torchrl_obs.cli.screen import Cell, Screen, Styled
from torchrl_obs.cli.views.cells import sparkline
from torchrl_obs.formats import counted
from torchrl_obs.profile.experts.dumps import Place
from torchrl_obs.profile.experts.load import ExpertLoad, Layer, mean_imbalance

_MAX_BARS = 32


def print_experts(screen: Screen, load: ExpertLoad) -> None:
    counts = (counted(count, name.lower()[:-1]) for name, count in load.counts().items())
    screen.heading(f"Expert load: {', '.join(counts)}")
    screen.note("Imbalance is the busiest expert's tokens over the mean. 1 is even.")
    for note in load.notes:
        screen.note(note)
    for role, by_layer in load.by_layer().items():
        screen.heading(f"Imbalance of each layer: {role}")
        screen.table(
            [">layer", ">mean", ">worst", ">step", ">rank", ">expert", "tokens at the worst"],
            [_row(load, layers) for layers in by_layer.values()],
        )
    if (worst := load.worst(1)[0]).imbalance:
        screen.heading(
            f"Least even: layer {worst.layer} of {worst.role}, at step {worst.step} on rank "
            f"{worst.rank_id}"
        )
        screen.line(
            f"Expert {worst.busiest_expert} got {worst.busiest_load:,.0f} of {worst.tokens:,.0f} "
            f"tokens, {worst.imbalance:.2f} times the mean."
        )


def _row(load: ExpertLoad, layers: list[Layer]) -> list[Cell]:
    worst = layers[0]
    ratios = f"{mean_imbalance(layers):.2f}", f"{worst.imbalance:.2f}"
    where = worst.step, worst.rank_id, worst.busiest_expert
    return [worst.layer, *ratios, *where, _loads(load, worst)]


def _loads(load: ExpertLoad, layer: Layer) -> Styled:
    """A bar for each expert, or for the busiest among several neighbours."""
    band = load.bands[Place(layer.step, layer.role, layer.rank_id)]
    loads = next(stage.loads for stage in band if stage.layer == layer.layer)
    bars = [float(part.max()) for part in np.array_split(loads, min(len(loads), _MAX_BARS))]
    return sparkline(bars, 0, layer.busiest_load)
