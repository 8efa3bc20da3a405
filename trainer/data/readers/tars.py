"""The members of an uncompressed tar file, to be read in place by offset."""

import os
import tarfile
from typing import BinaryIO, NamedTuple

from trainer.data.readers.tree import is_hidden
from trainer.system.errors import UserError


class Member(NamedTuple):
    name: str
    offset: int
    size: int


def members(file: BinaryIO, start: int = 0, size: int | None = None) -> list[Member]:
    """The visible files of the tar that begins at `start`."""
    end = os.fstat(file.fileno()).st_size if size is None else start + size
    found: list[Member] = []
    places: dict[str, tuple[int, int]] = {}
    try:
        file.seek(start)
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                place = places.get(member.linkname) if member.islnk() else None
                if member.isfile():
                    place = (member.offset_data, member.size)
                if place:
                    places[member.name] = place
                    parts = [part for part in member.name.split("/") if part != "."]
                    if not any(map(is_hidden, parts)):
                        found.append(Member("/".join(parts), *place))
            # tarfile stops quietly at a cut or a damaged header; a whole tar ends in zeros.
            file.seek(tar.offset)
            if tar.offset < end and file.read(tarfile.BLOCKSIZE) == bytes(tarfile.BLOCKSIZE):
                return found
    except tarfile.TarError:
        pass
    raise UserError(f"{file.name} is truncated, damaged or compressed", "download it again")
