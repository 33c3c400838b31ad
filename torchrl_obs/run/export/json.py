"""JSON: one array, with an object per row."""

from typing import BinaryIO

from torchrl_obs.run.export.source import Source
from torchrl_obs.run.strict_json import to_json


def write(source: Source, file: BinaryIO) -> None:
    file.write(b"[")
    for index, row in enumerate(source.objects()):
        file.write(f"{',' if index else ''}\n{to_json(row)}".encode())
    file.write(b"\n]\n")
