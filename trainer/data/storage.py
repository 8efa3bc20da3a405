"""Where an image's bytes are, and reading them."""

import mmap
import os
import struct
import zipfile
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

import xxhash

from trainer.data.codecs.decode import Unreadable
from trainer.data.codecs.jpeg import Bytes
from trainer.system.errors import UserError

MAX_BYTES = 1 << 30
# Some file systems count time in steps of 2 s: a second change within one would leave no trace.
SETTLE_NANOSECONDS = 2_000_000_000
# Of a zip member's local header: its method, and the lengths of its name and its extra field.
_ZIP_HEADER = struct.Struct("<8xH16xHH")


Stamp = list[int] | None


def stamp(path: str | os.PathLike[str]) -> Stamp:
    """A folder's changes when an entry is added, removed or renamed; a file's on any write."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


class Location(NamedTuple):
    storage: str  # file, tar, zip, pack or parquet
    path: str
    offset: int = 0  # in a parquet file: the row group
    size: int = 0  # in a parquet file: the row within the group
    checksum: int = 0
    column: str = ""  # in a parquet file


def read(location: Location) -> Bytes:
    storage, path, offset, size, checksum, column = location
    if storage == "pack":
        record = memoryview(mapped_pack(path))[offset : offset + size]
        if xxhash.xxh3_64_intdigest(record) != checksum:
            raise damaged_record(path, offset)
        return record
    if storage == "parquet":
        return _row_group(path, offset, column)[size].as_py() or b""
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size if storage == "file" else size
            if size > MAX_BYTES:
                raise Unreadable(f"larger than the limit of {MAX_BYTES >> 30} GiB")
            if storage == "zip":
                return _unzipped(file.fileno(), location)
            return os.pread(file.fileno(), size, offset)
    except OSError as error:
        raise Unreadable(error.strerror) from None


def damaged_record(path: str, offset: int) -> UserError:
    return UserError(f"{path} is damaged at byte {offset:,}", "delete the pack and pack again")


def _unzipped(descriptor: int, location: Location) -> bytes:
    """By offset, since `zipfile` would load the archive's whole directory in every worker."""
    try:
        header = os.pread(descriptor, _ZIP_HEADER.size, location.offset)
        method, name_size, extra_size = _ZIP_HEADER.unpack(header)
        start = location.offset + _ZIP_HEADER.size + name_size + extra_size
        data = os.pread(descriptor, location.size, start)
        if method == zipfile.ZIP_DEFLATED:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, MAX_BYTES)
    except (struct.error, zlib.error):
        raise Unreadable("damaged inside its zip archive") from None
    if zlib.crc32(data) != location.checksum:
        raise Unreadable(f"damaged inside its zip archive, or over {MAX_BYTES >> 30} GiB")
    return data


def read_ahead(locations: list[Location]) -> None:
    """Ask for a pack's records all at once, so that a cold disk fetches them side by side."""
    for storage, path, offset, size, *_ in locations:
        if storage == "pack" and size:
            start = offset - offset % mmap.PAGESIZE
            mapped_pack(path).madvise(mmap.MADV_WILLNEED, start, offset + size - start)


def forget_open_files() -> None:
    mapped_pack.cache_clear()
    _row_group.cache_clear()
    _parquet_file.cache_clear()


@lru_cache(maxsize=8)
def mapped_pack(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapping.madvise(mmap.MADV_RANDOM)
    return mapping


@lru_cache(maxsize=1)
def _parquet_file(path: str) -> Any:
    """Opening one parses the description of every row group, so it is done once."""
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(path)


@lru_cache(maxsize=1)
def _row_group(path: str, group: int, column: str) -> Any:
    import pyarrow

    try:
        table = _parquet_file(path).read_row_group(group, [column])
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is damaged ({error})", "download it again") from None
    return table.flatten().column(0)
