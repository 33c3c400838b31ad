"""``ExpertLoad``: the loads that were read, as arrays and as tables."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torchrl_obs.profile.experts.dumps import Place
from torchrl_obs.profile.problems import Problem
from torchrl_obs.text import printable

if TYPE_CHECKING:
    import pyarrow as pa


class Stage(NamedTuple):
    stage: int
    layer: int
    loads: np.ndarray


class Layer(NamedTuple):
    """How evenly one layer spread its tokens, at one step on one rank.

    Attributes:
        imbalance: The busiest expert's load over the mean. ``None`` where there were no tokens.
    """

    role: str
    rank_id: int
    step: int
    layer: int
    experts: int
    tokens: float
    imbalance: float | None
    busiest_expert: int
    busiest_load: float
    idle_experts: int


@dataclass(frozen=True)
class ExpertLoad:
    """The tokens that each expert got.

    Attributes:
        bands: The stages of each step, role and rank, in order.
        notes: What was decided in reading them.
        problems: The files that were skipped.
    """

    root: Path
    bands: dict[Place, list[Stage]]
    notes: list[str]
    problems: list[Problem]

    @cached_property
    def table(self) -> "pa.Table":
        """``role``, ``rank_id``, ``step``, ``stage``, ``expert_index``, ``load`` and ``layer``."""
        import pyarrow as pa

        places = [place for place, band in self.bands.items() for _ in band]
        stages, layers, loads = zip(*(s for band in self.bands.values() for s in band), strict=True)
        steps, roles, ranks = zip(*places, strict=True)
        lengths = np.array([len(vector) for vector in loads])
        stage_of = np.repeat(np.arange(len(loads)), lengths)
        named = {"role": [*map(printable, roles)], "rank_id": ranks, "step": steps, "stage": stages}
        return pa.table(
            {name: pa.array(column).take(stage_of) for name, column in named.items()}
            | {
                "expert_index": np.arange(len(stage_of)) - (lengths.cumsum() - lengths)[stage_of],
                "load": np.concatenate(loads),
                "layer": np.repeat(layers, lengths),
            }
        )

    @cached_property
    def layers(self) -> "pa.Table":
        """A row for each layer of each step, role and rank, with its ``imbalance``."""
        import pyarrow as pa

        rows = [layer._asdict() | {"role": printable(layer.role)} for layer in self.balance]
        return pa.Table.from_pylist(rows)

    @cached_property
    def balance(self) -> list[Layer]:
        """The rows of :attr:`layers`."""
        return [
            _measure(place, layer, loads)
            for place, band in self.bands.items()
            for layer, loads in {stage.layer: stage.loads for stage in band}.items()
        ]

    def analysis(self) -> dict[str, Any]:
        return {"layers": [layer._asdict() for layer in self.balance]}

    def worst(self, count: int) -> list[Layer]:
        return sorted(self.balance, key=lambda layer: -(layer.imbalance or 0))[:count]

    def by_layer(self) -> dict[str, dict[int, list[Layer]]]:
        """For each role and layer that got tokens, its steps and ranks, the least even first."""
        grouped: dict[str, dict[int, list[Layer]]] = {place.role: {} for place in self.bands}
        for layer in self.worst(len(self.balance)):
            if layer.tokens:
                grouped[layer.role].setdefault(layer.layer, []).append(layer)
        return {role: dict(sorted(layers.items())) for role, layers in grouped.items()}

    def counts(self) -> dict[str, int]:
        return {
            "Roles": len({place.role for place in self.bands}),
            "Steps": len({place.step for place in self.bands}),
            "Ranks": len({place.rank_id for place in self.bands}),
            "Layers": 1 + max(layer.layer for layer in self.balance),
            "Experts": max(layer.experts for layer in self.balance),
        }


def mean_imbalance(layers: list[Layer]) -> float:
    return sum(layer.imbalance or 0 for layer in layers) / len(layers)


def _measure(place: Place, layer: int, loads: np.ndarray) -> Layer:
    tokens, busiest = float(loads.sum()), int(loads.argmax())
    return Layer(
        **place._asdict(),
        layer=layer,
        experts=len(loads),
        tokens=tokens,
        imbalance=float(loads[busiest]) * len(loads) / tokens if tokens else None,
        busiest_expert=busiest,
        busiest_load=float(loads[busiest]),
        idle_experts=len(loads) - int(np.count_nonzero(loads)),
    )
