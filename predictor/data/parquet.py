"""Parquet files with a checksum of every byte. Parquet's own checksums leave out the footer."""

import re
from zlib import crc32

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import InputError
from ..files import PathLike, replacing
from .source import Source

_LABEL = b"tile-predictor crc32 "
_UNSET = b"00000000"  # what stands after the label while the checksum is computed


def write_parquet(table: pa.Table, path: PathLike, made_by: str = "") -> None:
    """`made_by` stands for a command that can make the file again."""
    stream = pa.BufferOutputStream()
    with pq.ParquetWriter(stream, table.schema, compression="zstd") as writer:
        writer.write_table(table)
        # In the footer and not the schema, so that it does not follow the rows into a file that a user derives.
        writer.add_key_value_metadata({"made_by": made_by, "checksum": _LABEL + _UNSET})
    content = stream.getvalue().to_pybytes()
    head, _, tail = content.rpartition(_LABEL + _UNSET)
    with replacing(path) as scratch:
        scratch.write_bytes(head + _LABEL + b"%08x" % crc32(content) + tail)


def stated_checksum(path: PathLike) -> str:
    return footer_value(path, "checksum")[-len(_UNSET) :]


def footer_value(path: PathLike, key: str) -> str:
    """Without reading the rows. It is empty for a file that lacks the key, or is no Parquet."""
    try:
        return (pq.read_metadata(path).metadata or {}).get(key.encode(), b"").decode()
    except (pa.ArrowException, ValueError, OSError):
        return ""


def read_parquet(source: Source, max_rows: int) -> pa.Table:
    damaged = InputError(f"{source.path} is a truncated or damaged Parquet file")
    head, label, tail = source.content.rpartition(_LABEL)
    stated = label and re.match(rb"[0-9a-f]{8}", tail)  # other programs' files and our format 1 have none
    if stated and int(stated[0], 16) != crc32(label + _UNSET + tail[len(_UNSET) :], crc32(head)):
        raise damaged
    try:
        file = pq.ParquetFile(pa.BufferReader(source.content), page_checksum_verification=True)
        if file.metadata.num_rows <= max_rows:
            table = file.read()
            table.validate(full=True)
            return table
    except (pa.ArrowException, OSError, ValueError):
        raise damaged from None
    raise source.too_long(max_rows)
