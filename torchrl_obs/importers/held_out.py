"""Tell from a row's cells, or from the name of a file, that its numbers are an evaluation."""

import functools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torchrl_obs.importers.cells import as_number
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.tables import columns
from torchrl_obs.signals import is_evaluation

_GENERAL_WORDS = re.compile(r"metric|log|result|history|reward|score|stat|progress|summar")


def split_of(row: Mapping[str, Any]) -> str | None:
    """What a row of an evaluation calls that. ``None`` for any other row.

    >>> [split_of(row) for row in ({"Split": "val"}, {"is_eval": "True"}, {"mode": "train"})]
    ['val', 'eval', None]
    """
    splits, flags = marking_columns(tuple(row))
    for name in splits:
        if isinstance(row[name], str) and is_evaluation(row[name]):
            return str(row[name]).strip()
    return "eval" if any(as_number(row[name]) == 1 for name in flags) else None


@functools.lru_cache(256)
def marking_columns(names: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Those that name a row's split, and those that are true for an evaluation."""
    return columns.called(columns.SPLIT, names), columns.called(columns.IS_EVALUATION, names)


def holds_an_evaluation(log: Log, path: Path) -> bool:
    """Going by its name. Anything may be called a test, so that word does not count."""
    if is_held_out := is_evaluation(path.stem.lower().replace("test", "")):
        log.report(f"What is called {path.name} is taken for an evaluation, not for training.")
    return is_held_out


def mark_by_name(log: Log, path: Path) -> None:
    """Put ``eval/`` before the metrics of an ``eval_metrics.csv`` or a ``validation`` folder.

    A name that says more, such as ``grpo_eval_every_10``, is that of an experiment.
    """
    words = re.findall("[a-z]+", path.stem.lower().replace("held_out", "heldout"))
    says_no_more = all(is_evaluation(word) or _GENERAL_WORDS.match(word) for word in words)
    if says_no_more and not _names_splits(log.names) and holds_an_evaluation(log, path):
        log.prefix_metrics("eval/")


def _names_splits(names: Iterable[str]) -> bool:
    return any(is_evaluation(name) or name.lower().startswith("train") for name in names)
