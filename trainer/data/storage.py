"""Where an image's bytes are, and reading them."""

import mmap
import os
from functools import lru_cache
from typing import Any, NamedTuple

import xxhash

from trainer.data.codecs.decode import Unreadable
from trainer.data.codecs.jpeg import Bytes
from trainer.system.errors import UserError

MAX_BYTES = 1 << 30


class Location(NamedTuple):
    storage: str  # file, tar, pack or parquet
    path: str
    offset: int = 0  # in a parquet file: the row group
    size: int = 0  # in a parquet file: the row within the group
    checksum: int = 0


def read(location: Location) -> Bytes:
    storage, path, offset, size, checksum = location
    if storage == "pack":
        record = memoryview(_mapped(path))[offset : offset + size]
        if xxhash.xxh3_64_intdigest(record) != checksum:
            raise UserError(f"{path} is damaged at byte {offset:,}; delete the pack and pack again")
        return record
    if storage == "parquet":
        return _row_group(path, offset)[size].as_py() or b""
    try:
        with open(path, "rb", buffering=0) as file:
            size = size if storage == "tar" else os.fstat(file.fileno()).st_size
            if size > MAX_BYTES:
                raise Unreadable(f"larger than the limit of {MAX_BYTES >> 30} GiB")
            return os.pread(file.fileno(), size, offset)
    except OSError as error:
        raise Unreadable(error.strerror) from None


def read_ahead(locations: list[Location]) -> None:
    """Ask for a pack's records all at once, so that a cold disk fetches them side by side."""
    for storage, path, offset, size, _ in locations:
        if storage == "pack" and size:
            start = offset - offset % mmap.PAGESIZE
            _mapped(path).madvise(mmap.MADV_WILLNEED, start, offset + size - start)


def forget_open_files() -> None:
    _mapped.cache_clear()
    _row_group.cache_clear()


@lru_cache(maxsize=8)
def _mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapping.madvise(mmap.MADV_RANDOM)
    return mapping


@lru_cache(maxsize=1)
def _row_group(path: str, group: int) -> Any:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(path).read_row_group(group, ["image.bytes"])
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is damaged ({error}); download it again") from None
    return table.flatten().column(0)
