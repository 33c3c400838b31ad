"""The options that the ``profile`` commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

FolderArgument = Annotated[
    str, typer.Argument(metavar="DIR", help="A folder of dumps, at any depth, or one file.")
]
RankOption = Annotated[
    list[str] | None, typer.Option(metavar="N", help="Only these ranks, as in 0,2 or 0-7.")
]
RoleOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Only this role. May be repeated.")
]
OutputOption = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write a .html, .png, .json or .parquet file."
    ),
]
ForceFlag = Annotated[
    bool, typer.Option("--force", help="Replace FILE even if it is not an earlier page.")
]
WorkersOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Processes that read files. Default: one for each core."),
]
RayOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Read the files on this Ray cluster, such as auto."),
]
RowsFlag = Annotated[bool, typer.Option("--json", help="Print the rows as a JSON array.")]
AnalysisFlag = Annotated[
    bool, typer.Option("--analysis", help="Print the analysis as JSON, in place of the rows.")
]

_MAX_RANGE = 1 << 20


def numbers(option: str, texts: list[str] | None) -> set[int] | None:
    """
    >>> sorted(numbers("--rank", ["0,2", "5-7"]))
    [0, 2, 5, 6, 7]
    """
    if not texts:
        return None
    chosen: set[int] = set()
    for piece in ",".join(texts).split(","):
        found = re.fullmatch(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*", piece)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not 0 < len(span) <= _MAX_RANGE:
            raise typer.BadParameter(f"{option} takes numbers, as in 0,2 or 0-7, not {piece!r}")
        chosen.update(span)
    return chosen
