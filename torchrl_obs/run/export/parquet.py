"""Parquet, with the schema that ``Run`` gives."""

from typing import BinaryIO

import pyarrow.parquet as pq

from torchrl_obs.run.export.source import Source


def write(source: Source, file: BinaryIO) -> None:
    with pq.ParquetWriter(file, source.schema, compression="zstd") as writer:
        for table in source.tables():
            writer.write_table(table)
