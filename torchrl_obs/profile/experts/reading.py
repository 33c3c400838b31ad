"""``read_experts``: from a folder of dumps to loads by layer."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, Unpack

import numpy as np

from torchrl_obs.arguments import one_of, whole_number
from torchrl_obs.profile.experts.dumps import GroupList, Place, place_of, read_group_list
from torchrl_obs.profile.experts.layers import GMM_PER_LAYER, TRAINING_ROLE, number_layers
from torchrl_obs.profile.experts.load import ExpertLoad, Stage
from torchrl_obs.profile.experts.totals import running_totals
from torchrl_obs.profile.files import as_root
from torchrl_obs.profile.parallel import Where
from torchrl_obs.profile.problems import Problem, ProfileError, problem
from torchrl_obs.profile.reading import nothing_readable, parse_folder
from torchrl_obs.profile.selection import Chosen

Values = Literal["auto", "counts", "totals"]

_MAX_WITNESSES = 200


def read_experts(
    folder: str | os.PathLike[str],
    *,
    steps: int | Iterable[int] | None = None,
    ranks: int | Iterable[int] | None = None,
    roles: str | Iterable[str] | None = None,
    values: Values = "auto",
    gmm_per_layer: int = GMM_PER_LAYER,
    **where: Unpack[Where],
) -> ExpertLoad:
    """Read the ``group_list`` dumps in and below ``folder``. No file can run code.

    Args:
        steps, ranks, roles: Read only these.
        values: Whether the files hold token counts or their running totals. By default that is
            decided for each role, and ``notes`` says how.
        gmm_per_layer: How many grouped multiplications a layer makes in its forward pass.
        where: ``workers`` or ``ray``, to say where the files are read.

    Raises:
        ProfileError: Nothing could be read.
    """
    one_of("values", values, ("auto", "counts", "totals"))
    whole_number("gmm_per_layer", gmm_per_layer, minimum=1)
    root, filters = as_root(folder), (Chosen(steps), Chosen(roles), Chosen(ranks))
    left_out: defaultdict[str, list[Path]] = defaultdict(list)

    def is_chosen(place: Place) -> bool:
        return all(part in chosen for part, chosen in zip(place, filters, strict=True))

    def keep(path: Path) -> bool:
        if (place := place_of(path)) and not is_chosen(place):
            left_out[place.role].append(path)
            return False
        return True

    parsed, problems = parse_folder("experts", root, keep, **where)
    by_role: defaultdict[str, dict[Path, GroupList]] = defaultdict(dict)
    for path, _, dump in parsed:
        if is_chosen(dump.place):
            by_role[dump.place.role][path] = dump
    counted: list[GroupList] = []
    notes = []
    for role, dumps in by_role.items():
        vectors = [dump.values for dump in dumps.values()]
        if values == "auto":
            are_totals, decision = running_totals(vectors, partial(_witnesses, left_out[role]))
            otherwise = " If they are counts, use --values counts." if any(are_totals) else ""
            notes.append(f"The dumps of {role} were read as {decision}.{otherwise}")
        else:
            are_totals = [values == "totals"] * len(vectors)
        counted += _as_counts(root, dumps, are_totals, problems)
    if not counted:
        raise nothing_readable(root, problems)
    bands = _bands(counted, gmm_per_layer)
    if cut := len(counted) - sum(map(len, bands.values())):
        notes.append(f"Left out as the backward pass of {TRAINING_ROLE}: {cut:,} of its stages.")
    return ExpertLoad(root, bands, notes, problems)


def _witnesses(paths: list[Path]) -> Iterator[np.ndarray]:
    """Some of the dumps that a filter left out, so that it does not change how others are read."""
    for path in paths[:: 1 + len(paths) // _MAX_WITNESSES]:
        with suppress(ProfileError, OSError):  # It was not asked for.
            yield read_group_list(path).values


def _as_counts(
    root: Path, dumps: dict[Path, GroupList], are_totals: list[bool], problems: list[Problem]
) -> Iterator[GroupList]:
    for (path, dump), is_total in zip(dumps.items(), are_totals, strict=True):
        if not is_total:
            yield dump
        elif (counts := np.diff(dump.values, prepend=0)).min() >= 0:
            yield dump._replace(values=counts)
        else:
            problems.append(problem(root, path, "Its values fall, so they are no running totals."))


def _bands(dumps: list[GroupList], gmm_per_layer: int) -> dict[Place, list[Stage]]:
    by_place: defaultdict[Place, list[GroupList]] = defaultdict(list)
    for dump in sorted(dumps, key=lambda dump: (dump.place, dump.stage)):
        by_place[dump.place].append(dump)
    bands = {}
    for place, band in by_place.items():
        loads = [dump.values.tobytes() for dump in band]
        layers = number_layers(loads, place.role == TRAINING_ROLE, gmm_per_layer)
        bands[place] = [Stage(d.stage, n, d.values) for d, n in zip(band, layers, strict=False)]
    return bands
