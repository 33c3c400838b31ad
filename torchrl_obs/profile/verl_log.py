"""Check that a verl log has the metrics that an analysis of it needs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from torchrl_obs.importers.base import Source
from torchrl_obs.profile.registry import check

FORMAT = "verl log"
KEYWORDS = (
    *("verl", "actor/loss", "critic/score/mean", "critic/rewards/mean", "response_length/mean"),
    *("actor/grad_norm", "training/global_step", "training/epoch", "actor/lr", "actor/entropy"),
    "Training Progress:",
)
_SEARCHED_BYTES = 2 << 20


def is_log(path: Path) -> bool:
    return path.suffix.lower() == ".log" and path.is_file()


def is_verl_log(path: Path) -> bool:
    try:
        return is_log(path) and _names_verl(Source(path))
    except OSError:  # The check says why.
        return True


@check(FORMAT, is_verl_log)
def check_log(path: Path, keywords: Sequence[str] = KEYWORDS) -> Iterator[str]:
    source = Source(path)
    if not source.head:
        yield "It is empty."
        return
    if not _names_verl(source):
        yield "Neither its name nor its first 64 KiB has the word verl."
    with path.open("rb") as file:
        text = file.read(_SEARCHED_BYTES).decode(source.encoding, "replace").casefold()
    if missing := [keyword for keyword in keywords if keyword.casefold() not in text]:
        yield f"Its first 2 MiB lack {', '.join(map(repr, missing))}."


def _names_verl(source: Source) -> bool:
    return "verl" in source.path.name.lower() or "verl" in source.text.lower()
