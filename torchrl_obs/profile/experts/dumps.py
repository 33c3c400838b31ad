"""One ``group_list`` file: where it belongs, by its path, and what it holds."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchrl_obs.profile.experts.payload import read_payload
from torchrl_obs.profile.identity import as_rank
from torchrl_obs.profile.problems import ProfileError
from torchrl_obs.profile.registry import check, parser

FORMAT = "GMM expert load"

_SUFFIXES = ("group_list.pt", "group_list.npy", "group_list.pt.npy")  # np.save adds its own.
_DATA_FOLDER = "dump_tensor_data"
_PLACE = re.compile(r".*/step_([0-9]{1,18})/([^/]+)(?=/).*/rank([0-9]+)/", re.DOTALL)
_STAGE = re.compile(r"npu_grouped_matmul\.([0-9]{1,18})\.forward\.")


class Place(NamedTuple):
    step: int
    role: str
    rank_id: int


class GroupList(NamedTuple):
    """What a parser for ``profile experts`` returns.

    Attributes:
        stage: Orders the calls of one place.
        values: For each expert its tokens, or their running total.
    """

    place: Place
    stage: int
    values: np.ndarray


def is_group_list(path: Path) -> bool:
    return path.name.endswith(_SUFFIXES) and _DATA_FOLDER in path.parts


def place_of(path: Path) -> Place | None:
    """
    >>> place_of(Path("/step_9/dump/step_2/ref/step0/rank3/dump_tensor_data/group_list.pt"))
    Place(step=2, role='ref', rank_id=3)
    """
    found = _PLACE.match(path.as_posix())
    return Place(int(found[1]), found[2], int(found[3])) if found else None


@parser("experts", FORMAT, is_group_list)
def read_group_list(path: Path) -> GroupList:
    if (place := place_of(path)) is None:
        raise ProfileError("Its path lacks step_<n>/<role>/rank<r>, which says where it belongs.")
    as_rank(place.rank_id)
    values = read_payload(path)
    if not 0 <= values.min() <= values.max() < 2**63:
        raise ProfileError("It has a negative or impossible value, so it holds no token counts.")
    stage = _STAGE.search(path.name)
    return GroupList(place, int(stage[1]) if stage else 0, values)


@check(FORMAT, is_group_list)
def check_group_list(path: Path) -> Iterator[str]:
    read_group_list(path)
    yield from ()
