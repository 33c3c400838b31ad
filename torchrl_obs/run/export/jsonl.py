"""JSON Lines: an object per row."""

from typing import BinaryIO

from torchrl_obs.run.export.source import Source
from torchrl_obs.run.strict_json import to_json


def write(source: Source, file: BinaryIO) -> None:
    file.writelines(f"{to_json(row)}\n".encode() for row in source.objects())
